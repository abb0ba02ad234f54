"""The connection to one node. It starts the agent there, and carries requests to it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import platform
import queue
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dsdoctor._util.phrases import duration
from dsdoctor.facts.cluster import NodeObstacle
from dsdoctor.probes.channel import MARKER
from dsdoctor.probes.transport.runner import GRACE
from dsdoctor.probing.site import Site

PROBES = Path(__file__).parents[1] / "probes"
LOGIN_TIMEOUT = 30  # Seconds.


class Unreachable(Exception):
    def __init__(self, kind: NodeObstacle, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@functools.cache
def _parts() -> dict[str, bytes]:
    local = Site()
    paths = sorted([*PROBES.glob("*.*"), *PROBES.glob("transport/*.py")])
    return {
        "dsdoctor/__init__.py": b"",
        **{f"dsdoctor/probes/{path.relative_to(PROBES)}": path.read_bytes() for path in paths},
        "ninja": Path(local.spare_ninja).read_bytes(),
        "pynvml.py": Path(local.pynvml or os.devnull).read_bytes(),
    }


@functools.cache
def _digest() -> str:
    return hashlib.sha256(b"\0".join(_parts().values())).hexdigest()[:16]


@functools.cache
def _archive() -> bytes:
    import zipfile

    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in _parts().items():
            archive.writestr(name, content)
    return buffer.getvalue()


def landing_command(python: str) -> list[str]:
    """Falls back to any Python, which can report that the job's is missing. `ps` shows it, so it holds no secret."""
    code = "import sys;exec(eval(sys.stdin.buffer.readline()))"
    choose = 'for p in "$0" python3; do command -v "$p" >/dev/null && exec "$p" -I -S -c "$1"; done; exit 127'
    return ["sh", "-c", choose, python, code]


class Link:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], timeout: float) -> None:
        self._timeout, self._has_agent = timeout, False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  A pipe would be held open by ssh's shared connection.
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        try:
            # With no terminal of its own, ssh has nowhere to prompt.
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise Unreachable(NodeObstacle.LOGIN, f"{command[0]} cannot be started: {error.strerror}") from None
        for work in (self._read, self._write):
            threading.Thread(target=work, daemon=True).start()

    def hello(self, exports: Sequence[tuple[str, str]], paths: Sequence[str], files: Sequence[str]) -> dict[str, Any]:
        landing = ascii((PROBES / "transport/landing.py").read_text(encoding="utf-8"))
        self._requests.put(f"{landing}\n{_digest()}\n".encode())
        if not self._reply(min(LOGIN_TIMEOUT, self._timeout)):
            self._requests.put(b"%d\n%s" % (len(_archive()), _archive()))
        greeting: dict[str, Any] = self.call("hello", exports, paths, files, platform.machine())
        self._has_agent = True
        return greeting

    def call(self, *request: Any, patience: float = 0) -> Any:
        self._requests.put(json.dumps(request).encode() + b"\n")
        return self._reply(patience or self._timeout)

    def _reply(self, patience: float) -> Any:
        try:
            reply = self._replies.get(timeout=patience)
        except queue.Empty:
            raise Unreachable(NodeObstacle.HANG, f"no answer in {duration(patience)}") from None
        if reply is None:
            self._replies.put(None)
            status = self._process.wait()
            stderr = os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace").strip()
            last_lines = "; ".join(line.strip() for line in stderr.splitlines()[-2:]) or f"exit status {status}"
            lacks_python = status == 127 or "SyntaxError" in stderr
            raise Unreachable(NodeObstacle.NO_PYTHON if lacks_python else NodeObstacle.LOGIN, last_lines)
        if "error" in reply:
            raise Unreachable(NodeObstacle.AGENT_ERROR, reply["error"])
        return reply["result"]

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in iter(lambda: stream.readline(1 << 26), b""):  # A login script may print anything.
                with contextlib.suppress(ValueError):
                    if line.startswith(MARKER.encode()):
                        self._replies.put(json.loads(line[len(MARKER) :]))
        self._replies.put(None)

    def _write(self) -> None:
        """This runs in a thread, because a node that hangs does not read."""
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as stream:
            for data in iter(self._requests.get, None):
                stream.write(data)
                stream.flush()

    def hang_up(self) -> None:
        self._requests.put(None)

    def abandon(self) -> None:
        self.hang_up()
        self._replies.put({"error": "interrupted"})

    def close(self) -> None:
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE if self._has_agent else 0)
        for ending in (signal.SIGTERM, signal.SIGKILL):  # srun ends its step on SIGTERM, but not on SIGKILL.
            if self._process.poll() is None:
                os.killpg(self._process.pid, ending)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
        self._errors.close()
