"""torch itself: missing, the wrong build, or too old or too new for DeepSpeed."""

import os
from dataclasses import replace

from dsdoctor._util.versions import major_minor
from dsdoctor.actions import DropFromPath, Packages
from dsdoctor.engine import shell
from dsdoctor.findings import Proposal, manual, safe
from dsdoctor.knowledge.deepspeed import (
    AVOIDS_PRIVATE_TORCH_NAMES_FROM,
    OLDEST_SUPPORTED,
    has_release_for,
    incompatibilities,
    requirement_for,
)
from dsdoctor.knowledge.torch_choice import TorchNeeds, choose_torch
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import unset
from .._fixes.packages import change_packages, install, pinned, torch_build, torch_for_gpus, upgrade_deepspeed
from .._fixes.shared import USE_THE_CPU

LET_DSDOCTOR_INSTALL = manual(
    "Let dsdoctor choose versions that fit, install them in a new venv, and test them",
    "dsdoctor install --venv deepspeed-venv",
)


def _torch_for_this_vendor(situation: Situation) -> Proposal | None:
    vendor = situation.vendor
    if not vendor.torch_index:
        return torch_for_gpus(situation)
    command = shell.pip(situation, "install", "--force-reinstall", "torch", "--index-url")
    return manual(f"Install torch for this machine's {vendor.platform}", f"{command} {vendor.torch_index}")


def _torch_for_the_cpu(situation: Situation, because: str) -> Proposal | None:
    build = choose_torch(TorchNeeds(python=situation.version("python"), glibc=situation.glibc))
    if build is None:
        return None
    change = Packages((f"torch=={build.release.name}.*",), torch_build="cpu")
    return change_packages(situation, f"Install torch for the CPU, because {because}", change)


def _first_torch(situation: Situation) -> Proposal | None:
    """It is None if no known torch runs on this Python."""
    if not (situation.gpu_vendor or situation.is_from_log):
        return _torch_for_the_cpu(situation, "no GPU was found")
    return _torch_for_this_vendor(situation) or _torch_for_the_cpu(situation, "no CUDA build fits this machine")


@recipe("torch.missing")
def torch_missing(situation: Situation) -> Fixes:
    """torch is not installed for this interpreter.

    It may be in another environment that is not activated. Install torch before DeepSpeed, in the build for this
    machine's hardware.
    """
    can_choose = not situation.vendor.torch_index
    needs_a_venv = situation.externally_managed and can_choose
    if not needs_a_venv and (fix := _first_torch(situation)):
        if not situation.version("deepspeed") and not situation.is_from_log:
            fix = replace(fix, title=f"{fix.title}, then DeepSpeed", steps=(*fix.steps, Packages(("deepspeed",))))
        yield fix
    if can_choose:
        yield LET_DSDOCTOR_INSTALL


@recipe("torch.too-new")
def torch_too_new(situation: Situation) -> Fixes:
    """The installed torch is too new for the installed DeepSpeed.

    DeepSpeed uses private names that this torch has removed, or it compiles its ops with an older C++ standard than
    this torch's headers need.
    """
    at_least = AVOIDS_PRIVATE_TORCH_NAMES_FROM if situation.is_from_log else OLDEST_SUPPORTED
    yield upgrade_deepspeed(situation, f"that works with {situation.named('torch')}", at_least, to_the_newest=True)


@recipe("torch.too-old")
def torch_too_old(situation: Situation) -> Fixes:
    """The installed torch is too old for the installed DeepSpeed.

    DeepSpeed uses a part of torch that was added later. It does not declare this, so pip installs the two without a
    warning.
    """
    known = incompatibilities(situation.version("deepspeed"), "torch", situation.version("torch"))
    ceiling = known[0].first if known else situation.version("deepspeed").partition("+")[0]
    if ceiling and has_release_for(situation.versions, before=ceiling):
        requirement = requirement_for(situation.versions, before=ceiling)
        yield install(situation, f"Install a DeepSpeed that works with {situation.named('torch')}", requirement)
    newer = Packages(("torch",), upgrade=True, torch_build=torch_build(situation))
    yield manual("Install a newer torch, with the same kind of build", newer)


@recipe("torch.cpu-only-build")
def cpu_only_build(situation: Situation) -> Fixes:
    """The installed torch is built without GPU support, or for another kind of GPU.

    torch has separate builds for the CPU, CUDA and ROCm. The package index or conda channel decides which one you get.
    """
    yield _torch_for_this_vendor(situation)
    yield USE_THE_CPU


@recipe("torch.backend-missing")
def backend_missing(situation: Situation) -> Fixes:
    """torch was built without torch.distributed, or without the backend that DeepSpeed needs."""
    release = major_minor(situation.version("torch"))
    wanted = f"torch=={release}.*" if release else "torch"  # Its index may have no later release.
    change = Packages((wanted,), reinstall=True, torch_build=torch_build(situation))
    yield change_packages(situation, "Install an official build of torch", change)


@recipe("torch.cuda-libs-shadowed")
def libraries_shadowed(situation: Situation) -> Fixes:
    """torch loads another copy of a library, such as cuDNN or NCCL, instead of the copy that came with it.

    LD_LIBRARY_PATH or LD_PRELOAD puts the other copy first, often from a CUDA toolkit of another version. The import
    then fails, usually with an undefined symbol.
    """
    variable, folders = situation.details.variable or "LD_LIBRARY_PATH", situation.details.drop_folders
    entries = map(os.path.normpath, situation.variables.get(variable, "").split(":"))
    title = "Let torch load its own libraries"
    if situation.is_from_log:
        yield manual(f"{title}, by removing the CUDA toolkit from {variable}", *unset(variable))
    elif set(map(os.path.normpath, folders)).intersection(entries):
        yield safe(title, DropFromPath(variable, folders))
    elif not folders and variable in situation.variables:
        yield safe(title, *unset(variable))
    else:
        yield install(situation, "Restore the libraries that torch requires", pinned(situation, "torch"))
