"""Runs on a node, in standard-library Python 3.8, for as long as its standard input is open. It judges nothing."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import queue
import shutil
import string
import sys
import threading
from typing import Any

from dsdoctor.probes import channel, node
from dsdoctor.probes.transport.cache import ProbeCache
from dsdoctor.probes.transport.runner import RunningProbe


class Agent(contextlib.ExitStack):
    """Each public method is a request."""

    def __init__(self, folder: str, cache: str) -> None:
        super().__init__()
        self._folder, self._cache_dir = folder, os.path.join(cache, "nodes", os.uname().nodename)
        self._probes: list[RunningProbe] = []
        self._cache: ProbeCache | None = None
        self._entry: dict[str, Any] | None = None

    def hello(self, exports: list[list[str]], paths: list[str], files: list[str], arch: str) -> dict[str, Any]:
        env = dict(os.environ)
        for name, value in exports:  # The launcher puts each in double quotes, for the node's shell.
            env[name] = string.Template(value).safe_substitute(collections.defaultdict(str, env))
        ours = os.path.join(self._folder, "ninja")
        is_usable = arch == os.uname().machine and os.access(ours, os.X_OK)
        data = env.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
        return {
            "env": env,
            "own_python": sys.executable,
            "pynvml": os.path.join(self._folder, "pynvml.py"),
            "spare_ninja": ours if is_usable else shutil.which("ninja", path=env.get("PATH")) or "ninja",
            "cache_dir": self._cache_dir,
            "data_dir": os.path.join(data, "dsdoctor"),
            "node": node.describe(paths, files),
        }

    def is_there(self) -> bool:
        return True

    def listen(self, port: int) -> dict[str, Any]:
        return node.listen(port, self)

    def connect(self, address: str, port: int) -> str:
        return node.connect(address, port)

    def host_smoke(self, folder: str) -> None:
        self.enter_context(node.hosting_smoke(folder))

    def start(self, *arguments: Any) -> int:
        self._probes.append(self.enter_context(RunningProbe(*arguments)))
        return len(self._probes) - 1

    def wait(self, number: int) -> list[Any]:
        return [self._probes[number].wait(), self._probes[number].interruption]

    def cache_read(self, given: Any, env: dict[str, str], workdir: str) -> dict[str, Any] | None:
        self._cache = ProbeCache(self._cache_dir, given, env, workdir)
        self._entry = self._cache.read()
        return self._entry and {name: self._entry[name] for name in ("facts", "gpus")}

    def cache_is_current(self) -> bool:
        return bool(self._cache and self._entry and self._cache.is_current(self._entry))

    def cache_store(self, entry: dict[str, Any]) -> None:
        if self._cache:
            self._cache.store(entry)


def serve(folder: str, cache: str) -> None:
    channel.claim_stdout()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def answer() -> None:
        while True:
            name, *arguments = json.loads(requests.get())
            try:
                channel.send(result=getattr(agent, name)(*arguments))
            except Exception as error:
                channel.send(error=f"{type(error).__name__}: {error}")

    # The end of input must end a probe that is being waited for.
    with Agent(folder, cache) as agent:
        threading.Thread(target=answer, daemon=True).start()
        for line in sys.stdin.buffer:
            requests.put(line)
