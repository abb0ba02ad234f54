"""The folders that torch and triton write to when a job starts."""

import os
from shlex import quote

from dsdoctor import actions
from dsdoctor.findings import Proposal, confirm, manual
from dsdoctor.knowledge.deepspeed import TRITON_CACHE_VARIABLE
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.precompiling import precompile
from .._fixes.shared import move_cache


def _lasting_cache(situation: Situation) -> Proposal:
    """Unlike /tmp, it survives a reboot and is on every node."""
    return move_cache(situation, os.path.join(situation.data_dir, "caches"))


@recipe("ops.stale-lock")
def stale_lock(situation: Situation) -> Fixes:
    """torch's cache of compiled ops has a lock file that no running build owns, so the job hangs at its start.

    Up to torch 2.13, a build that is killed leaves its lock, and every later job waits for that lock forever. A build
    that is paused, for example with Ctrl-Z, has the same effect.
    """
    details = situation.details
    if situation.is_from_log:
        root = quote(details.root) if details.root else '"${TORCH_EXTENSIONS_DIR:-$HOME/.cache/torch_extensions}"'
        yield manual(
            "When no job that shares the cache is building, remove the lock", f"find {root} -name lock -delete"
        )
        yield _lasting_cache(situation)
    elif details.holder:
        yield manual("Let the paused build continue", f"kill -CONT {details.holder}")
    elif details.in_doubt:
        yield _lasting_cache(situation)
        yield manual("If no other node or user is building there, remove the lock", actions.Remove(details.lock))
    else:
        yield confirm("Remove the lock", actions.Remove(details.lock))
        yield _lasting_cache(situation)


@recipe("ops.build-in-progress")
def build_in_progress(situation: Situation) -> Fixes:
    """Another process is compiling the op. Jobs that share its cache wait for it."""
    if holder := situation.details.holder:
        yield manual("Wait until the build ends", f"tail --pid={holder} -f /dev/null")
    yield move_cache(situation)


@recipe("ops.cache-not-writable")
def cache_not_writable(situation: Situation) -> Fixes:
    """The job cannot write to torch's cache of compiled ops, or to triton's cache.

    Both are in the home folder by default, which may be read-only, missing, or owned by another user. torch writes to
    its cache whenever it loads an op. Some DeepSpeed releases create triton's cache when they are imported.
    """
    yield _lasting_cache(situation)
    yield move_cache(situation)
    if situation.ops:
        yield precompile(situation, "Build the ops into DeepSpeed, so that jobs need no cache")


@recipe("ops.cache-noexec")
def cache_noexec(situation: Situation) -> Fixes:
    """torch's cache of compiled ops is on a file system that is mounted noexec. An op builds there, but cannot load."""
    yield move_cache(situation)
    yield _lasting_cache(situation)


@recipe("deps.triton-cache-on-nfs")
def triton_cache_on_nfs(situation: Situation) -> Fixes:
    """triton's cache is on NFS, where the job can hang when it exits.

    Each rank locks DeepSpeed's table of tuned kernels in that cache. The cache is in the home folder, unless
    TRITON_CACHE_DIR is set.
    """
    yield move_cache(situation, variable=TRITON_CACHE_VARIABLE)
