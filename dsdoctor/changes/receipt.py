"""Changes to a package's files that can be undone, even after a kill at any point.

The receipt and the originals live inside the package, so they go wherever it goes, and pip uninstalls them with it.
Files are replaced and never written into, because other environments may hard-link them.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dsdoctor.changes.distribution import OpInstallError
from dsdoctor.facts.building import InstallObstacle

FOLDER_NAME = ".dsdoctor"
FORMAT = 1


class Receipt:
    def __init__(self, package: Path) -> None:
        self._package, self._folder = package, package / FOLDER_NAME
        self.path, self._staging = self._folder / "receipt.json", self._folder / "staging"
        # For each path relative to the package, "original" is the digest of its first content, or None if it is new.
        # "ours" has the digest of each content that we wrote.
        self._files: dict[str, dict[str, Any]] = {}
        self._new_folders: list[str] = []
        if self.path.exists():
            try:
                stored = json.loads(self.path.read_bytes())
                self._files, self._new_folders = stored["files"], stored["new_folders"]
            except (ValueError, KeyError, TypeError):
                raise OpInstallError(InstallObstacle.CHANGED, self.path) from None

    @property
    def tracked(self) -> list[Path]:
        return [Path(os.path.normpath(self._package / name)) for name in self._files]

    @property
    def own_files(self) -> list[Path]:
        return [self.path, *(self._backup(path) for path in self.tracked if self.had_original(path))]

    def had_original(self, path: Path) -> bool:
        return self._entry(path)["original"] is not None

    def original_content(self, path: Path) -> bytes | None:
        """The result is None for a file that we added. Call `keep_originals` first."""
        if path not in self.tracked:
            return path.read_bytes() if path.exists() else None
        return self._backup(path).read_bytes() if self.had_original(path) else None

    def is_ours(self, path: Path) -> bool:
        return _digest_of(path) in self._entry(path)["ours"]

    def cannot_be_restored(self, path: Path) -> bool:
        """Whether someone else has changed the file or its backup."""
        original, present = self._entry(path)["original"], _digest_of(path)
        if present == original:
            return False
        return (present is not None and not self.is_ours(path)) or _digest_of(self._backup(path)) != original

    def track(self, paths: Iterable[Path]) -> None:
        """Makes a backup of each file that has none yet."""
        self._make_folder(self._folder)
        for path in paths:
            if self._name(path) not in self._files:
                self._files[self._name(path)] = {"original": _digest_of(path), "ours": []}
                self._new_folders += (self._name(folder) for folder in path.parents if not folder.exists())
        self.keep_originals()

    def keep_originals(self) -> None:
        """Checks the backup of every tracked file, because an interrupted removal has moved some of them back."""
        for path in filter(self.had_original, self.tracked):
            if _digest_of(path) == self._entry(path)["original"] != _digest_of(self._backup(path)):
                self._backup(path).unlink(missing_ok=True)
                shutil.copy2(path, self._backup(path), follow_symlinks=False)

    def replace(self, steps: Sequence[tuple[Path, bytes]]) -> None:
        """Writes tracked files in this order. All are staged first, so a full disk changes none of them."""
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir()
        try:
            staged = [self._stage(str(number), content) for number, (_, content) in enumerate(steps)]
            for path, content in steps:
                entry = self._entry(path)
                entry["ours"] = sorted({*entry["ours"], hashlib.sha256(content).hexdigest()})
            stored = {"format": FORMAT, "files": self._files, "new_folders": sorted(set(self._new_folders))}
            self._stage("receipt", json.dumps(stored, indent=1).encode()).replace(self.path)
            for source, (path, _) in zip(staged, steps, strict=True):
                self._make_folder(path.parent)
                source.replace(path)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def restore(self, path: Path) -> None:
        if not self.had_original(path):
            path.unlink(missing_ok=True)
        elif os.path.lexists(self._backup(path)) and path.parent.exists():
            self._backup(path).replace(path)

    def remove_empty_folders(self) -> None:
        """Only the folders that we created are removed."""
        for name in sorted(self._new_folders, reverse=True):
            with contextlib.suppress(OSError):
                (self._package / name).rmdir()

    def discard(self) -> None:
        self.remove_empty_folders()
        self.path.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._package)

    def _entry(self, path: Path) -> dict[str, Any]:
        return self._files[self._name(path)]

    def _backup(self, path: Path) -> Path:
        return self._folder / f"{self._name(path).replace('../', '').replace('/', '-')}.original"

    def _make_folder(self, folder: Path) -> None:
        if not folder.exists():
            self._make_folder(folder.parent)
            folder.mkdir()
            shutil.copymode(self._package, folder)

    def _stage(self, name: str, content: bytes) -> Path:
        path = self._staging / name
        with path.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        # Whoever can read the package must be able to read this, whatever our umask.
        shutil.copymode(self._package / "__init__.py", path)
        return path


def _digest_of(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
