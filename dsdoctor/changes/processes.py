"""Runs an installer, and turns its failure into a short reason."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from dsdoctor._util.phrases import first_line
from dsdoctor._util.redact import Redactor
from dsdoctor.changes.errors import IndexUnreachable, Obstacle
from dsdoctor.probes import procfs

NO_NETWORK = re.compile(
    r"(?i)name resolution|name or service not known|network is unreachable|connection (refused|reset|broken)|dns error"
    r"|could(n't| not) (resolve|connect)|connect.{0,20}timed out|ConnectTimeout|ProxyError|error sending request"
)
ERROR_LINE = re.compile(r"^\W*(ERROR|error|critical|\w+Error)\b.*(?:\n {2,}\S.*){0,3}", re.M)


@dataclass(frozen=True)
class Runner:
    env: Mapping[str, str]
    cwd: str
    on_output: Callable[[str], None] | None = None
    lock: int | None = None

    def run(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, quiet: bool = False, given: str = ""
    ) -> tuple[str, str]:
        """Returns stdout and stderr, whose lines also go to `on_output` unless `quiet`. Raises `Obstacle`."""
        redactor = Redactor(self.env)
        # In the project's folder, pip would import a file that has a module's name. uv needs its settings there.
        cwd = "/" if "-m" in command[:3] else self.cwd
        env = {name: value for name, value in self.env.items() if not name.startswith("DS_BUILD_")}
        env.update(variables or {})
        stdout_lines: collections.deque[str] = collections.deque()
        stderr_lines: collections.deque[str] = collections.deque(maxlen=2000)

        def follow(stream: IO[str], lines: collections.deque[str]) -> None:
            for line in stream:
                lines.append(line)
                if self.on_output and not quiet and line.strip():
                    self.on_output(redactor.text(line.rstrip()))

        pipe = subprocess.PIPE
        inherited = [] if self.lock is None else [self.lock]
        with subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            text=True,
            errors="replace",
            pass_fds=inherited,
        ) as process:
            assert process.stdin and process.stdout and process.stderr
            try:
                reader = threading.Thread(target=follow, args=(process.stderr, stderr_lines), daemon=True)
                reader.start()
                with process.stdin:
                    process.stdin.write(given)
                follow(process.stdout, stdout_lines)
                reader.join()
            except BaseException:
                _kill(process)  # It must be gone before anything is rolled back.
                raise
        output, errors = "".join(stdout_lines), "".join(stderr_lines)
        if process.returncode:
            text = redactor.text(f"{output[-50_000:]}\n{errors}")
            raise _obstacle(text, process.returncode)
        return output, errors


def _kill(process: subprocess.Popen[str]) -> None:
    """Kills the process and all its children, because `pip --python` does its work in a child."""
    children = procfs.descendants(process.pid)
    process.kill()
    for pid in children:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    process.wait()
    while any(procfs.state_and_parent(pid)[0] not in ("", "Z") for pid in children):
        time.sleep(0.01)


def _obstacle(text: str, status: int) -> Obstacle:
    if re.search("No space left on device|Disk quota exceeded", text):
        return Obstacle("the disk is full", text)
    if found := NO_NETWORK.search(text):
        return IndexUnreachable(f"the package index cannot be reached ({found[0].lower()})", text)
    errors = [" ".join(found[0].split()) for found in ERROR_LINE.finditer(text)]
    # pip prints these lists of versions before the error that says what is wrong.
    useful = [error for error in errors if "(from versions" not in error and "Ignored the following" not in error]
    reason = first_line(useful[0] if useful else " ".join(text.split())[-300:], 400)
    return Obstacle(reason or f"the program exited with status {status}", text)
