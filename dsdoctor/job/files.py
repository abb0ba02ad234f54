"""The files of a job, each within a stated size."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from dsdoctor._util.phrases import size
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Location


class Kind(NamedTuple):
    most_bytes: int
    encoding: str = "utf-8"  # This one keeps a BOM, which some readers refuse.
    errors: str = "strict"


KINDS = {
    "config": Kind(256 << 10),
    "YAML file": Kind(256 << 10),
    "hostfile": Kind(1 << 20),
    "script": Kind(1 << 20, "utf-8", "surrogateescape"),  # A shell passes any bytes on.
    "launch.json": Kind(1 << 20, "utf-8", "surrogateescape"),  # Its bytes are written back.
    "Python file": Kind(2 << 20, "utf-8-sig", "replace"),  # It may declare another encoding, for its comments.
}


_opened: ContextVar[set[str]] = ContextVar("opened")


class TooLarge(UsageError):
    pass


@contextmanager
def recorded() -> Iterator[set[str]]:
    """The paths of all the files that are read meanwhile."""
    token = _opened.set(set())
    try:
        yield _opened.get()
    finally:
        _opened.reset(token)


def joined(folder: str, name: str) -> str:
    """As the system takes it: `..` leads to the parent of where a link points. Links that do not matter are kept."""
    whole = os.path.join(folder, name)
    plain = os.path.normpath(whole)
    if "/.." not in whole or "\0" in whole:
        return plain
    before, _, after = f"{whole}/".rpartition("/../")
    real = os.path.realpath(f"{before}/..")
    is_the_same = os.path.realpath(os.path.normpath(f"{before}/..")) == real
    return plain if is_the_same or not before else os.path.normpath(os.path.join(real, after.lstrip("/")))


@dataclass(frozen=True)
class Files:
    """The file system as the job finds it."""

    start: str  # Where dsdoctor runs.
    cwd: str  # Where the job does.
    written: Mapping[str, str] = field(default_factory=dict)  # By the launch script, before the job starts.

    def path(self, name: str) -> str:
        return joined(self.cwd, name)

    def location(self, name: str, line: int = 0) -> Location:
        return Location(self.path(name).removeprefix(os.path.join(self.start, "")), line)

    def exists(self, name: str) -> bool:
        return self.path(name) in self.written or os.path.exists(self.path(name))

    def read(self, name: str, kind: str) -> str:
        """With its own line ends. Raises OSError or UnicodeError."""
        path, (most_bytes, encoding, errors) = self.path(name), KINDS[kind]
        if "\0" in path:
            raise FileNotFoundError(errno.ENOENT, "no such file")
        if path in self.written:
            return self.written[path]
        _opened.get(set()).add(path)
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as stream:
            os.set_blocking(stream.fileno(), True)  # A pipe with no writer has not held us up, and reads as empty.
            content = stream.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise TooLarge(f"{path} is over {size(most_bytes)}, the limit for a {kind}")
        return content.decode(encoding, errors)

    def script(self, name: str) -> str:
        return self.read(name, "script").removeprefix("\ufeff")


def why_unreadable(error: OSError | UnicodeError) -> str:
    return "it is not UTF-8 text" if isinstance(error, UnicodeError) else (error.strerror or str(error)).lower()
