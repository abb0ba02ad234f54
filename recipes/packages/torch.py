"""torch itself: missing, of the wrong kind of build, or of the wrong age for DeepSpeed."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.versions import major_minor
from dsdoctor.findings import Fix
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.deepspeed import (
    AVOIDS_PRIVATE_TORCH_NAMES_FROM,
    OLDEST_SUPPORTED,
    has_release_for,
    incompatibilities,
    requirement_for,
)
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import export, python, unset, without_folders
from .._fixes.grades import by_choice, manual, safe
from .._fixes.packages import install, pinned, pip, torch_for_gpus, torch_index, upgrade_deepspeed
from .._fixes.shared import USE_THE_CPU


@recipe("torch.missing")
def torch_missing(here: Situation) -> Iterator[Fix]:
    """torch is not installed for this interpreter.

    It may be in another environment, which is not activated. It should be installed before DeepSpeed, in the build for
    this machine's hardware.
    """
    venv = []
    if here.externally_managed:
        venv = [python(here, "-m", "venv", "deepspeed-venv"), ". deepspeed-venv/bin/activate"]
        here = replace(
            here, python="deepspeed-venv/bin/python", python_kind="venv", versions={**here.versions, "pip": "1"}
        )
    torch = torch_for_gpus(here) if here.gpu_vendor == "nvidia" or here.is_from_log else None
    if here.gpu_vendor == "amd":
        torch = _rocm_torch(here)
    torch = torch or install(
        here,
        "Install torch for the CPU, as no GPU was found",
        _newest_torch(here),
        "--index-url",
        pytorch.INDEX + "cpu",
    )
    deepspeed = [] if here.version("deepspeed") or here.is_from_log else [pip(here, "install", "deepspeed")]
    yield Fix(
        torch.title + (", then DeepSpeed" if deepspeed else ""), (*venv, *torch.commands, *deepspeed), torch.safety
    )
    if here.gpu_vendor != "amd":
        yield manual("Let dsdoctor choose a stack that fits, and prove it", "dsdoctor install --venv deepspeed-venv")


def _newest_torch(here: Situation) -> str:
    """That this Python has."""
    newest = pytorch.releases_for(here.version("python"))[-1]
    return "torch" if newest == list(pytorch.RELEASES)[-1] else f"torch=={newest}.*"


def _rocm_torch(here: Situation) -> Fix:
    index = f'"{pytorch.INDEX}rocm$(cut -d. -f1,2 /opt/rocm/.info/version)"'
    return manual(
        "Install torch for this machine's ROCm",
        f"{pip(here, 'install', '--force-reinstall', 'torch', '--index-url')} {index}",
    )


@recipe("torch.too-new")
def torch_too_new(here: Situation) -> Iterator[Fix]:
    """The installed torch is too new for the installed DeepSpeed.

    DeepSpeed uses private names that this torch has removed, or compiles its ops with an older C++ standard than this
    torch's headers need.
    """
    at_least = AVOIDS_PRIVATE_TORCH_NAMES_FROM if here.is_from_log else OLDEST_SUPPORTED
    yield upgrade_deepspeed(here, f"that works with {here.named('torch')}", at_least, "--upgrade")


@recipe("torch.too-old")
def torch_too_old(here: Situation) -> Iterator[Fix | None]:
    """The installed torch is too old for the installed DeepSpeed.

    DeepSpeed uses a part of torch that came later, and does not declare that, so pip installs the pair without
    complaint.
    """
    known = incompatibilities(here.version("deepspeed"), "torch", here.version("torch"))
    ceiling = known[0].first if known else here.version("deepspeed").partition("+")[0]
    if has_release_for(here.versions, before=ceiling):
        requirement = requirement_for(here.versions, before=ceiling)
        requirement += "" if "<" in requirement else ",<VERSION"  # A log did not show the one that fails.
        yield install(here, f"Install a DeepSpeed that works with {here.named('torch')}", requirement)
    newer = ("--upgrade", "torch", "--index-url", torch_index(here))
    yield by_choice(install(here, "Install a newer torch of the same kind of build", *newer))


@recipe("torch.cpu-only-build")
def cpu_only_build(here: Situation) -> Iterator[Fix | None]:
    """The installed torch is built without support for GPUs, or for this machine's kind.

    torch is published in separate builds for the CPU, CUDA and ROCm, and the index or channel decides which is
    installed.
    """
    yield _rocm_torch(here) if here.gpu_vendor == "amd" else torch_for_gpus(here)
    yield USE_THE_CPU


@recipe("torch.backend-missing")
def backend_missing(here: Situation) -> Iterator[Fix]:
    """torch was built without torch.distributed, or without the backend that DeepSpeed asks for."""
    release = major_minor(here.version("torch"))
    wanted = f"torch=={release}.*" if release else "torch"  # Its index may have no later one.
    yield install(
        here, "Install an official build of torch", "--force-reinstall", wanted, "--index-url", torch_index(here)
    )


@recipe("torch.cuda-libs-shadowed")
def libraries_shadowed(here: Situation) -> Iterator[Fix]:
    """torch loads another copy of a library, such as cuDNN or NCCL, than the one that came with it.

    LD_LIBRARY_PATH or LD_PRELOAD puts that copy first, often for a CUDA toolkit of another version. The import then
    fails, usually with an undefined symbol.
    """
    variable, folders = here["variable"], here["folders"].split(":")
    if here.is_from_log:
        yield manual("Take the CUDA toolkit off that variable, so that torch loads its own libraries", unset(variable))
        return
    command = without_folders(here, variable, folders) if here["folders"] else unset(variable)
    if command == export(variable, here.variables.get(variable, "")) or variable not in here.variables:
        yield install(here, "Restore the libraries that torch asks for", pinned(here, "torch"))
    else:
        yield safe("Let torch load its own libraries", command)
