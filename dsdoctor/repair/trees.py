"""Copying, removing and recognising a file, a link or a whole folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator

LARGEST_COPIED = 1 << 20


def duplicate(source: str, destination: str) -> None:
    """Installers replace files and never write into them, so where it can, a folder's files are only linked."""
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(source, destination, symlinks=True, copy_function=_link)
    elif os.path.islink(source) or os.path.getsize(source) <= LARGEST_COPIED:
        shutil.copy2(source, destination, follow_symlinks=False)
    else:
        _link(source, destination)


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def delete(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def fingerprint(path: str) -> str:
    """Empty if nothing is there. Bytecode, which any import writes, does not count."""
    if not os.path.lexists(path):
        return ""
    return hashlib.sha256(repr(list(_states(path, ""))).encode(errors="backslashreplace")).hexdigest()


def _states(path: str, name: str) -> Iterator[tuple[object, ...]]:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        for entry in sorted(set(os.listdir(path)) - {"__pycache__"}):
            yield from _states(os.path.join(path, entry), f"{name}/{entry}")
    else:
        yield (name, os.readlink(path)) if stat.S_ISLNK(status.st_mode) else (name, status.st_size, status.st_mtime_ns)
