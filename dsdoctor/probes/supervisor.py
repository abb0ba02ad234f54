"""Runs one probe in a child, and leaves no process or file behind however it ends.

dsdoctor holds our stdin open. Its closing, at a deadline, on Ctrl-C or because dsdoctor was killed, ends the probe.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import json
import os
import signal
import sys
import threading
import time
from typing import Any, NoReturn

from . import channel, procfs

PR_SET_CHILD_SUBREAPER = 36


def main(**context: Any) -> NoReturn:
    channel.claim_stdout()
    request = {**json.loads(sys.stdin.buffer.readline()), **context}
    channel.send(started=True)
    if not hasattr(os, "fork"):
        _work(request)
    _adopt_orphans()
    scratch = request["scratch"] = _make_scratch(request.get("scratch_in", ()))
    try:
        worker = os.fork()
        if worker == 0:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            faulthandler.register(signal.SIGUSR1, all_threads=False)
            _work(request)
        threading.Thread(target=_end_when_told, args=(worker,), daemon=True).start()
        status = os.waitpid(worker, 0)[1]
    finally:
        _end_descendants()
        if request["probe"] == "smoke":
            importlib.import_module(".leftovers", __package__).remove(scratch)
        if scratch:
            importlib.import_module("shutil").rmtree(scratch, ignore_errors=True)
    channel.send(ended=describe_status(status))
    os._exit(0)


def describe_status(status: int) -> str:
    if os.WIFSIGNALED(status):
        return signal.Signals(os.WTERMSIG(status)).name
    return f"exit status {os.WEXITSTATUS(status)}"


def _work(request: dict[str, Any]) -> NoReturn:
    try:
        faulthandler.enable(all_threads=False)
        if request.get("scratch_in"):
            _confine_writes(request["scratch"])
        importlib.import_module("." + request["probe"], __package__).run(request)
        channel.send(done=True)
    except BaseException as error:
        channel.send(broke=channel.describe("probe", error))
    finally:
        # A normal exit would run the target's exit handlers, which are slow and write caches.
        os._exit(0)


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # A Python built without libffi still gets its report.
            importlib.import_module("ctypes").CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _make_scratch(parents: list[str]) -> str:
    """A private folder in the first place that has room and that libraries can be loaded from."""
    for parent in parents:
        with contextlib.suppress(OSError):
            volume = os.statvfs(parent)
            if volume.f_flag & getattr(os, "ST_NOEXEC", 0) or volume.f_bavail * volume.f_frsize < 16 << 20:
                continue
            folder = os.path.join(os.path.abspath(parent), "dsdoctor-" + os.urandom(6).hex())
            os.mkdir(folder, 0o700)
            return folder
    return ""


def _confine_writes(scratch: str) -> None:
    if not scratch:
        raise OSError("no temporary folder is writable, executable and has 16 MiB free; set TMPDIR to one")
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name in ("TRITON_CACHE_DIR", "TRITON_HOME", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"):
        os.environ[name] = os.path.join(scratch, name.lower())
    os.environ["CCACHE_DISABLE"] = "1"
    # We keep a TMPDIR that does not work, because it breaks the job's nvcc too.
    if os.access(os.environ.get("TMPDIR") or "/tmp", os.W_OK):
        os.environ["TMPDIR"] = scratch


def _end_when_told(worker: int) -> None:
    while os.read(0, 4096):
        pass
    with contextlib.suppress(OSError):
        own = procfs.command_line(worker)
        running = [procfs.command_line(pid) for pid in procfs.descendants(worker)]
        channel.send(running=[command for command in running if command and command != own])
    with contextlib.suppress(OSError):
        os.kill(worker, signal.SIGUSR1)  # It prints where it hangs.
        time.sleep(0.05)
        os.kill(worker, signal.SIGKILL)


def _end_descendants() -> None:
    give_up = time.monotonic() + 1
    while time.monotonic() < give_up:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        for pid in procfs.descendants(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
