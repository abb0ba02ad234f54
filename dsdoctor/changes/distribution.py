"""An installed DeepSpeed: its package, its metadata, and the list of its files by which pip uninstalls it."""

import base64
import csv
import hashlib
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dsdoctor.changes.version_record import FILE_NAME
from dsdoctor.facts.building import InstallObstacle


class OpInstallError(Exception):
    """`kind` and `detail` become those of the `OpInstallResult` fact."""

    def __init__(self, kind: InstallObstacle, detail: object) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail = kind, str(detail)


@dataclass(frozen=True)
class Distribution:
    package: Path
    metadata: Path

    @classmethod
    def find(cls, package: Path, search_path: Iterable[str]) -> "Distribution":
        folders = (package.parent, *map(Path, search_path))
        patterns = ("deepspeed-*.dist-info", "deepspeed-*.egg-info", "deepspeed.egg-info")
        metadata = next(
            (found for folder in folders for pattern in patterns for found in sorted(folder.glob(pattern))), None
        )
        if metadata is None or not (package / FILE_NAME).exists():
            raise OpInstallError(
                InstallObstacle.FAILED, f"{package} was not installed by pip, so it has no record of its ops"
            )
        return cls(package, metadata)

    @property
    def version_record(self) -> Path:
        return self.package / FILE_NAME

    @property
    def listing(self) -> Path:
        return self.metadata / ("RECORD" if self.metadata.suffix == ".dist-info" else "installed-files.txt")

    def refuse_unless_changeable(self) -> None:
        if self.metadata.parent != self.package.parent or not self.listing.exists() or self.package.is_symlink():
            raise OpInstallError(InstallObstacle.EDITABLE, self.package)
        for folder in (self.package, self.package / "ops", self.metadata):
            if not os.access(folder, os.W_OK):
                raise OpInstallError(InstallObstacle.READ_ONLY, folder)

    def listed_files(self) -> set[Path]:
        return {self._path(row[0]) for row in self._rows()}

    def listing_with(self, files: Mapping[Path, bytes | None], without: Iterable[Path]) -> bytes:
        """Returns the list with these files in it. A file whose content is None gets no hash."""
        replaced = {*files, *without}
        rows = [row for row in self._rows() if self._path(row[0]) not in replaced]
        rows += [record_row(os.path.relpath(path, self._base), content) for path, content in files.items()]
        if self.listing.name != "RECORD":
            return os.fsencode("".join(row[0] + "\n" for row in rows))
        return encode_record(rows)

    @property
    def _base(self) -> Path:
        return self.metadata.parent if self.listing.name == "RECORD" else self.metadata

    def _path(self, entry: str) -> Path:
        return Path(os.path.normpath(self._base / entry))

    def _rows(self) -> list[list[str]]:
        lines = os.fsdecode(self.listing.read_bytes()).splitlines() if self.listing.exists() else []
        if self.listing.name != "RECORD":
            return [[line] for line in lines if line]
        return [row for row in csv.reader(lines) if row]


def record_row(name: str, content: bytes | None) -> list[str]:
    if content is None:
        return [name, "", ""]
    return [name, f"sha256={record_digest(content)}", str(len(content))]


def record_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def encode_record(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return os.fsencode(text.getvalue())
