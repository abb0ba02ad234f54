"""Determines the state of the folders that the job will write to, without writing to them."""

from __future__ import annotations

import os
import re
import time
from typing import Any

from . import channel, procfs

NETWORK_FILE_SYSTEMS = re.compile(r"nfs|cifs|smb|lustre|gpfs|beegfs|ceph|gluster|panfs|weka|afs|9p|virtiofs|fuse\.s")
KERNEL_FILE_SYSTEMS = ("proc", "sysfs")  # They tell root that it may write, and then refuse.
REWRITTEN_BY_A_BUILD = ("build.ninja", ".ninja_log", ".ninja_deps")


def run(request: dict[str, Any]) -> None:
    channel.stage("look at the cache folders")
    mounts = parse_mounts(procfs.read("/proc/self/mounts"))
    channel.emit(folders={path: describe(path, mounts) for path in request["paths"]})


def parse_mounts(table: str) -> dict[str, str]:
    """Maps each mount point to its file system type. A later mount hides an earlier one."""
    rows = (line.split(" ") for line in table.split("\n"))
    return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1]): row[2] for row in rows if len(row) > 2}


def describe(path: str, mounts: dict[str, str]) -> dict[str, Any]:
    existing = path
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    usable = os.path.isdir(existing)
    volume = os.statvfs(existing if usable else os.path.dirname(existing))
    mount = os.path.realpath(existing)
    while mount not in mounts and mount != "/":
        mount = os.path.dirname(mount)
    if not usable:
        obstacle = "not-a-folder"
    elif volume.f_flag & os.ST_RDONLY or mounts.get(mount) in KERNEL_FILE_SYSTEMS:
        obstacle = "read-only"
    else:
        obstacle = "" if os.access(existing, os.W_OK | os.X_OK) else "not-writable"
    free_blocks = volume.f_bfree if os.geteuid() == 0 else volume.f_bavail
    out_of_inodes = volume.f_files > 0 and volume.f_ffree == 0
    free = 0 if out_of_inodes else free_blocks * volume.f_frsize
    is_network = bool(NETWORK_FILE_SYSTEMS.match(mounts.get(mount, "")))
    files = (os.path.join(path, name) for name in REWRITTEN_BY_A_BUILD)
    return {
        "path": path,
        "existing": existing,
        "obstacle": obstacle,
        "foreign_files": [file for file in files if os.path.exists(file) and not os.access(file, os.W_OK)],
        # Some virtual file systems report no size at all.
        "free": free if volume.f_blocks else None,
        "file_system": mounts.get(mount, ""),
        "is_network": is_network,
        "noexec": bool(volume.f_flag & getattr(os, "ST_NOEXEC", 0)),
        "lock": _lock(os.path.join(path, "lock"), is_network),
    }


def _lock(path: str, is_network: bool) -> dict[str, Any] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    holder = next((pid for pid in procfs.pids() if _builds_at(pid, os.path.realpath(path), status.st_uid)), None)
    return {
        "path": path,
        "age": max(0, int(time.time() - status.st_mtime)),
        "holder": holder,
        "is_open": None if is_network else procfs.is_open(path),
        "holder_stopped": holder is not None and procfs.state_and_parent(holder)[0] == "T",
        "writable": os.access(path, os.W_OK),
    }


def _builds_at(pid: int, lock: str, owner: int) -> bool:
    if lock in procfs.open_files(pid):
        return True
    if procfs.read(f"/proc/{pid}/comm").strip() != "ninja":
        return False
    workdir = procfs.readlink(f"/proc/{pid}/cwd")
    # We cannot see where another user's ninja runs. If that user owns the lock, we assume that it holds it.
    return workdir == os.path.dirname(lock) if workdir else f"\nUid:\t{owner}\t" in procfs.read(f"/proc/{pid}/status")
