"""Reading /proc and /sys, where any file may be absent, forbidden or gone by the time it is opened."""

from __future__ import annotations

import os
import signal


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""


def listdir(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def readlink(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def pids() -> list[int]:
    return [int(name) for name in listdir("/proc") if name.isdigit()]


def state_and_parent(pid: int) -> tuple[str, int]:
    fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (fields[0], int(fields[1])) if fields else ("", 0)


def command_line(pid: int) -> str:
    return read(f"/proc/{pid}/cmdline").replace("\0", " ").strip()


def descendants(root: int) -> list[int]:
    if readlink("/proc/self") != str(os.getpid()):
        return []  # This /proc is another PID namespace's: its numbers mean other processes.
    parents = {pid: state_and_parent(pid)[1] for pid in pids()}
    found = [root]
    for ancestor in found:
        found.extend(pid for pid, parent in parents.items() if parent == ancestor)
    return found[1:]


def open_files(pid: int) -> set[str]:
    return {readlink(f"/proc/{pid}/fd/{number}") for number in listdir(f"/proc/{pid}/fd")}


def mapped_files(pid: int | str = "self") -> set[str]:
    return {line[line.index("/") :] for line in read(f"/proc/{pid}/maps").splitlines() if "/" in line}


def ticks(pid: int) -> int:
    """The processor time that the process has used."""
    return sum(map(int, read(f"/proc/{pid}/stat").rpartition(")")[2].split()[11:13]))


def is_open(path: str) -> bool | None:
    """Whether any process on this machine, in any container, has the file open or mapped. None means unknown.

    The kernel grants a write lease only on a file that nobody else has open, and only to its owner or to root.
    """
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # If someone opens it meanwhile, SIGIO would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return True
    except (OSError, AttributeError):
        return None
    finally:
        os.close(descriptor)
    return False
