"""A node as a `Site`, so that the same code runs the probes on this machine and on a node."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from dsdoctor.cluster.link import Link
from dsdoctor.probes.transport.runner import SLOW_STAGE_FACTOR
from dsdoctor.probing.site import Site

SLACK = 15  # Seconds to wait after a probe's deadline. The node enforces the deadline itself.


class NodeSite(Site):
    def __init__(self, link: Link, hello: Mapping[str, Any]) -> None:
        self._link, self._places = link, hello
        self.own_python, self.cache_dir, self.data_dir = hello["own_python"], hello["cache_dir"], hello["data_dir"]

    @property
    def pynvml(self) -> str:
        return str(self._places["pynvml"])

    @property
    def spare_ninja(self) -> str:
        return str(self._places["spare_ninja"])

    @contextlib.contextmanager
    def start(
        self,
        python: list[str],
        request: Mapping[str, Any],
        env: Mapping[str, str],
        workdir: str,
        timeout: float,
        *_: Any,
    ) -> Iterator[_Probe]:
        patience = timeout * (SLOW_STAGE_FACTOR * 4 if request.get("deep") else 1) + SLACK
        yield _Probe(self._link, self._link.call("start", python, request, env, workdir, timeout), patience)

    def cache(self, given: Any, env: Mapping[str, str], workdir: str) -> _Cache:
        return _Cache(self._link, self._link.call("cache_read", given, env, workdir))


class _Probe:
    def __init__(self, link: Link, number: int, patience: float) -> None:
        self._link, self._number, self._patience = link, number, patience
        self.facts: dict[str, Any] = {}
        self.interruption: dict[str, Any] | None = None

    def wait(self) -> dict[str, Any]:
        facts, self.interruption = self._link.call("wait", self._number, patience=self._patience)
        self.facts.update(facts)
        return self.facts


class _Cache:
    def __init__(self, link: Link, entry: dict[str, Any] | None) -> None:
        self._link, self._entry = link, entry

    def read(self) -> dict[str, Any] | None:
        return self._entry

    def is_current(self, entry: dict[str, Any]) -> bool:
        return bool(self._link.call("cache_is_current"))

    def store(self, entry: dict[str, Any]) -> None:
        self._link.call("cache_store", entry)
