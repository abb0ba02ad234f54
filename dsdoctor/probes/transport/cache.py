"""The stack probe's last healthy result, kept for as long as nothing that it read has changed."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import marshal
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from typing import Any

from dsdoctor.probes import procfs

MOST_ENTRIES = 32
WITNESS_TIMEOUT = 2
# These differ from one prompt, terminal or login to the next, and nothing that we probe reads them.
VOLATILE = re.compile(
    r"_|COLUMNS|LINES|NO_COLOR|(OLD)?PWD|SHLVL|(COLOR)?TERM|WINDOWID|(SSH_|TMUX|HYPERFINE_|XDG_SESSION_).*"
    r"|SLURM_(STEP_?ID|TASK_PID|\w*_PORTS?)"
)


class ProbeCache:
    """One entry, keyed by all of the probe's inputs. An entry that cannot be read counts as a miss."""

    def __init__(self, folder: str, given: Any, env: Mapping[str, str], workdir: str) -> None:
        self._env, self._workdir = env, workdir
        self._started = time.time_ns()
        identity = [
            given,
            workdir,
            sorted(item for item in env.items() if not VOLATILE.fullmatch(item[0])),
            [os.uname().nodename, procfs.read("/proc/sys/kernel/random/boot_id"), os.geteuid(), os.getgroups()],
            procfs.read("/proc/self/limits"),
            _fingerprint(sorted(glob.glob(os.path.join(glob.escape(os.path.dirname(procfs.__file__)), "*.*"))))[0],
        ]
        self._path = os.path.join(folder, "probes", _digest(json.dumps(identity).encode()))

    def read(self) -> dict[str, Any] | None:
        try:
            with open(self._path, "rb") as stream:
                checksum, body = stream.readline().strip(), stream.read()
        except OSError:
            return None
        return json.loads(body) if checksum == _digest(body).encode() else None

    def is_current(self, entry: dict[str, Any]) -> bool:
        unchanged = _fingerprint(entry["paths"])[0] == entry["fingerprint"]
        return unchanged and all(self._answers(*witness) for witness in entry["tool_versions"].items())

    def store(self, entry: dict[str, Any]) -> None:
        """`entry` has the `paths` and `witnesses` that the probe noted, and whatever else is to be kept."""
        fingerprint, newest_change = _fingerprint(entry["paths"])
        if newest_change >= self._started:
            return  # A file may have changed after the probe read it.
        body = json.dumps({**entry, "fingerprint": fingerprint}).encode()
        folder, partial = os.path.dirname(self._path), f"{self._path}.{os.urandom(4).hex()}"
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
                stream.write(_digest(body).encode() + b"\n" + body)
            os.replace(partial, self._path)
            for old in sorted(os.scandir(folder), key=lambda file: file.stat().st_mtime)[:-MOST_ENTRIES]:
                os.unlink(old)
        with contextlib.suppress(OSError):
            os.unlink(partial)

    def _answers(self, program: str, expected: str) -> bool:
        try:
            process = subprocess.Popen(
                [program, "--version"],
                cwd=self._workdir,
                env={**self._env, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError:
            return False
        with process:
            try:
                return os.fsdecode(process.communicate(timeout=WITNESS_TIMEOUT)[0]) == expected
            except subprocess.TimeoutExpired:
                return False
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _fingerprint(paths: list[str]) -> tuple[str, int]:
    """A digest of the files' identities, absence included, and the time of the newest change."""
    states: list[tuple[int, ...]] = []
    for path in paths:
        try:
            status = os.stat(path)
            states.append((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode))
        except OSError:
            states.append((0,))
    return _digest(marshal.dumps(states, 2)), max(states, default=(0,))[0]
