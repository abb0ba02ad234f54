"""Runs a plugin's own probe. Its source comes with the request, so the target needs no copy of the plugin."""

from __future__ import annotations

from typing import Any

from . import channel


def run(request: dict[str, Any]) -> None:
    channel.stage(f"run the probe {request['name']}")
    namespace: dict[str, Any] = {"__name__": "probe"}
    exec(compile(request["source"], request["path"], "exec"), namespace)
    channel.emit(result=namespace["run"]())
