"""Packages whose versions do not work together."""

from dsdoctor._util.versions import between, major, major_minor
from dsdoctor.actions import Packages
from dsdoctor.findings import Proposal, manual
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.deepspeed import (
    BREAKS_ZERO_ON_GLOO,
    HAS_CPU_FALLBACK_FROM,
    OLD_SETUPTOOLS,
    TORCH_TAKES_NUMPY_2_FROM,
    first_to_accept,
    needs_old_setuptools,
)
from dsdoctor.knowledge.huggingface import HAS_DEEPSPEED_MODULE_BEFORE, SOUND_TRANSFORMERS
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.packages import change_packages, install, pinned, torch_build, upgrade_deepspeed


def _remove_if_unused(package: str) -> Proposal:
    return manual(f"If the job does not use {package}, uninstall it", Packages(remove=(package,)))


@recipe("deps.requirement-unmet")
def requirement_unmet(situation: Situation) -> Fixes:
    """The version of an installed package is outside the range that torch or DeepSpeed requires."""
    requirement = situation.details.requirement or "REQUIREMENT"
    if situation.details.package == "torch":
        yield upgrade_deepspeed(situation, f"that accepts {situation.named('torch')}")
    else:
        yield install(situation, f"Install {requirement}", requirement)


@recipe("deps.pydantic-mismatch")
def pydantic_mismatch(situation: Situation) -> Fixes:
    """The installed pydantic has the wrong major version for this DeepSpeed, whose config classes are built on it.

    DeepSpeed before 0.11.2 needs pydantic 1. From 0.15.0, it needs pydantic 2.
    """
    if major(situation.version("pydantic")) < 2:
        yield install(situation, "Install pydantic 2", "pydantic>=2")
    else:
        yield install(situation, "Install pydantic 1", "pydantic<2")
        yield upgrade_deepspeed(situation, "that accepts pydantic 2", first_to_accept("pydantic", "2"))


@recipe("deps.numpy-2")
def numpy_2(situation: Situation) -> Fixes:
    """numpy 2 is installed, and this DeepSpeed or this torch needs numpy 1.

    DeepSpeed before 0.14.4 imports a name that numpy 2 removed. torch before 2.3 cannot exchange arrays with numpy 2.
    """
    if not between(situation.version("python"), "3.13"):
        yield install(situation, "Install numpy 1", "numpy==1.26.4")
    if not between(situation.version("torch"), before=TORCH_TAKES_NUMPY_2_FROM):
        yield upgrade_deepspeed(situation, "that works with numpy 2", first_to_accept("numpy", "2"))


@recipe("deps.setuptools-mismatch")
def setuptools_mismatch(situation: Situation) -> Fixes:
    """setuptools is missing, or is too new for this torch.

    torch's op builder imports it, and from Python 3.12 a new venv does not have it. torch before 2.2 needs a setuptools
    before 70.
    """
    if situation.details.too_new or needs_old_setuptools(situation.version("torch")):
        yield install(situation, "Install a setuptools that this torch can import", OLD_SETUPTOOLS)
    else:
        yield change_packages(situation, "Install setuptools", Packages(("setuptools",), upgrade=True))


@recipe("deps.torchvision-mismatch")
def torchvision_mismatch(situation: Situation) -> Fixes:
    """torchvision or torchaudio was built for another torch than the installed one.

    Each works only with the torch release and build that it was compiled for, so changing only torch breaks them.
    """
    package = situation.details.required_by or situation.details.package or "torchvision"
    torch = situation.version("torch")
    wanted = f"{package}=={major_minor(pytorch.companion(package, torch))}.*" if torch else package
    change = Packages((wanted, pinned(situation, "torch")), remove=(package,), torch_build=torch_build(situation))
    yield change_packages(situation, f"Install the {package} that was built for {situation.named('torch')}", change)
    yield _remove_if_unused(package)


