"""Running an installer."""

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
COMPLAINT = re.compile(r"^\W*(ERROR|error|critical|\w+Error)\b.*(?:\n {2,}\S.*){0,3}", re.M)


@dataclass(frozen=True)
class Runner:
    env: Mapping[str, str]
    cwd: str
    on_output: Callable[[str], None] | None = None
    lock: int | None = None

    def run(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, quiet: bool = False, given: str = ""
    ) -> tuple[str, str]:
        """Its stdout and stderr. Unless it is `quiet`, both are shown as they come. Raises `Obstacle`."""
        redactor = Redactor(self.env)
        # pip would import a file of the project's that has a module's name. uv reads its settings from there.
        cwd = "/" if "-m" in command[:3] else self.cwd
        env = {name: value for name, value in self.env.items() if not name.startswith("DS_BUILD_")} | dict(
            variables or {}
        )
        texts: tuple[collections.deque[str], ...] = (collections.deque(), collections.deque(maxlen=2000))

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
                reader = threading.Thread(target=follow, args=(process.stderr, texts[1]), daemon=True)
                reader.start()
                with process.stdin:
                    process.stdin.write(given)
                follow(process.stdout, texts[0])
                reader.join()
            except BaseException:
                _end(process)  # It must be gone before anything is rolled back.
                raise
        output, errors = map("".join, texts)
        if process.returncode:
            said = redactor.text(f"{output[-50_000:]}\n{errors}")
            raise _obstacle(said, process.returncode)
        return output, errors


def _end(process: subprocess.Popen[str]) -> None:
    """With all that it started: `pip --python` works in a child."""
    children = procfs.descendants(process.pid)
    process.kill()
    for pid in children:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    process.wait()
    while any(procfs.state_and_parent(pid)[0] not in ("", "Z") for pid in children):
        time.sleep(0.01)


def _obstacle(said: str, status: int) -> Obstacle:
    if re.search("No space left on device|Disk quota exceeded", said):
        return Obstacle("the disk is full", said)
    if found := NO_NETWORK.search(said):
        return IndexUnreachable(f"the package index cannot be reached ({found[0].lower()})", said)
    complaints = [" ".join(found[0].split()) for found in COMPLAINT.finditer(said)]
    telling = [each for each in complaints if "(from versions" not in each and "Ignored the following" not in each]
    reason = first_line(telling[0] if telling else " ".join(said.split())[-300:], 400)
    return Obstacle(reason or f"it ended with status {status}", said)
