"""Chooses torch, its build, DeepSpeed and the toolchain together, and says why. It changes nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dsdoctor._util.kinds import Kind
from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between, major_minor, numbers
from dsdoctor.errors import UsageError
from dsdoctor.knowledge import cuda, deepspeed, pytorch
from dsdoctor.knowledge.torch_choice import Mismatch, TorchNeeds, choose_torch, find_mismatch, fitting_build
from dsdoctor.knowledge.vendors import NVIDIA, Vendor

EXAMPLE_VERSIONS = {"torch": "2.6.0", "deepspeed": "0.16.9", "cuda": "12.4"}


class Accelerator(Kind):
    CUDA = "cuda"
    CPU = "cpu"

    @classmethod
    def from_option(cls, text: str | None) -> Accelerator | None:
        try:
            return None if text is None else cls(text)
        except ValueError:
            raise UsageError(f"--accelerator must be cuda or cpu, not {text!r}") from None


@dataclass(frozen=True)
class InstallRequest:
    torch: str | None = None
    deepspeed: str | None = None
    accelerator: Accelerator | None = None
    cuda: str | None = None

    def __post_init__(self) -> None:
        for option, example in EXAMPLE_VERSIONS.items():
            value = getattr(self, option)
            if value is not None and not re.fullmatch(r"\d{1,4}\.\d{1,4}(\.\d{1,4})?", value, re.ASCII):
                raise UsageError(f"--{option} takes a version such as {example}, not {value!r}")


@dataclass(frozen=True)
class Host:
    """The machine and the environment that the stack is for."""

    python: str  # Its version. It is empty if any Python may be chosen.
    glibc: str = ""
    uses_gpus: bool = False
    driver_cuda: str = ""
    gpus: Sequence[int] = ()  # Compute capabilities, times ten.
    installed: Mapping[str, str] = field(default_factory=dict)
    torch_cuda: str = ""  # The CUDA version of the installed torch.
    torch_vendor: Vendor = NVIDIA  # Whose GPUs the installed torch is for, unless it is a CPU build.


@dataclass(frozen=True)
class Choice:
    torch: str
    cuda: str  # It is empty for the CPU.
    keeps_torch: bool
    deepspeed: str
    keeps_deepspeed: bool
    companions: list[str]  # torchvision and torchaudio, if they are installed and torch changes.
    others: list[str]
    pythons: list[str]  # Those that the stack runs on, oldest first. It is empty if they are not known.
    reasons: list[str]

    @property
    def requirements(self) -> list[str]:
        requirements = [] if self.keeps_torch else [f"torch=={self.torch}", *self.companions]
        requirements += self.others
        if not self.keeps_deepspeed:
            requirements.append(f"deepspeed=={self.deepspeed}")
        return requirements

    def accelerator_variable(self, uses_gpus: bool) -> dict[str, str]:
        """It is empty where this DeepSpeed must not be told, or has no CPU accelerator to name."""
        if uses_gpus:
            return deepspeed.accelerator_env(Accelerator.CUDA.value, self.deepspeed)
        if between(self.deepspeed, deepspeed.HAS_CPU_FALLBACK_FROM):
            return deepspeed.accelerator_env(Accelerator.CPU.value, self.deepspeed)
        return {}


class _Chosen(NamedTuple):
    """The decision about one package."""

    version: str
    reason: str
    is_installed: bool = False
    cuda: str = ""


def choose(request: InstallRequest, host: Host) -> Choice:
    """Raises `UsageError` for a request that cannot work, and names the nearest version that does."""
    torch = _keep_installed_torch(request, host) or _choose_new_torch(request, host)
    library = _choose_deepspeed(request, host, torch.version)
    release = pytorch.release_of(torch.version)
    companions = [name for name in pytorch.COMPANIONS if name in host.installed and not torch.is_installed]
    others = _other_requirements(torch.version, library.version)

    reasons = [torch.reason, library.reason]
    if release and not release.is_fully_known and not torch.is_installed:
        reasons.append(
            f"dsdoctor knows torch {release.name} only from PyPI's metadata, "
            "which does not say which GPUs and compilers it supports."
        )
    for name in companions:
        version = pytorch.known_companion(name, torch.version)
        reasons.append(f"{name} {version}: it matches this torch." if version else f"{name}: the installer chooses it.")
    if capped := [requirement for requirement in others if "<" in requirement]:
        reasons.append(f"{listing(capped)}: later versions break this torch or this DeepSpeed.")
    if torch.cuda and release:
        reasons.append("triton: the version that this torch requires.")
    reasons.append(_describe_toolchain(torch))

    pythons = release.pythons if release else []
    return Choice(
        torch=torch.version,
        cuda=torch.cuda,
        keeps_torch=torch.is_installed,
        deepspeed=library.version,
        keeps_deepspeed=library.is_installed,
        companions=companions,
        others=others,
        pythons=[python for python in pythons if not deepspeed.incompatibilities(library.version, "python", python)],
        reasons=reasons,
    )


def _other_requirements(torch: str, deepspeed_version: str) -> list[str]:
    setuptools = deepspeed.OLD_SETUPTOOLS if deepspeed.needs_old_setuptools(torch) else "setuptools"
    numpy = "numpy<2" if deepspeed.needs_numpy_1(deepspeed_version, torch) else "numpy"
    requirements = [setuptools, "wheel", numpy]
    if deepspeed.needs_pydantic_1(deepspeed_version):
        requirements.append("pydantic<2")
    return requirements


def _describe_toolchain(torch: _Chosen) -> str:
    oldest, newest = cuda.oldest_gcc(torch.version), cuda.newest_gcc(torch.cuda)
    compiler = f"gcc {oldest} to {newest}" if newest else f"gcc {oldest} or later"
    return f"Toolchain: {compiler} and nvcc {torch.cuda}." if torch.cuda else f"Toolchain: {compiler}."


def _needs_of(request: InstallRequest, host: Host) -> TorchNeeds:
    return TorchNeeds(
        python=host.python,
        glibc=host.glibc,
        deepspeed=deepspeed.exact(request.deepspeed or ""),
        uses_gpus=host.uses_gpus,
        driver_cuda=host.driver_cuda,
        gpus=host.gpus,
        preferred_cuda=request.cuda or "",
    )


def _keep_installed_torch(request: InstallRequest, host: Host) -> _Chosen | None:
    installed, wanted = host.installed.get("torch", ""), numbers(request.torch or "")
    if not installed or numbers(installed)[: len(wanted)] != wanted:
        return None
    kept = _Chosen(installed, f"torch {installed}: it is already installed, and is kept.", is_installed=True)
    if not host.uses_gpus or host.torch_vendor is not NVIDIA:
        return kept
    if host.torch_cuda and cuda.suits(installed, host.torch_cuda, host.driver_cuda, host.gpus):
        return kept._replace(cuda=host.torch_cuda)
    if wanted:
        return None
    raise UsageError(
        f"the installed torch {installed} does not work with {_describe_hardware(host)}, "
        f"and dsdoctor replaces torch only when asked. {_suggest_torch(installed, _needs_of(request, host))} "
        "To train on the CPU, add --accelerator cpu."
    )


def _choose_new_torch(request: InstallRequest, host: Host) -> _Chosen:
    needs = _needs_of(request, host)
    if host.torch_vendor is not NVIDIA and host.uses_gpus and not (host.driver_cuda or host.gpus):
        raise UsageError(
            f"dsdoctor does not install torch for {host.torch_vendor.platform}: "
            f"install torch {request.torch} yourself, or leave out --torch"
        )
    if request.torch:
        release = pytorch.release_of(request.torch)
        if release is None:
            return _unknown_torch(request.torch, needs)
        build = fitting_build(release, needs)
        if build is None:
            raise _requested_torch_does_not_fit(request.torch, release, needs, host)
        version, why = pytorch.exact(request.torch), "as requested"
    else:
        build = choose_torch(needs)
        if build is None:
            raise _no_torch_fits(needs, host)
        version, why = build.release.latest, "the newest that is known to fit"
        if request.cuda and build.cuda == major_minor(request.cuda):
            why = "the newest with a build for that CUDA version"

    if build.cuda:
        purpose = f"for CUDA {build.cuda}, which works with {_describe_hardware(host)}"
    elif request.accelerator is None:
        purpose = "for the CPU, because no NVIDIA GPU was found"
    else:
        purpose = "for the CPU"
    return _Chosen(version, f"torch {version}: {why}; {purpose}.", cuda=build.cuda)


def _unknown_torch(wanted: str, needs: TorchNeeds) -> _Chosen:
    """A newer release can be tried on the CPU. For GPUs, its CUDA version would be a guess."""
    if not pytorch.is_newer_than_known(wanted):
        raise UsageError(f"dsdoctor does not know torch {wanted}. {_suggest_torch(wanted, needs)}")
    if needs.uses_gpus:
        raise UsageError(
            f"torch {wanted} is newer than this dsdoctor, so its CUDA builds are not known. "
            f"{_suggest_torch(wanted, needs)} Or install torch {wanted} yourself, and run this command again."
        )
    version = pytorch.exact(wanted)
    reason = "It is newer than this dsdoctor, so the Python and glibc that it needs were not checked."
    return _Chosen(version, f"torch {version}: as requested; for the CPU. {reason}")


def _requested_torch_does_not_fit(wanted: str, release: pytorch.Release, needs: TorchNeeds, host: Host) -> UsageError:
    message = f"torch {wanted} {_describe_mismatch(release, needs, host)}. {_suggest_torch(wanted, needs)}"
    if find_mismatch(release, needs) is Mismatch.DEEPSPEED and (working := _deepspeeds_for(release.latest, host)):
        message += f" Or leave out --deepspeed, to get DeepSpeed {working[0]}."
    return UsageError(message)


def _no_torch_fits(needs: TorchNeeds, host: Host) -> UsageError:
    newest = pytorch.NEWEST
    message = f"no torch fits: the newest, {newest.name}, {_describe_mismatch(newest, needs, host)}."
    if build := choose_torch(replace(needs, python="")):
        release = build.release
        message += f" With Python {release.oldest_python} to {release.newest_python}, --torch {release.latest} works."
    return UsageError(message)


def _describe_mismatch(release: pytorch.Release, needs: TorchNeeds, host: Host) -> str:
    """The rest of a sentence that starts with the release."""
    mismatch, hardware = find_mismatch(release, needs), _describe_hardware(host)
    if mismatch is Mismatch.PYTHON:
        return f"runs on Python {release.oldest_python} to {release.newest_python}, not {major_minor(needs.python)}"
    if mismatch is Mismatch.GLIBC:
        return f"needs glibc {release.glibc}, but this machine has glibc {needs.glibc}"
    if mismatch is Mismatch.DEEPSPEED:
        return f"does not work with DeepSpeed {needs.deepspeed}"
    if release.builds:
        return f"has builds for CUDA {listing(release.builds)}, and none works with {hardware}"
    return f"has one build that dsdoctor knows, for CUDA {release.on_pypi}, and it does not work with {hardware}"


def _describe_hardware(host: Host) -> str:
    parts = [f"a driver for CUDA {host.driver_cuda}"] if host.driver_cuda else []
    parts += (f"sm_{gpu}" for gpu in host.gpus)
    return listing(parts, most=8) or "NVIDIA GPUs"


def _suggest_torch(near: str, needs: TorchNeeds) -> str:
    if build := choose_torch(needs, near):
        return f"The nearest version that works is --torch {build.release.latest}."
    return "No torch version that dsdoctor knows works here."


def _deepspeeds_for(torch: str, host: Host) -> list[str]:
    """Newest first."""
    return [version for version in deepspeed.LATEST_PATCHES if deepspeed.works_with(version, torch, host.python)]


def _choose_deepspeed(request: InstallRequest, host: Host, torch: str) -> _Chosen:
    installed, wanted = host.installed.get("deepspeed", ""), deepspeed.exact(request.deepspeed or "")
    candidate, working = wanted or installed, _deepspeeds_for(torch, host)
    works = between(candidate, deepspeed.OLDEST_SUPPORTED) and deepspeed.works_with(candidate, torch, host.python)
    stack = f"torch {torch} on Python {major_minor(host.python)}" if host.python else f"torch {torch}"
    if wanted and not works:
        message = f"DeepSpeed {wanted} does not work with {stack}."
        if working:
            nearest = min(working, key=lambda version: abs(numbers(version)[1] - numbers(wanted)[1]))
            message += f" The nearest version that works is --deepspeed {nearest}."
        raise UsageError(message)
    if works and numbers(candidate) == numbers(installed):
        return _Chosen(installed, f"DeepSpeed {installed}: it is already installed, and is kept.", is_installed=True)
    if wanted:
        return _Chosen(wanted, f"DeepSpeed {wanted}: as requested.")
    if not working:
        raise UsageError(f"no DeepSpeed version that dsdoctor knows works with {stack}")
    return _Chosen(working[0], f"DeepSpeed {working[0]}: the newest with no known conflict with this torch and Python.")
