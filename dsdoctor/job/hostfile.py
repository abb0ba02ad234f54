"""Reads a hostfile as the deepspeed launcher does."""

import os
import platform
import re

from dsdoctor._util.phrases import shortened
from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Hostfile, HostfileFault, HostfileFaultKind
from dsdoctor.job.files import FileKind, Files, why_unreadable

ENTRY = re.compile(r"(\S+)\s+slots=(\d{1,9})")


def read_hostfile(name: str, files: Files) -> Hostfile | None:
    """Returns None if the content cannot be determined."""
    path, location = files.path(name), files.location(name)
    if not files.exists(name) or os.path.isdir(path):
        return Hostfile(path, location, exists=False)
    try:
        text = files.read(name, FileKind.HOSTFILE)
    except (OSError, UnicodeError) as error:
        return Hostfile(
            path, location, fault=HostfileFault(HostfileFaultKind.UNREADABLE, why_unreadable(error), location)
        )
    if not is_known(text):
        return None
    if text.startswith("\ufeff"):
        message = "it starts with a byte order mark, which the launcher reads as part of the first line"
        return Hostfile(
            path, location, fault=HostfileFault(HostfileFaultKind.BYTE_ORDER_MARK, message, files.location(name, 1))
        )
    hosts: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, re.split(r"\r\n|\r|\n", text)), 1):
        if not line or line.startswith("#"):
            continue
        entry = ENTRY.match(line)
        if not entry or entry[1] in hosts:
            message = (
                f"{entry[1]} is listed twice" if entry else f"{shortened(line, 80)!r} is not of the form `name slots=N`"
            )
            return Hostfile(
                path, location, fault=HostfileFault(HostfileFaultKind.BAD_ENTRY, message, files.location(name, number))
            )
        hosts[entry[1]] = int(entry[2])
    return Hostfile(
        path,
        location,
        hosts=hosts,
        fault=None if hosts else HostfileFault(HostfileFaultKind.EMPTY, "it lists no host", location),
    )


def is_this_machine(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1") or host.partition(".")[0] == platform.node().partition(".")[0]


def may_be_this_machine(host: str) -> bool:
    """An IP address may belong to this machine. Finding out would need a name server."""
    return is_this_machine(host) or bool(re.fullmatch(r"[\d.]+", host))
