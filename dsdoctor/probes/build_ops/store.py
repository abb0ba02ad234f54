"""The cache of built ops on disk: one folder per build, which appears and disappears by a rename.

Nothing is locked or changed in place, so environments and nodes can share it, on NFS too.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from typing import Any, Iterator

from .. import procfs

FORMAT = 1
DESCRIPTION, LIBRARY = "entry.json", "op.so"
UNFINISHED = ".unfinished-"


def digest_of(path: str) -> str:
    with open(path, "rb") as stream:
        return hashlib.sha256(stream.read()).hexdigest()


def folder_in(cache_dir: str) -> str:
    return os.path.join(cache_dir, "ops")


def entries(store: str, prefix: str = "") -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Yields each entry's folder, and its description if that can be read."""
    for name in procfs.listdir(store):
        if name.startswith(prefix) and not name.startswith("."):
            folder = os.path.join(store, name)
            try:
                description = json.loads(procfs.read(os.path.join(folder, DESCRIPTION)))
            except ValueError:
                description = None
            yield folder, description if isinstance(description, dict) and "sha256" in description else None


def fetch(folder: str, description: dict[str, Any], destination: str) -> bool:
    """Copies the library out, and checks the copy: the entry may be pruned at any moment."""
    try:
        shutil.copyfile(os.path.join(folder, LIBRARY), destination)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        os.utime(folder)  # When it was last used.
    return bool(digest_of(destination) == description["sha256"])


def add(store: str, name: str, description: dict[str, Any], library: str) -> None:
    """Replaces an entry of that name, which must have been damaged. After an error, the op is simply not cached."""
    unfinished = _unfinished_in(store)
    with contextlib.suppress(OSError):
        os.makedirs(store, 0o700, exist_ok=True)
        os.mkdir(unfinished)
        shutil.copyfile(library, os.path.join(unfinished, LIBRARY))
        with open(os.path.join(unfinished, DESCRIPTION), "w", encoding="ascii") as stream:
            json.dump({"format": FORMAT, "sha256": digest_of(library), **description}, stream)
        remove(os.path.join(store, name))
        os.rename(unfinished, os.path.join(store, name))
    shutil.rmtree(unfinished, ignore_errors=True)


def remove(folder: str) -> None:
    renamed = _unfinished_in(os.path.dirname(folder))
    with contextlib.suppress(FileNotFoundError):
        os.rename(folder, renamed)
    shutil.rmtree(renamed, ignore_errors=True)


def _unfinished_in(store: str) -> str:
    return os.path.join(store, UNFINISHED + os.urandom(8).hex())
