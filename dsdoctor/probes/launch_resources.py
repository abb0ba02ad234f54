"""What a launch needs on this machine: a free port, its folders and data, and a launcher that has its flags."""

from __future__ import annotations

import errno
import glob
import os
import re
import shutil
import socket
from typing import Any

from . import channel, folders, procfs

LISTENING = "0A"
# The source of torchrun or accelerate matches this if it looks for a free port itself.
FINDS_A_PORT = re.compile(r"master_port is None:?\s+\):|and args\.master_port is None|finding an open port")


def run(request: dict[str, Any]) -> None:
    channel.stage("look at the job's port and folders")
    source = _launcher_source(request["search_path"], *request["launcher"]) if request["launcher"] else ""
    mounts = folders.parse_mounts(procfs.read("/proc/self/mounts"))
    port = try_port(request["port"]) if request["port"] is not None else None
    if port and port.get("holder") and request["is_a_rank"]:
        port["is_the_jobs_own"] = _is_of_our_launch(port["holder"])
    channel.emit(
        launch_resources={
            "port": port,
            "finds_a_port": bool(FINDS_A_PORT.search(source)),
            "launcher_flags": sorted(set(re.findall(r"""["'](--?[A-Za-z][\w-]*)["']""", source))),
            "folders": {path: folders.describe(path, mounts) for path in request["folders"]},
            # Megatron names its data by the start of several files' names.
            "missing_data": [path for path in request["data"] if not (os.path.exists(path) or _starts_a_name(path))],
            "has_pdsh": bool(shutil.which("pdsh")),
        }
    )


def _is_of_our_launch(holder: int) -> bool:
    """Whether the process is the launcher that started our rank, or another rank of that launcher."""
    ancestors = [os.getpid()]
    while ancestors[-1] > 1:
        ancestors.append(procfs.state_and_parent(ancestors[-1])[1])
    parent = procfs.state_and_parent(holder)[1]
    is_a_launcher = re.search(
        r"deepspeed|torchrun|torch\.distributed|accelerate|slurmstepd", procfs.command_line(parent)
    )
    return holder in ancestors or bool(parent in ancestors and is_a_launcher)


def _starts_a_name(path: str) -> bool:
    return any(glob.iglob(glob.escape(path) + ".*"))


def _launcher_source(search_path: list[str], package: str, *files: str) -> str:
    sources = ("".join(procfs.read(os.path.join(root, package, name)) for name in files) for root in search_path)
    return next(filter(None, sources), "")


def try_port(number: int) -> dict[str, Any]:
    """Binds as torch's store does, without listening, so that a job which starts meanwhile is not disturbed."""
    for family in (socket.AF_INET6, socket.AF_INET):
        try:
            with socket.socket(family) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                if family == socket.AF_INET6:
                    trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
                trial.bind(("", number))
        except OverflowError:
            return {"number": number, "obstacle": "invalid"}
        except OSError as error:
            if error.errno == errno.EACCES:
                return {"number": number, "obstacle": "privileged", "free": _free_port()}
            if error.errno == errno.EADDRINUSE:
                return {"number": number, "obstacle": "busy", "free": _free_port(), **_holder(number)}
    return {"number": number}


def _free_port() -> int:
    with socket.socket() as trial:
        trial.bind(("", 0))
        return int(trial.getsockname()[1])


def _holder(number: int) -> dict[str, Any]:
    rows = [line.split() for name in ("tcp", "tcp6") for line in procfs.read(f"/proc/net/{name}").splitlines()[1:]]
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{number:04X}") and row[3] == LISTENING}
    pid = next((pid for pid in procfs.pids() if sockets & procfs.open_files(pid)), None) if sockets else None
    # We report only the name, because another job's arguments may hold secrets.
    return {"holder": pid, "program": procfs.read(f"/proc/{pid}/comm").strip()} if pid else {}
