"""Reads the files of a job, with a size limit for each kind of file."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from dsdoctor._util.kinds import Kind
from dsdoctor._util.phrases import size
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Location


class FileKind(Kind):
    """The value is the name that messages use."""

    CONFIG = "config"
    YAML = "YAML file"
    HOSTFILE = "hostfile"
    SCRIPT = "script"
    LAUNCH_JSON = "launch.json"
    PYTHON = "Python file"


class FileFormat(NamedTuple):
    most_bytes: int
    encoding: str = "utf-8"  # This encoding keeps a byte order mark, which some parsers reject.
    errors: str = "strict"


FORMATS = {
    FileKind.CONFIG: FileFormat(256 << 10),
    FileKind.YAML: FileFormat(256 << 10),
    FileKind.HOSTFILE: FileFormat(1 << 20),
    FileKind.SCRIPT: FileFormat(1 << 20, "utf-8", "surrogateescape"),  # A shell accepts any bytes.
    FileKind.LAUNCH_JSON: FileFormat(1 << 20, "utf-8", "surrogateescape"),  # Its bytes are written back.
    FileKind.PYTHON: FileFormat(2 << 20, "utf-8-sig", "replace"),  # Its comments may use another encoding.
}


_opened: ContextVar[set[str]] = ContextVar("opened")


class TooLarge(UsageError):
    pass


@contextmanager
def recorded() -> Iterator[set[str]]:
    """Collects the paths of all the files that are read inside the `with` block."""
    token = _opened.set(set())
    try:
        yield _opened.get()
    finally:
        _opened.reset(token)


def joined(folder: str, name: str) -> str:
    """Joins paths as the system does: `..` after a link leads to the parent of its target. Other links are kept."""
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
    cwd: str  # Where the job runs.
    written: Mapping[str, str] = field(default_factory=dict)  # The files that the launch script writes first.

    def path(self, name: str) -> str:
        return joined(self.cwd, name)

    def location(self, name: str, line: int = 0) -> Location:
        return Location(self.path(name).removeprefix(os.path.join(self.start, "")), line)

    def exists(self, name: str) -> bool:
        return self.path(name) in self.written or os.path.exists(self.path(name))

    def read(self, name: str, kind: FileKind) -> str:
        """Returns the text with its line ends unchanged. Raises OSError or UnicodeError."""
        path, (most_bytes, encoding, errors) = self.path(name), FORMATS[kind]
        if "\0" in path:
            raise FileNotFoundError(errno.ENOENT, "no such file")
        if path in self.written:
            return self.written[path]
        _opened.get(set()).add(path)
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as stream:
            os.set_blocking(stream.fileno(), True)  # Opening a pipe with no writer did not block; it reads as empty.
            content = stream.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise TooLarge(f"{path} is over {size(most_bytes)}, the limit for a {kind}")
        return content.decode(encoding, errors)

    def script(self, name: str) -> str:
        return self.read(name, FileKind.SCRIPT).removeprefix("\ufeff")


def why_unreadable(error: OSError | UnicodeError) -> str:
    return "it is not UTF-8 text" if isinstance(error, UnicodeError) else (error.strerror or str(error)).lower()
