"""Where probes run: on this machine, or through an agent on another (`dsdoctor/cluster/link.py`)."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from dsdoctor._util import locations
from dsdoctor.probes.transport.cache import ProbeCache
from dsdoctor.probes.transport.runner import RunningProbe


class Probe(Protocol):
    facts: dict[str, Any]

    @property
    def interruption(self) -> dict[str, Any] | None: ...
    def wait(self) -> dict[str, Any]: ...


class Cache(Protocol):
    def read(self) -> dict[str, Any] | None: ...
    def is_current(self, entry: dict[str, Any]) -> bool: ...
    def store(self, entry: dict[str, Any]) -> None: ...


class Site:
    def __init__(self) -> None:
        self.own_python, self.cache_dir, self.data_dir = sys.executable, locations.cache_dir(), locations.data_dir()

    @property
    def pynvml(self) -> str | None:
        found = importlib.util.find_spec("pynvml")
        return found.origin if found else None

    @property
    def spare_ninja(self) -> str:
        from ninja import BIN_DIR  # This import takes half as long as the rest of a cached check.

        return os.path.join(BIN_DIR, "ninja")

    def start(
        self,
        python: list[str],
        request: Mapping[str, Any],
        env: Mapping[str, str],
        workdir: str,
        timeout: float,
        on_stage: Callable[[str], None] | None,
        on_progress: Callable[[str, int, int], None] | None,
    ) -> AbstractContextManager[Probe]:
        return RunningProbe(python, request, env, workdir, timeout, on_stage, on_progress)

    def cache(self, given: Any, env: Mapping[str, str], workdir: str) -> Cache:
        return ProbeCache(self.cache_dir, given, env, workdir)
