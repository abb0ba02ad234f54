"""A private file for the output of installers and compilers, which is too long for the screen."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

from dsdoctor._util import locations
from dsdoctor._util.redact import Redactor

MOST_LOGS = 20


class LogFile:
    """A log that cannot be written never stops the work. If no file could be created, `path` is empty."""

    def __init__(self, prefix: str, redactor: Redactor) -> None:
        self._redactor = redactor
        self._descriptor, self.path = _create(prefix)

    def write(self, text: str) -> None:
        """The text is not buffered, so the log is complete even after a kill."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, f"{self._redactor.text(text)}\n".encode(errors="backslashreplace"))

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _create(prefix: str) -> tuple[int | None, str]:
    folder = Path(locations.cache_dir(), "logs")
    with contextlib.suppress(OSError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        _delete_old_logs(folder)
        return tempfile.mkstemp(".log", prefix, folder)
    with contextlib.suppress(OSError):  # The cache may be read-only.
        return tempfile.mkstemp(".log", prefix)
    return None, ""


def _delete_old_logs(folder: Path) -> None:
    newest_first = sorted(folder.glob("*.log"), key=os.path.getmtime, reverse=True)
    for path in newest_first[MOST_LOGS - 1 :]:
        path.unlink(missing_ok=True)
