"""Writes files atomically, and keeps them usable by the owner of their folder."""

import contextlib
import os
import shutil
from collections.abc import Iterator


def replace_text(path: str, text: str) -> None:
    """A new file is private, and an old one keeps its mode and its owner."""
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        if os.path.exists(path):
            copy_owner(path, partial)
            shutil.copymode(path, partial)
        else:
            give_to_the_folders_owner(partial)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def make_folders(path: str) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
            give_to_the_folders_owner(path)


@contextlib.contextmanager
def one_writer_in(folder: str) -> Iterator[None]:
    """The folder itself is locked, so that no file of ours is left in it."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(ImportError, OSError):  # Windows, and some cluster file systems, have no such lock.
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def copy_owner(source: str, destination: str) -> None:
    """Only root can change a file's owner. Other users can change only its group."""
    if hasattr(os, "lchown"):
        status = os.lstat(source)
        with contextlib.suppress(OSError):
            os.lchown(destination, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def is_root_in_anothers(folder: str) -> bool:
    """Whether we run as root, and the folder belongs to another user."""
    return hasattr(os, "geteuid") and os.geteuid() == 0 and os.stat(folder).st_uid != 0


def give_to_the_folders_owner(path: str) -> None:
    """What root makes in a user's project must stay usable by that user."""
    folder = os.path.realpath(os.path.dirname(path))
    if is_root_in_anothers(folder):
        copy_owner(folder, path)
