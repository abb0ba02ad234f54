"""The packages in a target, and the files that are theirs, as pip, uv and conda record them."""

from __future__ import annotations

import csv
import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from dsdoctor.prebuilt.distribution import record_digest
from dsdoctor.probes import procfs
from dsdoctor.versions import major_minor


@dataclass(frozen=True)
class Environment:
    python: str
    version: str
    prefix: str
    site_packages: str
    path: tuple[str, ...] = ()

    def distributions(self) -> dict[str, metadata.Distribution]:
        found = metadata.distributions(path=[self.site_packages, *self.path])
        return {
            canonicalize_name(each.name): each
            for each in reversed(list(found))
            if each.metadata and each.metadata["Name"]
        }

    def versions(self) -> dict[str, str]:
        return {name: each.version for name, each in self.distributions().items()}

    def installer_of(self, name: str) -> str:
        found = self.distributions().get(name)
        return (found.read_text("INSTALLER") or "").strip() if found else ""

    def paths_at_stake(self, names: list[str]) -> list[str]:
        # Two packages may both bring a module such as pynvml.py.
        modules = glob.glob(os.path.join(glob.escape(self.site_packages), "*.p[yt]*"))
        return list(dict.fromkeys([*_owned(self.prefix, self.site_packages, names), *filter(os.path.isfile, modules)]))

    def survey(self, names: list[str]) -> dict[str, Any]:
        folders = (self.site_packages, os.path.join(self.prefix, "bin"))
        before = [os.path.join(folder, name) for folder in folders for name in procfs.listdir(folder)]
        return {"prefix": self.prefix, "site_packages": self.site_packages, "names": names, "before": before}

    def why_not_stock(self, name: str) -> str:
        """How the installed package differs from its release, so that replacing it would lose someone's work."""
        found = self.distributions().get(name)
        if found is None:
            return ""
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable") or found.read_text("RECORD") is None:
            return "an editable install"
        if origin or "+" in found.version:
            return "built from a checkout or a fork"
        return next((f"edited ({file})" for file in found.files or () if _is_edited(file)), "")

    def broken_by(self, changes: Mapping[str, str | None]) -> Iterator[str]:
        """Requirements of the other packages that these versions, or removals, would no longer meet."""
        markers = {"python_version": major_minor(self.version), "python_full_version": self.version, "extra": ""}
        for name, each in self.distributions().items():
            for line in (each.requires or ()) if name not in changes else ():
                try:
                    needed = Requirement(line)
                except InvalidRequirement:
                    continue
                other = canonicalize_name(needed.name)
                if other in changes and (not needed.marker or needed.marker.evaluate(markers)):
                    version = changes[other]
                    if version is None or not needed.specifier.contains(version, prereleases=True):
                        yield f"{name} {each.version} requires {needed.name}{needed.specifier}"


def _is_edited(file: metadata.PackagePath) -> bool:
    """Installers rewrite programs, which lie outside the package. An emptied file or a library is damage, not work."""
    if not file.hash or file.hash.mode != "sha256" or file.parts[0] == ".." or file.suffix == ".so":
        return False
    content = file.read_binary() if os.path.isfile(str(file.locate())) else b""
    return bool(content) and record_digest(content) != file.hash.value


def _records(site_packages: str) -> Iterator[tuple[str, str]]:
    for entry in procfs.listdir(site_packages):
        if entry.endswith((".dist-info", ".egg-info")):
            yield canonicalize_name(entry.rpartition(".")[0].partition("-")[0]), os.path.join(site_packages, entry)


def _files_of(record: str) -> list[str]:
    rows = csv.reader(procfs.read(os.path.join(record, "RECORD")).splitlines())
    return [record, *(os.path.normpath(os.path.join(os.path.dirname(record), row[0])) for row in rows if row)]


def _top(path: str, site_packages: str) -> str:
    """The entry of site-packages that holds it, so that files which a package made later go with it."""
    inside = path.removeprefix(site_packages + os.sep)
    return (
        path
        if inside == path or inside.startswith("__pycache__")
        else os.path.join(site_packages, inside.split(os.sep)[0])
    )


def _owned(prefix: str, site_packages: str, names: Iterable[str], whole: bool = True) -> Iterator[str]:
    wanted = set(names)
    files = [path for name, record in _records(site_packages) if name in wanted for path in _files_of(record)]
    for record in glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "*.json")):
        if canonicalize_name(os.path.basename(record).rsplit("-", 2)[0]) in wanted:
            files += [
                record,
                *(os.path.join(prefix, path) for path in json.loads(procfs.read(record) or "{}").get("files", ())),
            ]
    yield from dict.fromkeys(_top(path, site_packages) if whole else path for path in files)


def paths_made_since(survey: Mapping[str, Any]) -> Iterator[str]:
    """What installing those packages has made, even if it was cut short before it wrote its records."""
    prefix, site_packages, before = survey["prefix"], survey["site_packages"], set(survey["before"])
    for path in _owned(prefix, site_packages, survey["names"], whole=False):
        top = _top(path, site_packages)
        yield path if top in before else top
    others = [name for name, _ in _records(site_packages) if name not in survey["names"]]
    theirs = set(_owned(prefix, site_packages, others))
    for path in (os.path.join(site_packages, name) for name in procfs.listdir(site_packages)):
        if path not in before and path not in theirs:
            yield path
    for path in (os.path.join(prefix, "bin", name) for name in procfs.listdir(os.path.join(prefix, "bin"))):
        if path not in before and path not in theirs and os.path.join(prefix, "bin/python") in procfs.read(path)[:1000]:
            yield path
