"""The packages in a target, and the files that are theirs, as pip, uv and conda record them."""

from __future__ import annotations

import csv
import glob
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from dsdoctor._util.versions import major_minor
from dsdoctor.changes.distribution import record_digest
from dsdoctor.probes import procfs

Survey = Mapping[str, Any]  # As `Environment.survey` makes it. Format 1 of the journal has no versions.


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

    def paths_of(self, names: list[str]) -> list[str]:
        places = {"prefix": self.prefix, "site_packages": self.site_packages}
        return sorted(set(_own_folders({**places, "names": names}).values()))

    def half_written_records(self, names: Collection[str]) -> dict[str, str]:
        """The .dist-info folders that a killed installer left without a list of files. pip cannot replace those."""
        return {
            name: record
            for name, record in _records(self.site_packages)
            if name in names and record.endswith(".dist-info") and not {"RECORD", "INSTALLER"} & set(os.listdir(record))
        }

    def loose_modules(self) -> list[str]:
        """Two packages may both bring one, such as pynvml.py."""
        return list(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(self.site_packages), "*.p[yt]*"))))

    def survey(self, versions: Mapping[str, str | None]) -> Survey:
        """Before those versions are installed."""
        folders, old = (self.site_packages, os.path.join(self.prefix, "bin")), self.versions()
        return {
            "prefix": self.prefix,
            "site_packages": self.site_packages,
            "python": self.version,
            "time": time.time(),
            "names": list(versions),
            "versions": {name: [old.get(name), new] for name, new in versions.items()},
            "before": [os.path.join(folder, name) for folder in folders for name in procfs.listdir(folder)],
        }

    def why_not_stock(self, name: str) -> str:
        """How the installed package differs from its release, so that replacing it would lose someone's work."""
        found = self.distributions().get(name)
        if found is None or self.half_written_records([name]):
            return ""
        origin = json.loads(found.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable") or found.read_text("RECORD") is None:
            return "an editable install"
        if origin or "+" in found.version:
            return "built from a checkout or a fork"
        return next((f"edited ({file})" for file in found.files or () if _is_edited(file)), "")

    def broken_by(self, changes: Mapping[str, str | None]) -> Iterator[tuple[str, str]]:
        """Each other package, with a requirement that these versions, or removals, would no longer meet."""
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
                        yield name, f"{name} {each.version} requires {needed.name}{needed.specifier}"


def _is_edited(file: metadata.PackagePath) -> bool:
    """Installers rewrite programs, which lie outside the package. An emptied file or a library is damage, not work."""
    if not file.hash or file.hash.mode != "sha256" or file.parts[0] == ".." or file.suffix == ".so":
        return False
    content = file.read_binary() if os.path.isfile(str(file.locate())) else b""
    return bool(content) and record_digest(content) != file.hash.value


def _records(site_packages: str) -> Iterator[tuple[str, str]]:
    for entry in procfs.listdir(site_packages):
        if entry.endswith((".dist-info", ".egg-info")) and not entry.startswith("~"):
            yield canonicalize_name(entry.rpartition(".")[0].partition("-")[0]), os.path.join(site_packages, entry)


def _digests_of(record: str) -> dict[str, str]:
    """By path. Empty where the record gives none."""
    rows = csv.reader(procfs.read(os.path.join(record, "RECORD")).splitlines())
    folder = os.path.dirname(record)
    return {os.path.normpath(os.path.join(folder, row[0])): "".join(row[1:2]) for row in rows if row}


def has_digest(file: str, digest: str) -> bool:
    if not digest or not os.path.isfile(file):
        return False
    with open(file, "rb") as stream:
        return f"sha256={record_digest(stream.read())}" == digest


def _files(prefix: str, site_packages: str, is_wanted: Callable[[str], bool]) -> dict[str, str]:
    """Of the wanted packages, with their records, and each file's digest."""
    files: dict[str, str] = {}
    for name, record in _records(site_packages):
        if is_wanted(name):
            files.update({record: "", **_digests_of(record)})
    for record in glob.glob(os.path.join(glob.escape(prefix), "conda-meta", "*.json")):
        if is_wanted(canonicalize_name(os.path.basename(record).rsplit("-", 2)[0])):
            listed = json.loads(procfs.read(record) or "{}").get("files", ())
            files = dict.fromkeys([record, *(os.path.join(prefix, path) for path in listed)], "") | files
    return files


def recorded_files(survey: Survey) -> tuple[dict[str, str], dict[str, str]]:
    """Those of the surveyed packages, and those of all others."""
    places, names = (survey["prefix"], survey["site_packages"]), set(survey["names"])
    return _files(*places, names.__contains__), _files(*places, lambda name: name not in names)


def _own_folders(survey: Survey) -> dict[str, str]:
    """For each file, the highest folder in site-packages that no other package shares, or else the file itself.

    So files which a package made later go with it, and a namespace such as `nvidia` does not.
    """
    ours, others = recorded_files(survey)
    root, shared = survey["site_packages"], set[str]()
    for path in others:
        while (path := os.path.dirname(path)) not in shared and len(path) > len(root):
            shared.add(path)

    def highest(path: str) -> str:
        parent = os.path.dirname(path)
        is_own = parent.startswith(root + os.sep) and parent not in shared and os.path.basename(parent) != "__pycache__"
        return highest(parent) if is_own else path

    bytecode = {path for path in ours if os.path.basename(os.path.dirname(path)) == "__pycache__"}
    found = {path: highest(path) for path in ours.keys() - bytecode}
    inside = tuple(folder + os.sep for folder in set(found.values()))
    return found | {path: path for path in bytecode if not path.startswith(inside)}


def paths_recorded_since(survey: Survey) -> Iterator[str]:
    """What installing those packages has made, by their records."""
    before = set(survey["before"])
    for file, folder in _own_folders(survey).items():
        yield file if folder in before else folder


def stashes_since(survey: Survey) -> list[str]:
    """pip renames what it is about to replace, and `~orch` stays if it is killed."""
    return [path for path in _new_entries(survey, survey["site_packages"]) if os.path.basename(path).startswith("~")]


def paths_left_by(survey: Survey, was_watched: bool) -> Iterator[str]:
    """What an installer has made that was cut short, perhaps before it wrote its records.

    Unless it `was_watched`, anything new may be the user's, and only what bears a package's name is taken for its.
    """
    yield from paths_recorded_since(survey)
    yield from stashes_since(survey)
    site_packages, others = survey["site_packages"], recorded_files(survey)[1]
    theirs = {path[len(site_packages) :].split(os.sep)[1] for path in others if path.startswith(site_packages + os.sep)}
    for path in _new_entries(survey, site_packages):
        name = os.path.basename(path)
        if name not in theirs and (was_watched or canonicalize_name(name.partition("-")[0]) in survey["names"]):
            yield path
    programs = os.path.join(survey["prefix"], "bin")
    for path in _new_entries(survey, programs) if was_watched else ():
        if path not in others and os.path.join(programs, "python") in procfs.read(path)[:1000]:
            yield path


def _new_entries(survey: Survey, folder: str) -> list[str]:
    before = set(survey["before"])
    return [path for name in procfs.listdir(folder) if (path := os.path.join(folder, name)) not in before]


def _whole_versions(survey: Survey) -> dict[str, tuple[str, str]]:
    """The version and the record of each surveyed package that has all its files."""
    found = {}
    for name, record in _records(survey["site_packages"]):
        files = [path for path in _digests_of(record) if not path.endswith(".pyc")] if name in survey["names"] else []
        if files and all(map(os.path.lexists, files)):
            found[name] = metadata.PathDistribution(Path(record)).version, record
    return found


def is_complete(survey: Survey) -> bool:
    """Whether a change of versions has wholly arrived. A reinstall leaves no such sign."""
    if "versions" not in survey or any(old == new for old, new in survey["versions"].values()):
        return False
    whole, present = _whole_versions(survey), dict(_records(survey["site_packages"]))
    return all(
        whole.get(name, (None,))[0] == new if new else name not in present
        for name, (_, new) in survey["versions"].items()
    )


def replaced_since(survey: Survey) -> list[str]:
    """The records of surveyed packages of which someone has since installed another version, or a checkout."""
    return [
        record
        for name, (version, record) in _whole_versions(survey).items()
        if "versions" in survey
        if version not in survey["versions"][name] or _is_a_new_checkout(record, survey)
    ]


def _is_a_new_checkout(record: str, survey: Survey) -> bool:
    origin = os.path.join(record, "direct_url.json")
    return "dir_info" in procfs.read(origin) and os.path.getmtime(origin) > survey["time"]


def built_upon(survey: Survey, ours: Collection[str]) -> list[str]:
    """The records of packages that someone has installed since, and that the earlier versions would break."""
    if "versions" not in survey:
        return []
    environment = Environment("", survey["python"], survey["prefix"], survey["site_packages"])
    before, earlier = set(survey["before"]), {name: old for name, (old, _) in survey["versions"].items()}
    new = {
        name: record for name, record in _records(survey["site_packages"]) if record not in before and name not in ours
    }
    return [new[name] for name, _ in environment.broken_by(earlier) if name in new] if new else []
