"""Update dsdoctor/knowledge/torch_releases.json from a package index. Run it when torch has a new release.

It reads a few small files from inside each wheel, with range requests, and never downloads a whole torch.
The index does not show `builds` or `oldest_gcc`, so the script keeps them, and leaves them out of a new row.
"""

from __future__ import annotations

import argparse
import io
import json
import re
import sys
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from email import message_from_string
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin
from urllib.request import Request, urlopen

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from dsdoctor._util.versions import between, major_minor, numbers

TABLE = Path(__file__).parents[1] / "dsdoctor/knowledge/torch_releases.json"
KEPT_BY_HAND = ("builds", "oldest_gcc")
TIMEOUT = 60
OLDEST_PYTHON = "3.8"
OLDEST = {"torch": "1.13", "torchvision": "0.14", "torchaudio": "0.13", "deepspeed": "0.7"}
NEWEST_PYTHON = {"1.13": "3.10"}  # Its wheel for Python 3.11 has no torchvision to go with it.
GLIBC_OF_OLD_TAGS = "2.17"  # That is manylinux2014. torch's manylinux1 wheels need it too.


class File(NamedTuple):
    name: str
    url: str
    size: int
    uploaded: str


class RemoteFile(io.RawIOBase):
    """A file on the index, of which only the parts that are read get downloaded."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.file.size}[whence]
        return self.position

    def readinto(self, buffer) -> int:
        end = min(self.position + len(buffer), self.file.size)
        if end <= self.position:
            return 0
        request = Request(self.file.url, headers={"Range": f"bytes={self.position}-{end - 1}"})
        with urlopen(request, timeout=TIMEOUT) as response:
            if response.status != 206:
                sys.exit(f"The index does not support range requests for {self.file.name}.")
            count = response.readinto(buffer)
        self.position += count
        return count


def read_from_wheel(wheel: File, ending: str) -> str:
    with zipfile.ZipFile(io.BufferedReader(RemoteFile(wheel), 1 << 16)) as archive:
        name = min((name for name in archive.namelist() if name.endswith(ending)), key=len)
        return archive.read(name).decode()


def files_by_version(index: str, package: str) -> dict[str, list[File]]:
    """The final releases that are not yanked, oldest first."""
    url = f"{index.rstrip('/')}/{package}/"
    with urlopen(Request(url, headers={"Accept": "application/vnd.pypi.simple.v1+json"}), timeout=TIMEOUT) as response:
        listed = json.load(response)["files"]
    found = defaultdict(list)
    for entry in listed:
        match = re.match(rf"{package}-(\d+\.\d+\.\d+)(-|\.tar)", entry["filename"])
        if match and between(match[1], OLDEST[package]) and not entry.get("yanked"):
            file = File(entry["filename"], urljoin(url, entry["url"]), entry["size"], entry["upload-time"])
            found[match[1]].append(file)
    return {version: found[version] for version in sorted(found, key=numbers)}


def linux_wheels(files: list[File], processor: str) -> list[File]:
    return [file for file in files if re.search(rf"manylinux\w*_{processor}\.whl$", file.name)]


def cuda_of(wheels: list[File]) -> str:
    """Empty for a CPU build, or if there is no wheel."""
    if not wheels:
        return ""
    match = re.search(r"^cuda\b.*= '([\d.]+)'", read_from_wheel(wheels[0], "torch/version.py"), re.MULTILINE)
    return match[1] if match else ""


def glibc_of(wheel: File) -> str:
    if match := re.search(r"manylinux_(\d+)_(\d+)", wheel.name):
        return f"{match[1]}.{match[2]}"
    return GLIBC_OF_OLD_TAGS


def torch_required_by(files: list[File]) -> SpecifierSet:
    metadata = message_from_string(read_from_wheel(linux_wheels(files, "x86_64")[0], ".dist-info/METADATA"))
    requirements = map(Requirement, metadata.get_all("Requires-Dist", []))
    return next((needed.specifier for needed in requirements if needed.name == "torch"), SpecifierSet())


def pythons_of(files: list[File]) -> list[str]:
    """Oldest first. Empty if the wheels are not tied to a version of Python."""
    minors = {match[1] for wheel in linux_wheels(files, "x86_64") if (match := re.search(r"-cp3(\d+)-", wheel.name))}
    return sorted((f"3.{minor}" for minor in minors if between(f"3.{minor}", OLDEST_PYTHON)), key=numbers)


class Companion(NamedTuple):
    """A release of torchvision or torchaudio."""

    version: str
    torch: SpecifierSet
    pythons: list[str]


def companion_for(torch: str, pythons: list[str], companions: list[Companion]) -> str:
    """The oldest release that accepts this torch, preferring one that has a wheel for each of its Pythons."""
    pinned = [companion for companion in companions if str(companion.torch) == f"=={torch}"]
    accepting = pinned or [companion for companion in companions if torch in companion.torch]
    if not accepting:
        sys.exit(f"The index has no torchvision or torchaudio for torch {torch} yet. Try again later.")
    complete = [companion for companion in accepting if not companion.pythons or set(pythons) <= set(companion.pythons)]
    return (complete or accepting)[0].version


def first_upload(files: list[File]) -> str:
    return min(file.uploaded for file in files)


def row_for(
    patches: dict[str, list[File]], companions: dict[str, list[Companion]], deepspeed: dict[str, list[File]]
) -> dict[str, Any]:
    """What the index shows of one release, such as 2.6, given the files of each of its patches."""
    first, latest = min(patches, key=numbers), max(patches, key=numbers)
    wheels, pythons = linux_wheels(patches[latest], "x86_64"), pythons_of(patches[latest])
    earlier = [version for version, files in deepspeed.items() if first_upload(files) < first_upload(patches[first])]
    return {
        "latest": latest,
        "oldest_python": pythons[0],
        "newest_python": NEWEST_PYTHON.get(major_minor(latest), pythons[-1]),
        "glibc": glibc_of(wheels[0]),
        "on_pypi": cuda_of(wheels),
        "on_pypi_for_arm": cuda_of(linux_wheels(patches[latest], "aarch64")),
        "deepspeed_of_its_day": earlier[-1],
        "companions": {
            patch: {name: companion_for(patch, pythons, releases) for name, releases in companions.items()}
            for patch in patches
        },
    }


def read_rows(index: str) -> list[dict[str, Any]]:
    releases: dict[str, dict[str, list[File]]] = defaultdict(dict)
    for version, files in files_by_version(index, "torch").items():
        releases[major_minor(version)][version] = files
    deepspeed = files_by_version(index, "deepspeed")
    with ThreadPoolExecutor(4) as pool:
        companions = {}
        for name in ("torchvision", "torchaudio"):
            found = files_by_version(index, name)
            required = pool.map(torch_required_by, found.values())
            companions[name] = list(map(Companion, found, required, map(pythons_of, found.values())))
        return list(pool.map(lambda patches: row_for(patches, companions, deepspeed), releases.values()))


def as_text(rows: list[dict[str, Any]]) -> str:
    """JSON with one line for each field, so that a diff shows what changed."""
    blocks = (",\n".join(f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in row.items()) for row in rows)
    return "[\n" + ",\n".join(f"  {{\n{block}\n  }}" for block in blocks) + "\n]\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", default="https://pypi.org/simple", help="an index with the JSON simple API")
    options = parser.parse_args()
    old_rows = {major_minor(row["latest"]): row for row in json.loads(TABLE.read_text())}
    try:
        rows = read_rows(options.index)
    except OSError as error:
        sys.exit(f"The index could not be read: {error}")
    for row in rows:
        old_row = old_rows.pop(major_minor(row["latest"]), {})
        row.update({key: old_row[key] for key in KEPT_BY_HAND if key in old_row})
        if missing := [key for key in KEPT_BY_HAND if key not in row]:
            print(f"torch {row['latest']}: add {' and '.join(missing)} by hand, from PyTorch's release notes.")
    if old_rows:
        sys.exit(f"The index lacks torch {', '.join(old_rows)}, so the table was not changed.")
    TABLE.write_text(as_text(rows))


if __name__ == "__main__":
    main()
