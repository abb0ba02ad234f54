"""Runs without LD_LIBRARY_PATH and LD_PRELOAD, after torch failed to import with them."""

from __future__ import annotations

import importlib
import os
from typing import Any

from . import channel, procfs


def run(request: dict[str, Any]) -> None:
    importlib.import_module("torch")
    loaded = procfs.mapped_files()
    names = {os.path.basename(path) for path in loaded}
    on_path = (os.path.join(folder, name) for folder in request["folders"] for name in procfs.listdir(folder))
    # The loader asks for libx.so.1, and maps libx.so.1.2.3.
    rivals = [
        path
        for path in on_path
        if ".so" in path and os.path.realpath(path) not in loaded
        if any((name + ".").startswith(os.path.basename(path) + ".") for name in names)
        if os.path.basename(path) in names or not path.endswith(".so")
    ]
    channel.emit(loader_conflict={"libraries": rivals})