@recipe("deps.triton-mismatch")
def triton_mismatch(situation: Situation) -> Fixes:
    """triton is not the release that torch requires, or it assembles kernels for a newer CUDA than the driver loads."""
    if variable := situation.details.variable:
        title = f"Use the assembler of a CUDA {major(situation.driver_cuda)} toolkit"
        yield manual(title, f'export {variable}="$CUDA_HOME/bin/ptxas"')
        return
    if situation.torch_cuda or situation.is_from_log:
        # Installing the same torch again brings the triton that it requires, and nothing else.
        change = Packages((situation.details.requirement or pinned(situation, "torch"),), remove=("triton",))
        yield change_packages(situation, "Install the triton that torch requires", change)
    yield _remove_if_unused("triton")


@recipe("deps.triton-no-driver")
def triton_no_driver(situation: Situation) -> Fixes:
    """`import deepspeed` fails, because triton is installed and no GPU is visible.

    Some DeepSpeed releases start triton, or look for a GPU for triton, when they are imported. This affects login nodes
    and image builds.
    """
    if not situation.details.asks_torch:
        yield upgrade_deepspeed(situation, "that does not start triton without a GPU", first_to_accept("triton", "3.2"))
    yield change_packages(situation, "On a machine without GPUs, uninstall triton", Packages(remove=("triton",)))


@recipe("deps.ipex-mismatch")
def ipex_mismatch(situation: Situation) -> Fixes:
    """Intel's extension for torch, or its oneCCL bindings, was built for another torch, and breaks the import.

    Each must match torch's minor version, and DeepSpeed imports them whenever they are installed.
    """
    package = situation.details.package or "intel_extension_for_pytorch"
    if package.startswith("oneccl"):
        package = "oneccl_bind_pt"
    title = f"Uninstall {package}. From {HAS_CPU_FALLBACK_FROM}, DeepSpeed's CPU accelerator works without it"
    yield change_packages(situation, title, Packages(remove=(package,)))
    if torch := major_minor(situation.version("torch")):
        yield install(situation, "Install its release for this torch, if there is one", f"{package}=={torch}.*")


@recipe("deps.hf-version-skew")
def hf_version_skew(situation: Situation) -> Fixes:
    """transformers or accelerate needs another version of a package than the installed one."""
    details = situation.details
    framework = details.required_by or details.package or "transformers"
    if details.moved:
        yield manual("Import the module from its new place", "from transformers.integrations import deepspeed")
        old = f"transformers<{HAS_DEEPSPEED_MODULE_BEFORE}"
        yield install(situation, "Install a transformers that still has the old module", old)
    elif details.floor:
        yield upgrade_deepspeed(situation, "that accelerate accepts", details.floor)
    elif details.requirement and details.package != "torch":
        yield install(situation, f"Install {details.requirement}", details.requirement)
    else:
        wanted = "transformers[torch]" if framework == "transformers" else framework
        change = Packages((wanted, pinned(situation, "torch")), remove=(framework,))
        yield change_packages(situation, f"Install a {framework} that accepts this torch", change)


@recipe("deps.no-sync-conflict")
def no_sync_conflict(situation: Situation) -> Fixes:
    """Training with gradient accumulation stops, because transformers calls no_sync and DeepSpeed rejects that call.

    DeepSpeed rejects it from 0.16, under ZeRO 2 and 3. transformers calls it from 4.46 up to 4.47.0.
    """
    yield install(situation, "Install a transformers that does not call no_sync", SOUND_TRANSFORMERS)


@recipe("config.fractional-bucket-size")
def fractional_bucket_size(situation: Situation) -> Fixes:
    """transformers fills in an "auto" size of ZeRO-3 with a fraction, and DeepSpeed rejects it.

    Before 4.45, transformers does not round stage3_prefetch_bucket_size. From 0.15, DeepSpeed accepts only a whole
    number.
    """
    yield install(situation, "Install a transformers that fills in a whole number", SOUND_TRANSFORMERS)


@recipe("deps.zero-on-gloo")
def zero_on_gloo(situation: Situation) -> Fixes:
    """This DeepSpeed cannot train with ZeRO-1 or ZeRO-2 on several CPU ranks.

    It keeps the flat copy of the weights in torch's autograd graph, so gloo cannot write into that copy after a step.
    """
    yield upgrade_deepspeed(situation, "that does not have this bug", BREAKS_ZERO_ON_GLOO[1])
