"""Copying, removing and recognising a file, a link or a whole folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Mapping

from dsdoctor._util.saving import copy_owner

LARGEST_COPIED = 1 << 20


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def duplicate(source: str, destination: str, is_inside: bool = False) -> None:
    """Adds what the destination lacks, with its owner and times.

    Installers replace files and never write into them, so where it can, a folder's files are only linked.
    """
    os.makedirs(os.path.dirname(destination), exist_ok=True)
    if is_folder(source):
        if not os.path.lexists(destination):
            os.mkdir(destination)
            copy_owner(source, destination)
        for name in os.listdir(source):
            duplicate(os.path.join(source, name), os.path.join(destination, name), is_inside=True)
        shutil.copystat(source, destination)
    elif not os.path.lexists(destination):
        may_link = not os.path.islink(source) and (is_inside or os.path.getsize(source) > LARGEST_COPIED)
        if not (may_link and _link(source, destination)):
            partial = f"{destination}.dsdoctor-partial"  # A kill must not leave half a file under the real name.
            delete(partial)
            shutil.copy2(source, partial, follow_symlinks=False)
            copy_owner(source, partial)
            os.rename(partial, destination)


def _link(source: str, destination: str) -> bool:
    try:
        os.link(source, destination)
    except OSError:
        return False
    return True


def delete(path: str) -> None:
    if is_folder(path):
        # bin goes first. After a kill, a venv without pyvenv.cfg would install into its base Python.
        if os.path.exists(os.path.join(path, "pyvenv.cfg")):
            delete(os.path.join(path, "bin"))
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def files_in(path: str) -> Iterator[str]:
    """Yields the files and links under `path`, or `path` itself if it is a file or a link."""
    if is_folder(path):
        for name in sorted(os.listdir(path)):
            yield from files_in(os.path.join(path, name))
    elif os.path.lexists(path):
        yield path


def delete_empty_folders(path: str) -> None:
    if not is_folder(path):
        return
    for folder, _, _ in os.walk(path, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def hand_over(path: str, owner: os.stat_result) -> None:
    """Gives root's files under `path` to `owner`. A file with another hard link, as in root's cache, stays root's."""

    def give(name: str, folder: int | None) -> None:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if status.st_uid == 0 and (stat.S_ISDIR(status.st_mode) or status.st_nlink == 1):
            os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)

    if is_folder(path):
        for _, folders, files, descriptor in os.fwalk(path):
            for name in (*folders, *files):
                give(name, descriptor)
    if os.path.lexists(path):
        give(path, None)


def state(path: str) -> tuple[object, ...] | None:
    """Returns the size and time of a file, or the target of a link."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return (os.readlink(path),) if stat.S_ISLNK(status.st_mode) else (status.st_size, status.st_mtime_ns)


def fingerprint(path: str, stand_ins: Mapping[str, str] | None = None) -> str:
    """The result is empty if the path does not exist. Bytecode, which any import writes, does not count.

    `stand_ins` gives, for some paths, the copy to look at instead, or "" to treat them as absent.
    """
    stand_ins, real = stand_ins or {}, path
    for place in sorted(stand_ins, key=len):
        if path == place or path.startswith(place + os.sep):
            real = stand_ins[place] and stand_ins[place] + path[len(place) :]
    if not os.path.lexists(real):
        return ""
    inside: dict[str, set[str]] = {}
    for place in stand_ins:
        inside.setdefault(os.path.dirname(place), set()).add(os.path.basename(place))

    def states(real: str, name: str) -> Iterator[tuple[object, ...]]:
        if is_folder(real):
            for entry in sorted({*os.listdir(real), *inside.get(path + name, ())} - {"__pycache__"}):
                yield from states(stand_ins.get(f"{path}{name}/{entry}", f"{real}/{entry}"), f"{name}/{entry}")
        elif found := state(real):
            yield (name, *found)

    return hashlib.sha256(repr(list(states(real, ""))).encode(errors="backslashreplace")).hexdigest()
