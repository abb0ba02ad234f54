"""Records what a running job would leave if killed (shared memory, a JIT lock, folders), and removes it later.

The notes are a file, so that the supervisor can act on them however the probe ends.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil

from . import procfs

NOTES = "leftovers.jsonl"


class Watch:
    def __init__(self, scratch: str, folders: list[str], jit_cache: str) -> None:
        self._notes, self._noted = os.path.join(scratch, NOTES), {""}
        self._jit_cache = os.path.realpath(jit_cache) if jit_cache else "torch_extensions"
        self._there_before = [f"/dev/shm/{name}" for name in procfs.listdir("/dev/shm")]
        self._compiler_time: dict[int, int] = {}
        for folder in folders:
            made = [folder]  # The parents that are created for it are added too.
            while not os.path.exists(os.path.dirname(made[-1])):
                made.append(os.path.dirname(made[-1]))
            self._note("folder", folder, made[1:])

    def _note(self, kind: str, path: str, detail: object = None) -> None:
        line = json.dumps([kind, path, detail])
        if line not in self._noted:
            self._noted.add(line)
            with open(self._notes, "a", encoding="ascii") as stream:
                stream.write(line + "\n")

    def expect_buffers(self, address: str) -> None:
        """DeepSpeed's CPU all-reduce names its buffers after the master, and never removes them."""
        if address:
            start = f"/dev/shm/deepspeed_allreduce_buffer_{address}_"
            self._note("buffers", start, [path for path in self._there_before if path.startswith(start)])

    def look(self) -> bool:
        """Notes what our processes hold now. True if an op that they may be waiting for is being compiled."""
        ours = procfs.descendants(os.getpid())
        for pid in ours:
            held = procfs.open_files(pid)
            for path in held | procfs.mapped_files(pid):
                if path.startswith("/dev/shm/nccl-") and path not in self._there_before:
                    self._note("file", path)
                # torch's newer lock is a kernel lock, which is released when its holder ends.
                elif path.endswith("/lock") and self._jit_cache in path and "FLOCK" not in _locks_of(pid):
                    with contextlib.suppress(OSError):
                        self._note("lock", path, _identity(path))
        builds = [
            pid
            for pid in procfs.pids()
            if procfs.read(f"/proc/{pid}/comm").strip() == "ninja"
            if pid in ours or self._jit_cache in procfs.readlink(f"/proc/{pid}/cwd")
        ]
        before = self._compiler_time
        self._compiler_time = {pid: procfs.ticks(pid) for ninja in builds for pid in procfs.descendants(ninja)}
        return any(ticks != before.get(pid) for pid, ticks in self._compiler_time.items())


def _locks_of(pid: int) -> str:
    return "".join(line for line in procfs.read("/proc/locks").splitlines() if f" {pid} " in line)


def _identity(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_ino, status.st_ctime_ns]


def remove(scratch: str) -> None:
    for line in procfs.read(os.path.join(scratch, NOTES)).splitlines():
        with contextlib.suppress(OSError, ValueError):
            kind, path, detail = json.loads(line)
            if kind == "folder":
                shutil.rmtree(path, ignore_errors=True)
                for parent in detail:
                    os.rmdir(parent)
            elif kind == "buffers":
                for buffer in set(glob.glob(glob.escape(path) + "*")) - set(detail):
                    os.unlink(buffer)
            elif kind == "file" or (_identity(path) == detail and not _is_held(path)):
                os.unlink(path)


def _is_held(path: str) -> bool:
    return any(path in procfs.open_files(pid) for pid in procfs.pids())
