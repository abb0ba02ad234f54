"""Chooses a release of torch and its CUDA build. Both `fix` and `install` ask here, so that they agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dsdoctor._util.versions import between, major, major_minor, numbers
from dsdoctor.knowledge import cuda, deepspeed
from dsdoctor.knowledge.pytorch import RELEASES, Release


@dataclass(frozen=True)
class TorchNeeds:
    """What torch must work with. An empty value sets no limit."""

    python: str = ""
    glibc: str = ""
    deepspeed: str = ""
    uses_gpus: bool = False
    driver_cuda: str = ""
    gpus: Sequence[int] = ()  # Compute capabilities, times ten.
    cuda_major: int = 0  # The major version of a toolkit that the build must match.
    preferred_cuda: str = ""  # This build is taken if it fits.
    prefers_drivers_cuda: bool = False  # Then a build that is newer than the driver is the last resort.


class Mismatch(Enum):
    """What a release does not work with."""

    PYTHON = auto()
    GLIBC = auto()
    HARDWARE = auto()
    DEEPSPEED = auto()


class TorchBuild(NamedTuple):
    release: Release
    cuda: str  # It is empty for the CPU.


def choose_torch(needs: TorchNeeds, near: str = "") -> TorchBuild | None:
    """The release that fits and is nearest to the version `near`. Without `near`, it is the newest that fits."""
    # A release that is known only from the package index comes last, because less of it can be checked.
    releases = sorted(
        RELEASES.values(), key=lambda release: (release.is_fully_known, numbers(release.name)), reverse=True
    )
    if near:
        names = list(RELEASES)
        start = sum(numbers(name) < numbers(near)[:2] for name in names)
        releases.sort(key=lambda release: abs(names.index(release.name) - start))
    builds = (build for release in releases if (build := fitting_build(release, needs)))
    if needs.preferred_cuda and not near:
        return min(builds, key=lambda build: build.cuda != major_minor(needs.preferred_cuda), default=None)
    return next(builds, None)


def fitting_build(release: Release, needs: TorchNeeds) -> TorchBuild | None:
    if find_mismatch(release, needs):
        return None
    return TorchBuild(release, _best_cuda(release, needs) if needs.uses_gpus else "")


def find_mismatch(release: Release, needs: TorchNeeds) -> Mismatch | None:
    if needs.python and major_minor(needs.python) not in release.pythons:
        return Mismatch.PYTHON
    if needs.glibc and not between(needs.glibc, release.glibc):
        return Mismatch.GLIBC
    if needs.uses_gpus and not _usable_cudas(release, needs):
        return Mismatch.HARDWARE
    if needs.deepspeed and not deepspeed.works_with(needs.deepspeed, release.latest, needs.python):
        return Mismatch.DEEPSPEED
    return None


def _usable_cudas(release: Release, needs: TorchNeeds) -> list[str]:
    """Oldest first."""
    running = [
        build for build in release.known_builds if cuda.suits(release.name, build, needs.driver_cuda, needs.gpus)
    ]
    # Ops are compiled for the exact GPU, so a build whose toolkit cannot do that counts only if there is no other.
    compiling = [build for build in running if cuda.compiles_for(build, needs.gpus)]
    return [build for build in compiling or running if needs.cuda_major in (0, major(build))]


def _best_cuda(release: Release, needs: TorchNeeds) -> str:
    builds = _usable_cudas(release, needs)
    if major_minor(needs.preferred_cuda) in builds:
        return major_minor(needs.preferred_cuda)
    # PyPI's build is on every mirror, and a driver runs any build of its own major version.
    if release.on_pypi in builds and not needs.prefers_drivers_cuda:
        return release.on_pypi
    supported = [build for build in builds if not needs.driver_cuda or numbers(build) <= numbers(needs.driver_cuda)]
    return supported[-1] if supported else builds[0]
