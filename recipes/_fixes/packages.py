"""Changes to the target's Python packages."""

import os
from collections.abc import Iterable
from shlex import join

from dsdoctor._util.versions import major, major_minor, numbers
from dsdoctor.actions import Action, Packages
from dsdoctor.findings import Proposal, confirm, manual
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED, has_release_for, requirement_for
from dsdoctor.knowledge.places import may_change_python
from dsdoctor.knowledge.torch_choice import TorchBuild, TorchNeeds, choose_torch
from dsdoctor.situation import Situation


def pinned(situation: Situation, package: str) -> str:
    version = situation.version(package)
    return f"{package}=={version}" if version else package


def change_packages(situation: Situation, title: str, *changes: Action) -> Proposal:
    """The fix is manual if dsdoctor may not change this environment's packages."""
    if situation.locked_by:
        lock = os.path.basename(situation.lock_file)
        return manual(f"{title} with {situation.locked_by}, because {lock} controls this environment", *changes)
    if may_change_python(situation.python_kind, situation.places):
        return confirm(title, *changes)
    return manual(title, *changes)


def install(situation: Situation, title: str, *requirements: str) -> Proposal:
    return change_packages(situation, title, Packages(requirements))


def reinstall(situation: Situation, package: str) -> Proposal:
    release, _, label = situation.version(package).partition("+")
    requirement = f"{package}=={release}" if release else package
    build = torch_build(situation) if package == "torch" and label else ""
    change = Packages((requirement,), reinstall=True, no_deps=True, torch_build=build)
    return change_packages(situation, f"Reinstall {package}", change)


def upgrade_deepspeed(
    situation: Situation, that: str, at_least: str = OLDEST_SUPPORTED, to_the_newest: bool = False
) -> Proposal:
    if not has_release_for(situation.versions, at_least):
        title = f"Create a new environment, because no DeepSpeed {that} runs on this torch and Python"
        return manual(title, "dsdoctor install --venv deepspeed-venv")
    change = Packages((requirement_for(situation.versions, at_least),), upgrade=to_the_newest)
    return change_packages(situation, f"Install a DeepSpeed {that}", change)


def torch_build(situation: Situation) -> str:
    """The installed torch's kind of build, such as "cu126". Empty if a log does not show it."""
    if situation.torch_hip:
        return f"rocm{major_minor(situation.torch_hip)}"
    label = situation.version("torch").partition("+")[2]
    if label.startswith(("cu", "rocm", "xpu")):
        return label
    if situation.is_from_log and not situation.torch_cuda:
        return ""
    return pytorch.label(situation.torch_cuda)


def build_for_gpus(situation: Situation, gpus: Iterable[int] | None = None, cuda_major: int = 0) -> TorchBuild | None:
    """The torch nearest to the installed one that works with the driver and the GPUs."""
    installed, driver = situation.torch_cuda, situation.driver_cuda
    needs = TorchNeeds(
        python=situation.version("python"),
        glibc=situation.glibc,
        uses_gpus=True,
        driver_cuda=driver,
        gpus=tuple(situation.gpus if gpus is None else gpus),
        cuda_major=cuda_major,
        # A build that is a little newer than the driver usually works, but the installed one did not.
        prefers_drivers_cuda=major(installed) == major(driver) and numbers(installed) > numbers(driver),
    )
    return choose_torch(needs, near=situation.version("torch"))


def torch_for_gpus(situation: Situation, gpus: Iterable[int] | None = None, cuda_major: int = 0) -> Proposal | None:
    """Installs the result of `build_for_gpus`, with the matching torchvision and torchaudio."""
    if situation.is_from_log and not (situation.driver_cuda or cuda_major or gpus):
        title = "On that machine, let dsdoctor choose a torch for the driver and the GPUs"
        return manual(title, join(["dsdoctor", "install", "--python", situation.python]))
    build = build_for_gpus(situation, gpus, cuda_major)
    if build is None:
        return None
    release = build.release.name
    companions = [name for name in pytorch.COMPANIONS if situation.version(name)]
    # To pip, 2.6.0+cpu satisfies 2.6.*, so the old build must be removed first.
    old = ("torch", *companions) if situation.version("torch") or situation.is_from_log else ()
    change = Packages((f"torch=={release}.*", *companions), remove=old, torch_build=pytorch.label(build.cuda))
    return change_packages(situation, f"Install torch {release} for CUDA {build.cuda}", change)


def new_venv(situation: Situation, title: str, interpreter: str) -> Proposal:
    installed = [name for name in ("torch", "deepspeed") if situation.version(name)]
    pins = [pinned(situation, name).partition("+")[0] for name in installed] or ["torch", "deepspeed"]
    commands = (join([interpreter, "-m", "venv"]) + " ~/deepspeed-venv", ". ~/deepspeed-venv/bin/activate")
    return manual(title, *commands, *(join(["pip", "install", pin]) for pin in pins))
