"""Listing and pruning the cache of built ops."""

import contextlib
import os
import time
from dataclasses import dataclass

from dsdoctor._util import locations
from dsdoctor.errors import UsageError
from dsdoctor.probes import procfs
from dsdoctor.probes.build_ops import store

DAY = 86_400
LONGEST_WRITE = 3600  # In seconds. An older unfinished entry was left by a killed build.


@dataclass(frozen=True)
class CachedOp:
    op: str
    torch: str
    built_for: str
    size: int
    last_used: float
    path: str
    damaged: bool


def folder() -> str:
    return store.folder_in(locations.cache_dir())


def cached_ops() -> list[CachedOp]:
    found = []
    for path, description in store.entries(folder()):
        with contextlib.suppress(OSError):  # Another process may have just pruned it.
            size = sum(file.stat().st_size for file in os.scandir(path))
            known = description or {}
            parts = [known.get("accelerator", "damaged"), known.get("cpu"), *known.get("gpu_code", ())]
            op, built_for = os.path.basename(path).partition("-")[0], " ".join(filter(None, parts))
            found.append(CachedOp(op, known.get("torch", ""), built_for, size, os.path.getmtime(path), path, not known))
    return found


def prune(days: float) -> list[CachedOp]:
    """Removes the entries that are damaged or were not used for `days`. Installed ops are copies, and still work."""
    now = time.time()
    to_remove = [op for op in cached_ops() if op.damaged or not days or now - op.last_used > days * DAY]
    unfinished = [
        os.path.join(folder(), name) for name in procfs.listdir(folder()) if name.startswith(store.UNFINISHED)
    ]
    try:
        for op in to_remove:
            store.remove(op.path)
        for path in unfinished:
            with contextlib.suppress(FileNotFoundError):
                if not days or now - os.path.getmtime(path) > LONGEST_WRITE:
                    store.remove(path)
    except OSError as error:
        raise UsageError(f"cannot prune {folder()}: {error.strerror}") from error
    return to_remove
