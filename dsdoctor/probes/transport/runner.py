"""One probe in another interpreter, under a deadline."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from typing import IO, Any

from dsdoctor.probes import channel

BOOT = os.path.join(os.path.dirname(channel.__file__), "boot.py")
SLOW_STAGE_FACTOR = 6  # A real build may take this many deadlines.
GRACE = 3  # A probe gets this many seconds to end its children and clean up.


class RunningProbe:
    """Starts at once. Use it as a context manager, so that it is stopped whatever happens."""

    def __init__(
        self,
        python: list[str],
        request: Mapping[str, Any],
        env: Mapping[str, str],
        workdir: str,
        timeout: float,
        on_stage: Callable[[str], None] | None = None,
        on_progress: Callable[[str, int, int], None] | None = None,
    ) -> None:
        self.facts: dict[str, Any] = {}
        self._name, self._timeout, self._on_stage = request["probe"], timeout, on_stage
        self._deadline = time.monotonic() + timeout
        self._state: dict[str, Any] = {}
        self._output = b""
        self._timed_out = False
        self._on_progress = on_progress
        self._answered, self._ended = threading.Event(), threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._process = subprocess.Popen(
                [*python, BOOT],
                cwd=workdir,
                env={**env, "PYTHONDONTWRITEBYTECODE": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            self._state["ended"] = error.strerror
            self._note_end()
            return
        self._readers = [
            threading.Thread(target=self._read_messages, args=(self._process, request), daemon=True),
            threading.Thread(target=self._read_output, args=(self._process.stderr,), daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> RunningProbe:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def wait(self) -> dict[str, Any]:
        """The facts that the probe sent before it ended or timed out. One that holds files runs until we exit."""
        while not self._answered.wait(max(0, self._deadline - time.monotonic())):
            if time.monotonic() >= self._deadline:
                self._timed_out = True
                break
        if "holds" not in self._state:
            self._stop()
        return self.facts

    @property
    def interruption(self) -> dict[str, Any] | None:
        """Why the probe did not finish, if it did not. Read this after `wait`."""
        state = self._state
        if "done" in state:
            return None
        output = self._output.decode(errors="replace")
        if self._timed_out:
            cause, detail = "timeout", f"{self._timeout:g} s"
        elif "broke" in state:
            cause, detail, output = "broke", state["broke"]["message"], state["broke"]["output"]
        else:
            cause, detail = "crash" if "started" in state else "start", state["ended"]
        known: dict[str, Any] = {
            key: state[key] for key in ("stage", "module", "op", "on_gpu", "running") if key in state
        }
        return {"probe": self._name, "cause": cause, "detail": detail, "output": channel.clip(output), **known}

    def _read_messages(self, process: subprocess.Popen[bytes], request: Mapping[str, Any]) -> None:
        assert process.stdin and process.stdout
        marker = channel.MARKER.encode()
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
        with process.stdout:
            for line in iter(lambda: process.stdout.readline(1 << 24), b""):  # type: ignore[union-attr]
                if line.startswith(marker):
                    with contextlib.suppress(ValueError):  # A kill may have cut the line short.
                        self._receive(json.loads(line[len(marker) :]))
        self._note_end()

    def _receive(self, message: dict[str, Any]) -> None:
        if self._timed_out:  # Asking a probe where it hangs can wake it, so we ignore what it sends later.
            message = {key: message[key] for key in ("running", "ended") if key in message}
        self.facts.update(message.pop("facts", {}))
        self._state.update(message)
        if message.get("slow"):
            self._deadline = time.monotonic() + self._timeout * SLOW_STAGE_FACTOR
        if "stage" in message and self._on_stage:
            self._on_stage(message["stage"])
        if "progress" in message and self._on_progress:
            self._on_progress(*message["progress"])
        if "holds" in message:
            self._answered.set()
        if "ended" in message:
            self._note_end()

    def _note_end(self) -> None:
        self._ended.set()
        self._answered.set()

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._output = (self._output + chunk)[-4 * channel.OUTPUT_LIMIT :]

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        assert process.stdin
        with contextlib.suppress(OSError):
            process.stdin.close()
        if "started" in self._state:
            self._ended.wait(GRACE)
        # For a probe that hangs before its supervisor runs. The group's id is ours until we reap its leader.
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process stuck in a driver cannot be killed.
            process.wait(GRACE)
        for reader in self._readers:
            reader.join(1)
        code = process.returncode or 0
        self._state.setdefault("ended", signal.Signals(-code).name if code < 0 else f"exit status {code}")
