"""The files of a job, each within a stated size."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor.errors import UsageError
from dsdoctor.job import Location
from dsdoctor.phrases import size

LIMITS = {"config": 256 << 10, "YAML file": 256 << 10, "script": 1 << 20, "hostfile": 1 << 20, "Python file": 2 << 20}
LIMITS["launch.json"] = 1 << 20


class TooLarge(UsageError):
    pass


@dataclass(frozen=True)
class Files:
    """The file system as the job finds it."""

    start: str  # Where dsdoctor runs.
    cwd: str  # Where the job does.
    written: Mapping[str, str] = field(default_factory=dict)  # By the launch script, before the job starts.

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, name))

    def location(self, name: str, line: int = 0) -> Location:
        return Location(self.path(name).removeprefix(os.path.join(self.start, "")), line)

    def exists(self, name: str) -> bool:
        return self.path(name) in self.written or os.path.exists(self.path(name))

    def read(self, name: str, kind: str) -> str:
        """With its BOM and line ends, which some readers refuse. Raises OSError or UnicodeError."""
        path = self.path(name)
        if "\0" in path:
            raise FileNotFoundError(errno.ENOENT, "no such file")
        if path in self.written:
            return self.written[path]
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as stream:
            os.set_blocking(stream.fileno(), True)  # A pipe with no writer has not held us up, and reads as empty.
            content = stream.read(LIMITS[kind] + 1)
        if len(content) > LIMITS[kind]:
            raise TooLarge(f"{path} is over {size(LIMITS[kind])}, the limit for a {kind}")
        # A shell passes any bytes on, and those of launch.json are written back.
        return content.decode("utf-8", "surrogateescape" if kind in ("script", "launch.json") else "strict")


def why_unreadable(error: OSError | UnicodeError) -> str:
    return "it is not UTF-8 text" if isinstance(error, UnicodeError) else (error.strerror or str(error)).lower()
