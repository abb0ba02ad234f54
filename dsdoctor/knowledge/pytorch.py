"""torch's releases: what each runs on, what goes with it, and where each build is published."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsdoctor._util.versions import between, major_minor, numbers

INDEX = "https://download.pytorch.org/whl/"
FAMILY = ("torch", "torchvision", "torchaudio")
ARM_HAS_CUDA_ON_PYPI_FROM = "2.11"


class Release(NamedTuple):
    latest: str
    on_pypi: str  # The CUDA version of the x86-64 build that has no label.
    oldest_python: str
    newest_python: str
    glibc: str = "2.17"


RELEASES = {
    major_minor(release.latest): release
    for release in (
        Release("1.13.1", "11.7", "3.8", "3.10"),
        Release("2.0.1", "11.7", "3.8", "3.11"),
        Release("2.1.2", "12.1", "3.8", "3.11"),
        Release("2.2.2", "12.1", "3.8", "3.12"),
        Release("2.3.1", "12.1", "3.8", "3.12"),
        Release("2.4.1", "12.1", "3.8", "3.12"),
        Release("2.5.1", "12.4", "3.9", "3.13"),
        Release("2.6.0", "12.4", "3.9", "3.13"),
        Release("2.7.1", "12.6", "3.9", "3.13", "2.28"),
        Release("2.8.0", "12.8", "3.9", "3.13", "2.28"),
        Release("2.9.1", "12.8", "3.10", "3.14", "2.28"),
        Release("2.10.0", "12.8", "3.10", "3.14", "2.28"),
        Release("2.11.0", "13.0", "3.10", "3.14", "2.28"),
        Release("2.12.1", "13.0", "3.10", "3.14", "2.28"),
        Release("2.13.0", "13.0", "3.10", "3.15", "2.28"),
        Release("2.14.1", "13.0", "3.10", "3.15", "2.28"),
    )
}


def pythons_for(torch: str) -> list[str]:
    """A release that we do not know is taken to run on what the newest does."""
    release = RELEASES.get(major_minor(torch)) or list(RELEASES.values())[-1]
    return [f"3.{minor}" for minor in range(numbers(release.oldest_python)[1], numbers(release.newest_python)[1] + 1)]


def releases_for(python: str) -> list[str]:
    """Oldest first. All of them, if that Python is not known or is newer than any of them."""
    return [each for each in RELEASES if major_minor(python) in pythons_for(each)] or list(RELEASES)


def label(cuda: str) -> str:
    return "cu" + major_minor(cuda).replace(".", "") if cuda else "cpu"


def exact(version: str) -> str:
    """2.6 is that release's last patch."""
    known = RELEASES.get(major_minor(version))
    return known.latest if known and len(numbers(version)) < 3 else ".".join(map(str, (*numbers(version), 0)[:3]))


def companion(package: str, torch: str) -> str:
    """The release of torchvision or torchaudio that was built for this torch."""
    major, minor, patch = numbers(exact(torch))
    patch += (major, minor) == (2, 0)
    if major == 1:
        return f"0.{minor + (package == 'torchvision')}.{patch}"
    if package == "torchvision":
        return f"0.{minor + 15}.{patch}"
    return "2.11.0" if between(torch, "2.11") else f"2.{minor}.{patch}"  # From there it works with later torches.


def sources(requirements: Sequence[str], build: str, installed: str, processor: str) -> Iterator[tuple[list[str], str]]:
    """The same requirements with torch's family pinned to that build, and any index to add. The user's come first."""
    named = {
        found[1]: found[2]
        for each in requirements
        if (found := re.fullmatch(r"(torch(?:vision|audio)?)(?:==+([\d.]+\d).*)?", each))
    }
    others = [each for each in requirements if re.split(r"\W", each)[0] not in named]
    torch = exact(named.get("torch") or ("" if "torch" in named else installed) or list(RELEASES)[-1])
    versions = {name: torch if name == "torch" else companion(name, torch) for name in named}

    def pinned(suffix: str) -> list[str]:
        return [*(f"{name}==={version}{suffix}" for name, version in versions.items()), *others]

    release = RELEASES.get(major_minor(torch))
    has_cuda = processor != "aarch64" or between(torch, ARM_HAS_CUDA_ON_PYPI_FROM)
    if has_cuda and label((release or list(RELEASES.values())[-1]).on_pypi) == build:
        yield pinned(""), ""
    yield pinned(f"+{build}"), ""
    yield pinned(f"+{build}"), INDEX + build
    if build == "cpu":  # PyPI's runs on the CPU too.
        yield pinned(""), ""
