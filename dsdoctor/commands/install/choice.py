"""Chooses torch, its build, DeepSpeed and the toolchain together, and says why. It touches nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between, major, major_minor, numbers
from dsdoctor.errors import UsageError
from dsdoctor.knowledge import cuda, deepspeed, pytorch


@dataclass(frozen=True)
class InstallRequest:
    torch: str | None = None
    deepspeed: str | None = None
    accelerator: str | None = None
    cuda: str | None = None

    def __post_init__(self) -> None:
        for name in ("torch", "deepspeed", "cuda"):
            value = getattr(self, name)
            if value is not None and not re.fullmatch(r"\d{1,4}\.\d{1,4}(\.\d{1,4})?", value, re.ASCII):
                example = {"torch": "2.6.0", "deepspeed": "0.16.9", "cuda": "12.4"}[name]
                raise UsageError(f"--{name} takes a version such as {example}, not {value!r}")
        if self.accelerator not in (None, "cpu", "cuda"):
            raise UsageError(f"--accelerator is cuda or cpu, not {self.accelerator!r}")


@dataclass(frozen=True)
class Host:
    """The machine and the environment that the stack is for."""

    python: str  # Its version. Empty if any may be chosen.
    glibc: str = ""
    uses_gpus: bool = False
    driver_cuda: str = ""
    gpus: Sequence[int] = ()  # Compute capabilities, times ten.
    installed: Mapping[str, str] = field(default_factory=dict)
    torch_build: str = ""  # Of the installed torch: a CUDA version, "cpu" or "rocm".


@dataclass(frozen=True)
class Choice:
    torch: str
    cuda: str  # Empty for the CPU.
    keeps_torch: bool
    deepspeed: str
    keeps_deepspeed: bool
    companions: list[str]  # torchvision and torchaudio, if they are there and torch changes.
    others: list[str]
    pythons: tuple[str, str]  # The oldest and newest that it runs on.
    reasons: list[str]

    @property
    def requirements(self) -> list[str]:
        torch = [] if self.keeps_torch else [f"torch=={self.torch}", *self.companions]
        return [*torch, *self.others, *([] if self.keeps_deepspeed else [f"deepspeed=={self.deepspeed}"])]

    def accelerator_variable(self, uses_gpus: bool) -> dict[str, str]:
        """Empty where this DeepSpeed must not be told, or has no CPU accelerator to name."""
        has_cpu = between(self.deepspeed, deepspeed.HAS_CPU_FALLBACK_FROM)
        return deepspeed.accelerator_env("cuda" if uses_gpus else "cpu" * has_cpu, self.deepspeed)


def choose(request: InstallRequest, host: Host) -> Choice:
    """Raises `UsageError` for what cannot work, naming the nearest that does."""
    torch, build, keeps_torch, why_torch = _choose_torch(request, host)
    release = pytorch.RELEASES.get(major_minor(torch))
    version, keeps_deepspeed, why_deepspeed = _choose_deepspeed(request, host, torch)
    pythons = [each for each in pytorch.pythons_for(torch) if not deepspeed.incompatibilities(version, "python", each)]
    reasons = [why_torch, why_deepspeed]
    companions = [name for name in pytorch.FAMILY[1:] if name in host.installed and not keeps_torch]
    reasons += (f"{name} {pytorch.companion(name, torch)}: the one built for this torch." for name in companions)
    others = [deepspeed.OLD_SETUPTOOLS if deepspeed.needs_old_setuptools(torch) else "setuptools", "wheel"]
    others += ["numpy<2" if deepspeed.needs_numpy_1(version, torch) else "numpy"]
    others += ["pydantic<2"] * deepspeed.needs_pydantic_1(version)
    if bounded := [each for each in others if "<" in each]:
        reasons.append(f"{listing(bounded)}: later ones break this torch or this DeepSpeed.")
    oldest, newest = cuda.oldest_gcc(torch), cuda.newest_gcc(build) if build else None
    compiler = f"gcc {oldest} to {newest}" if newest else f"gcc {oldest} or later"
    if build and release:
        reasons.append("triton: the one that this torch pins.")
    reasons.append(
        f"Toolchain: {compiler}{f' and nvcc {build}' * bool(build)}. What this machine lacks is fetched, without root."
    )
    return Choice(
        torch, build, keeps_torch, version, keeps_deepspeed, companions, others, (pythons[0], pythons[-1]), reasons
    )


def _build_for(release: str, request: InstallRequest, host: Host) -> str | None:
    """The CUDA version, empty for the CPU, or None if no build suits."""
    if not host.uses_gpus:
        return ""
    builds = cuda.suitable_builds(release, host.driver_cuda, host.gpus)
    on_pypi = pytorch.RELEASES[release].on_pypi
    if request.cuda and major_minor(request.cuda) in builds:
        return major_minor(request.cuda)
    # PyPI's is on every mirror, and a driver runs any build of its own major version.
    return on_pypi if on_pypi in builds else cuda.best_build(builds, host.driver_cuda) or None


def _obstacle(release: str, request: InstallRequest, host: Host) -> str:
    known = pytorch.RELEASES[release]
    if host.python and major_minor(host.python) not in pytorch.pythons_for(release):
        return f"runs on Python {known.oldest_python} to {known.newest_python}, not {major_minor(host.python)}"
    if host.glibc and not between(host.glibc, known.glibc):
        return f"needs glibc {known.glibc}, and this is {host.glibc}"
    if _build_for(release, request, host) is None:
        return f"has builds for CUDA {listing(cuda.TORCH_BUILDS[release])}, and none suits {_hardware(host)}"
    if request.deepspeed and _breaks(request.deepspeed, known.latest, host):
        return f"does not work with DeepSpeed {request.deepspeed}"
    return ""


def _hardware(host: Host) -> str:
    parts = [f"a driver for CUDA {host.driver_cuda}"] * bool(host.driver_cuda)
    return listing([*parts, *(f"sm_{gpu}" for gpu in host.gpus)], 8) or "NVIDIA GPUs"


def _breaks(version: str, torch: str, host: Host) -> bool:
    return any(
        deepspeed.incompatibilities(version, name, each) for name, each in (("torch", torch), ("python", host.python))
    )


def _choose_torch(request: InstallRequest, host: Host) -> tuple[str, str, bool, str]:
    installed = host.installed.get("torch", "")
    wanted = request.torch or ""
    workable = [release for release in reversed(pytorch.RELEASES) if not _obstacle(release, request, host)]
    if installed and numbers(installed)[: len(numbers(wanted))] == numbers(wanted):
        build = host.torch_build if numbers(host.torch_build) else ""
        suits = (
            not host.uses_gpus
            or host.torch_build == "rocm"
            or (build and cuda.suits(installed, build, host.driver_cuda, host.gpus))
        )
        if suits:
            return installed, build * host.uses_gpus, True, f"torch {installed}: it is installed, and stays."
        if not wanted:
            raise UsageError(
                f"the installed torch {installed} does not suit {_hardware(host)}, "
                "and dsdoctor replaces torch only when asked. "
                f"{_nearest(installed, workable)} For the CPU, add --accelerator cpu."
            )
    if host.torch_build == "rocm" and host.uses_gpus and not (host.driver_cuda or host.gpus):
        raise UsageError(f"dsdoctor does not install torch for ROCm: install {wanted} yourself, or leave out --torch")
    if not wanted and not workable:
        newest = list(pytorch.RELEASES)[-1]
        free = [each for each in reversed(pytorch.RELEASES) if not _obstacle(each, request, replace(host, python=""))]
        way_out = f" On another Python: {_nearest(newest, free)}" if free else ""
        raise UsageError(f"no torch fits: the newest, {newest}, {_obstacle(newest, request, host)}.{way_out}")
    if wanted and major_minor(wanted) not in pytorch.RELEASES:
        if numbers(wanted) < numbers(list(pytorch.RELEASES)[-1]):
            raise UsageError(f"dsdoctor knows no torch {wanted}. {_nearest(wanted, workable)}")
        newest = pytorch.RELEASES[list(pytorch.RELEASES)[-1]].on_pypi * host.uses_gpus
        return (
            pytorch.exact(wanted),
            newest,
            False,
            f"torch {pytorch.exact(wanted)}: as asked. It is newer than dsdoctor's tables.",
        )
    if wanted and (obstacle := _obstacle(major_minor(wanted), request, host)):
        other = f" Or leave out --deepspeed, for {_deepspeed_for(pytorch.exact(wanted), host)}." * (
            "DeepSpeed" in obstacle
        )
        raise UsageError(f"torch {wanted} {obstacle}. {_nearest(wanted, workable)}{other}")
    exactly = [
        each for each in workable if request.cuda and _build_for(each, request, host) == major_minor(request.cuda)
    ]
    torch = pytorch.exact(wanted or (exactly or workable)[0])
    build = _build_for(major_minor(torch), request, host) or ""
    why = "as asked" if wanted else "the newest with a build for that CUDA" if exactly else "the newest that fits"
    for_what = f"for CUDA {build}, which suits {_hardware(host)}" if build else "for the CPU"
    no_gpu = ", as no NVIDIA GPU was found" * (not build and request.accelerator is None)
    return torch, build, False, f"torch {torch}: {why}; {for_what}{no_gpu}."


def _nearest(version: str, workable: Sequence[str]) -> str:
    def position(release: str) -> int:
        return major(release) * 14 + (*numbers(release), 0)[1]  # 2.0 came right after 1.13.

    nearest = min(workable, key=lambda each: abs(position(each) - position(version)), default=None)
    return (
        f"The nearest that works is --torch {pytorch.exact(nearest)}."
        if nearest
        else "No torch that dsdoctor knows fits."
    )


def _deepspeed_for(torch: str, host: Host) -> str:
    return next((each for each in deepspeed.LATEST_PATCHES if not _breaks(each, torch, host)), "")


def _choose_deepspeed(request: InstallRequest, host: Host, torch: str) -> tuple[str, bool, str]:
    installed, wanted = host.installed.get("deepspeed", ""), request.deepspeed or ""
    if len(numbers(wanted)) == 2:
        wanted = next((each for each in deepspeed.LATEST_PATCHES if major_minor(each) == wanted), f"{wanted}.0")
    is_unfit = not between(wanted or installed, deepspeed.OLDEST_SUPPORTED) or _breaks(wanted or installed, torch, host)
    if wanted and is_unfit:
        fitting = [each for each in deepspeed.LATEST_PATCHES if not _breaks(each, torch, host)]
        nearest = min(fitting, key=lambda each: abs(numbers(each)[1] - numbers(wanted)[1]), default=None)
        way_out = f" The nearest that does is --deepspeed {nearest}." if nearest else ""
        raise UsageError(
            f"DeepSpeed {wanted} does not work with torch {torch} on Python {major_minor(host.python) or 3}.{way_out}"
        )
    if installed and not is_unfit and numbers(wanted or installed) == numbers(installed):
        return installed, True, f"DeepSpeed {installed}: it is installed, and stays."
    version = wanted or _deepspeed_for(torch, host)
    if not version:
        raise UsageError(f"no DeepSpeed that dsdoctor knows works with torch {torch} on Python {host.python}")
    return (
        version,
        False,
        f"DeepSpeed {version}: {'as asked' if wanted else 'the newest known to work with this torch and Python'}.",
    )
