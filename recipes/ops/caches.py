"""The folders that torch and triton write to when a job starts."""

import os
from collections.abc import Iterator
from dataclasses import replace
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE, TRITON_CACHE_VARIABLE
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import remove
from .._fixes.grades import confirm, manual, safe
from .._fixes.precompiling import precompile
from .._fixes.shared import move_cache


def _lasting_cache(here: Situation) -> Fix:
    """Unlike /tmp, it outlives a reboot and is on every node."""
    return move_cache(here, os.path.join(here.data_dir, "caches"))


@recipe("ops.stale-lock")
def stale_lock(here: Situation) -> Iterator[Fix]:
    """A lock file in torch's cache of compiled ops has no live build behind it, so the job hangs at its start.

    Up to torch 2.13, a build that is killed leaves its lock, and every later job waits on it for ever. A build that is
    stopped, as with Ctrl-Z, has the same effect.
    """
    if here.is_from_log:
        locks = join(["find", here["root"] or JIT_CACHE_VARIABLE, "-name", "lock", "-delete"])
        yield manual("While no job that shares the cache is building, remove the lock", locks)
        yield _lasting_cache(here)
    elif here["holder"]:
        yield manual("Let the stopped build go on", join(["kill", "-CONT", here["holder"]]))
    elif here["in_doubt"]:
        yield _lasting_cache(here)
        yield manual(
            "If no other node or user is building there, remove the lock", join(["rm", "--", here.word("lock")])
        )
    else:
        yield confirm("Remove the lock", remove(here.word("lock")))
        yield _lasting_cache(here)


@recipe("ops.build-in-progress")
def build_in_progress(here: Situation) -> Iterator[Fix]:
    """Another process is compiling the op. Jobs that share its cache wait for it."""
    if here["holder"] or not here["lock"]:
        yield safe("Wait for it", join(["tail", f"--pid={here['holder'] or 'PID'}", "-f", "/dev/null"]))
    yield move_cache(here)


@recipe("ops.cache-not-writable")
def cache_not_writable(here: Situation) -> Iterator[Fix | None]:
    """The job cannot write to torch's cache of compiled ops, or to triton's cache.

    Both are in the home folder by default, which may be read-only, absent or another user's. torch writes to its cache
    whenever it loads an op, and some DeepSpeed releases create triton's as they are imported.
    """
    yield _lasting_cache(here)
    yield move_cache(here)
    yield precompile(here, "Build the ops into DeepSpeed, so that jobs need no cache") if here.ops else None


@recipe("ops.cache-noexec")
def cache_noexec(here: Situation) -> Iterator[Fix]:
    """torch's cache of compiled ops is on a file system mounted noexec, so an op builds there and cannot be loaded."""
    yield move_cache(here)
    yield _lasting_cache(here)


@recipe("deps.triton-cache-on-nfs")
def triton_cache_on_nfs(here: Situation) -> Iterator[Fix]:
    """triton's cache is on NFS, where the job can stall as it exits.

    Each rank locks DeepSpeed's table of tuned kernels there. The cache is in the home folder unless TRITON_CACHE_DIR
    moves it.
    """
    yield move_cache(replace(here, values={**here.values, "variable": TRITON_CACHE_VARIABLE}))
