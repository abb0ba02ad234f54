"""Writing a file whole or not at all."""

import contextlib
import os
import shutil


def replace_text(path: str, text: str) -> None:
    """A new file is private, and an old one keeps its mode."""
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        if os.path.exists(path):
            shutil.copymode(path, partial)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
