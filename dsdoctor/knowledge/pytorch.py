"""torch's releases: what each runs on, what goes with it, and where each build is published."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsdoctor._util.versions import between, major_minor, numbers

INDEX = "https://download.pytorch.org/whl/"
COMPANIONS = ("torchvision", "torchaudio")
FAMILY = ("torch", *COMPANIONS)


class Release(NamedTuple):
    """One row of torch_releases.json, which scripts/refresh_torch_releases.py fills from the package index."""

    latest: str  # Its last patch, such as 2.5.1.
    oldest_python: str
    newest_python: str
    glibc: str  # The oldest that its x86-64 wheels run on.
    on_pypi: str  # The CUDA version of PyPI's build for x86-64.
    on_pypi_for_arm: str  # The same for aarch64. It is empty where that build is for the CPU.
    deepspeed_of_its_day: str  # The newest DeepSpeed when this release came out.
    companions: Mapping[str, Mapping[str, str]]  # For each patch, the torchvision and torchaudio that go with it.
    # The index does not show these two, so they are added by hand, and a new row lacks them.
    builds: Sequence[str] = ()  # The CUDA versions on PyTorch's own index, oldest first.
    oldest_gcc: int | None = None

    @property
    def name(self) -> str:
        return major_minor(self.latest)

    @property
    def pythons(self) -> list[str]:
        oldest, newest = numbers(self.oldest_python)[1], numbers(self.newest_python)[1]
        return [f"3.{minor}" for minor in range(oldest, newest + 1)]

    @property
    def is_fully_known(self) -> bool:
        return bool(self.builds and self.oldest_gcc)

    @property
    def known_builds(self) -> Sequence[str]:
        return self.builds or (self.on_pypi,)


def _read_releases() -> dict[str, Release]:
    with open(os.path.join(os.path.dirname(__file__), "torch_releases.json"), encoding="utf-8") as table:
        releases = [Release(**row) for row in json.load(table)]
    return {release.name: release for release in releases}


RELEASES = _read_releases()  # Oldest first.
NEWEST = list(RELEASES.values())[-1]
NEWEST_FULLY_KNOWN = [release for release in RELEASES.values() if release.is_fully_known][-1]


def release_of(torch: str) -> Release | None:
    return RELEASES.get(major_minor(torch))


def is_newer_than_known(torch: str) -> bool:
    return release_of(torch) is None and between(torch, NEWEST.name)


def label(cuda: str) -> str:
    """The name of a build, such as "cu126" for CUDA 12.6, or "cpu" for no CUDA."""
    return "cu" + major_minor(cuda).replace(".", "") if cuda else "cpu"


def exact(version: str) -> str:
    """A version in three parts. A release stands for its last patch, so 2.5 gives 2.5.1."""
    release = release_of(version)
    if release and len(numbers(version)) < 3:
        return release.latest
    return ".".join(map(str, (*numbers(version), 0)[:3]))


def known_companion(package: str, torch: str) -> str | None:
    """The version of torchvision or torchaudio that goes with this torch, if the table has it."""
    release = release_of(torch)
    return release.companions.get(exact(torch), {}).get(package) if release else None


def companion(package: str, torch: str) -> str:
    """Like `known_companion`, but for a torch that the table lacks it gives the closest version that it has."""
    if between(torch, "1", "1.13"):  # These are older than the table, and were numbered in step with torch.
        minor = numbers(exact(torch))[1]
        return f"0.{minor + 1}" if package == "torchvision" else f"0.{minor}"
    release = release_of(torch) or NEWEST
    return known_companion(package, torch) or known_companion(package, release.latest) or ""


class Source(NamedTuple):
    requirements: list[str]
    extra_index: str = ""  # An index to use in addition to the user's own.


def is_on_pypi(torch: str, build: str, processor: str) -> bool:
    """Whether PyPI's wheel, whose version has no label, is known to be that CUDA build."""
    release = release_of(torch)
    if release is None:
        return False
    cuda = release.on_pypi_for_arm if processor == "aarch64" else release.on_pypi
    return bool(cuda) and label(cuda) == build


def sources(requirements: Sequence[str], build: str, installed: str, processor: str) -> Iterator[Source]:
    """The ways to install `requirements` with that build of torch. Those that use the user's own index come first."""
    matches = (re.fullmatch(r"(torch(?:vision|audio)?)(?:==+([\d.]+\d).*)?", text) for text in requirements)
    family = {match[1]: match[2] for match in matches if match}
    others = [text for text in requirements if re.split(r"\W", text)[0] not in family]
    torch = exact(family.get("torch", installed) or NEWEST_FULLY_KNOWN.latest)

    def pin(package: str, suffix: str) -> str:
        version = torch if package == "torch" else known_companion(package, torch)
        # Without a version, the installer finds the companion that accepts this torch.
        return f"{package}==={version}{suffix}" if version else package

    def pinned(suffix: str) -> list[str]:
        return [*(pin(package, suffix) for package in family), *others]

    if is_on_pypi(torch, build, processor):
        yield Source(pinned(""))
    yield Source(pinned(f"+{build}"))
    yield Source(pinned(f"+{build}"), INDEX + build)
    if build == "cpu":  # PyPI's build runs on the CPU too.
        yield Source(pinned(""))
