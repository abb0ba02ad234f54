"""The logs that files, folders and standard input stand for, as blocks of bytes."""

from __future__ import annotations

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from dsdoctor.errors import UsageError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK = 16 << 10
STDIN = "-"
# An output folder also holds weights, data and source code, which quotes error messages.
_LOG_NAME = re.compile(
    r"(?i)(\.(log|out|err|txt|std(out|err)|[oe]\d+)|^(std(out|err)|(worker)?log|output)[\w-]*|rank[._-]?\d+|^\d+)"
    r"([.-][\d-]+)*(\.gz)?$"
)
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


def files_in(paths: Iterable[str]) -> list[str]:
    files = [file for path in paths for file in (_logs_under(path) if os.path.isdir(path) else [path])]
    return list({file if file == STDIN else os.path.realpath(file): file for file in files}.values())


def _logs_under(folder: str) -> list[str]:
    def reject(error: OSError) -> None:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}")

    found: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=reject):
        folders[:] = (name for name in folders if not name.startswith(".") and name != "site-packages")
        found += filter(os.path.isfile, (os.path.join(parent, name) for name in names if _LOG_NAME.search(name)))
    if not found:
        raise UsageError(
            f"{folder} has no file with the name of a log (*.log, *.out, *.err, *.txt). Give the names of the files"
        )
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), path))


def blocks_of(path: str, on_damage: Callable[[], object]) -> Iterator[bytes]:
    try:
        with open(sys.stdin.fileno() if path == STDIN else path, "rb", 16 * BLOCK, closefd=path != STDIN) as file:
            assert isinstance(file, io.BufferedReader)
            is_gzip = file.peek(2).startswith(b"\x1f\x8b")
            yield from blocks_in(io.BufferedReader(_Salvaged(file, on_damage), BLOCK) if is_gzip else file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None


class _Salvaged(io.RawIOBase):
    """A gzip file up to where it is cut short or damaged, as when the job was killed while writing it."""

    def __init__(self, file: io.BufferedReader, on_damage: Callable[[], object]) -> None:
        self._gzip, self._on_damage, self._is_damaged = gzip.GzipFile(fileobj=file), on_damage, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        try:
            # `readinto` would drop what it had already unpacked when it met the damage.
            return 0 if self._is_damaged else self._gzip.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._is_damaged = True
            self._on_damage()
            return 0


def looks_binary(data: bytes) -> bool:
    start = data[:4096]
    return len(_CONTROL.findall(start)) > len(start) / 25


def blocks_in(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Each block ends at the end of a line, unless the line is longer than a block."""
    while block := stream.read(BLOCK) + stream.readline(BLOCK):
        # A network file system pads a log with NULs, and PowerShell writes one after each letter.
        yield block.replace(b"\0", b"")
