"""Examines one node of a cluster: the job's files, the node's addresses, and its connection to the first node."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import threading
from typing import Any, Iterator

from . import launch_resources, procfs

LARGEST_COMPARED = 2 << 20
CONNECT_TIMEOUT = 5


def describe(paths: list[str], files: list[str]) -> dict[str, Any]:
    return {
        "missing": [path for path in (*paths, *files) if not os.path.exists(path)],
        "digests": {path: _digest(path) for path in files if os.path.isfile(path)},
        "resolves_to": _own_address(),
    }


def _digest(path: str) -> str:
    """Ignores spaces and line endings, because they do not change a config."""
    try:
        with open(path, "rb") as stream:
            return hashlib.sha256(b"".join(stream.read(LARGEST_COMPARED).split())).hexdigest()[:8]
    except OSError:
        return "unreadable"


def _own_address() -> str:
    """The address that gloo would offer to the other nodes."""
    try:
        return str(socket.getaddrinfo(os.uname().nodename, 0, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, UnicodeError):
        return ""


def listen(port: int, until: contextlib.ExitStack) -> dict[str, Any]:
    """Listens in place of the first rank, so that the other nodes can test its port."""
    found: dict[str, Any] = {"port": launch_resources.try_port(port), "address": ""}
    with contextlib.suppress(OSError, subprocess.SubprocessError, IndexError):  # The deepspeed launcher does the same.
        found["address"] = subprocess.check_output(["hostname", "-I"], timeout=CONNECT_TIMEOUT).split()[0].decode()
    if "obstacle" not in found["port"]:
        is_dual = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual else socket.AF_INET
        server = until.enter_context(socket.create_server(("", port), family=family, dualstack_ipv6=is_dual))
        threading.Thread(target=_accept, args=(server,), daemon=True).start()
    return found


def _accept(server: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            server.accept()[0].close()


def connect(address: str, port: int) -> str:
    """Returns the reason if the connection fails."""
    try:
        socket.create_connection((address, port), CONNECT_TIMEOUT).close()
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error).lower()
    return ""


@contextlib.contextmanager
def hosting_smoke(folder: str) -> Iterator[None]:
    """Puts the rank's script at the same path on every node, and afterwards ends the processes that run it."""
    before, script = set(procfs.listdir("/dev/shm")), os.path.join(folder, "smoke_rank.py")
    os.makedirs(folder, 0o700, exist_ok=True)  # Nodes may share it.
    if os.stat(folder).st_uid != os.geteuid():
        raise PermissionError(f"{folder} is someone else's")
    partial = os.path.join(folder, os.urandom(4).hex())
    shutil.copyfile(os.path.join(os.path.dirname(__file__), "smoke_rank.py"), partial)
    os.replace(partial, script)
    # We create this now. Otherwise a node that shares the folder and finishes first could remove the notes.
    with open(os.path.join(folder, f"addresses-{os.uname().nodename}"), "a+") as addresses:
        try:
            yield
        finally:
            _end_processes_of(script)
            starts = tuple(f"deepspeed_allreduce_buffer_{address}_" for address in addresses.read().split())
            for name in set(procfs.listdir("/dev/shm")) - before:
                with contextlib.suppress(OSError):
                    if name.startswith(starts):
                        os.unlink(os.path.join("/dev/shm", name))
            shutil.rmtree(folder, ignore_errors=True)


def _end_processes_of(script: str) -> None:
    """The folder's name is random, so only a launcher or rank of this run has it among its arguments."""
    ours = [pid for pid in procfs.pids() if script in procfs.command_line(pid).split()]
    for process in {*ours, *(child for pid in ours for child in procfs.descendants(pid))}:
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGKILL)
