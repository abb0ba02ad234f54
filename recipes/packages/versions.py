"""Packages whose versions do not go together."""

from collections.abc import Iterator

from dsdoctor._util.versions import between, major, major_minor
from dsdoctor.findings import Fix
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
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.grades import manual, safe
from .._fixes.packages import change_packages, install, pinned, pip, torch_index, upgrade_deepspeed


@recipe("deps.requirement-unmet")
def requirement_unmet(here: Situation) -> Iterator[Fix]:
    """An installed package is outside the range that torch or DeepSpeed asks for."""
    if here["package"] == "torch":
        yield upgrade_deepspeed(here, f"that accepts {here.named('torch')}")
    else:
        yield install(here, f"Install a {here.word('package')} in that range", here.word("requirement"))


@recipe("deps.pydantic-mismatch")
def pydantic_mismatch(here: Situation) -> Iterator[Fix]:
    """The installed pydantic is of the wrong major version for this DeepSpeed, whose config classes are built on it.

    DeepSpeed before 0.11.2 needs pydantic 1; from 0.15.0 it needs pydantic 2.
    """
    if major(here.version("pydantic")) < 2:
        yield install(here, "Install pydantic 2", "pydantic>=2")
    else:
        yield install(here, "Install pydantic 1", "pydantic<2")
        yield upgrade_deepspeed(here, "that accepts pydantic 2", first_to_accept("pydantic", "2"))


@recipe("deps.numpy-2")
def numpy_2(here: Situation) -> Iterator[Fix]:
    """numpy 2 is installed beside a DeepSpeed or a torch that needs numpy 1.

    DeepSpeed before 0.14.4 imports a name that numpy 2 removed, and torch before 2.3 cannot exchange arrays with it.
    """
    if not between(here.version("python"), "3.13"):
        yield install(here, "Install numpy 1", "numpy==1.26.4")
    if not between(here.version("torch"), before=TORCH_TAKES_NUMPY_2_FROM):
        yield upgrade_deepspeed(here, "that works with numpy 2", first_to_accept("numpy", "2"))


@recipe("deps.setuptools-mismatch")
def setuptools_mismatch(here: Situation) -> Iterator[Fix]:
    """setuptools is missing, or too new for this torch.

    torch's op builder imports it, and from Python 3.12 a new venv has none. torch before 2.2 needs one before 70.
    """
    if here["too_new"] or needs_old_setuptools(here.version("torch")):
        yield install(here, "Install a setuptools that this torch can import", OLD_SETUPTOOLS)
    else:
        yield install(here, "Install setuptools", "--upgrade", "setuptools")


@recipe("deps.torchvision-mismatch")
def torchvision_mismatch(here: Situation) -> Iterator[Fix]:
    """torchvision or torchaudio was built for another torch than the installed one.

    Each works only with the release, and kind of build, that it was compiled for, so changing torch alone breaks them.
    """
    package, torch = here["required_by"] or here.word("package"), here.version("torch")
    wanted = f"{package}=={major_minor(pytorch.companion(package, torch))}.*" if torch else package
    matching = (wanted, pinned(here, "torch"), "--index-url", torch_index(here))
    removal = pip(here, "uninstall", "--yes", package)
    yield change_packages(
        here,
        f"Install the {package} that was built for {here.named('torch')}",
        removal,
        pip(here, "install", *matching),
    )
    yield manual("If the job does not use it, remove it", removal)


@recipe("deps.triton-mismatch")
def triton_mismatch(here: Situation) -> Iterator[Fix]:
    """triton is not the release that torch pins, or assembles for a newer CUDA than the driver loads."""
    if here["ptxas"]:
        yield safe(
            f"Use the assembler of a CUDA {major(here.driver_cuda)} toolkit",
            f'export {here["ptxas"]}="$CUDA_HOME/bin/ptxas"',
        )
        return
    removal = pip(here, "uninstall", "--yes", "triton")
    if here.torch_cuda or here.is_from_log:
        # Installing the present torch again brings the triton that it pins, and nothing else.
        yield change_packages(
            here,
            "Install the triton that torch pins",
            removal,
            pip(here, "install", here["requirement"] or pinned(here, "torch")),
        )
    yield manual("If the job does not use it, remove it", removal)


@recipe("deps.triton-no-driver")
def triton_no_driver(here: Situation) -> Iterator[Fix]:
    """`import deepspeed` fails because triton is installed and no GPU is visible.

    Some DeepSpeed releases start triton, or ask for a GPU on its behalf, as they are imported. Login nodes and image
    builds meet this.
    """
    if not here["asks_torch"]:
        yield upgrade_deepspeed(here, "that leaves triton alone without a GPU", first_to_accept("triton", "3.2"))
    yield change_packages(here, "On a machine without GPUs, remove triton", pip(here, "uninstall", "--yes", "triton"))


@recipe("deps.ipex-mismatch")
def ipex_mismatch(here: Situation) -> Iterator[Fix]:
    """Intel's extension for torch, or its oneCCL bindings, was built for another torch, and breaks the import.

    Each must match torch's minor version, and DeepSpeed imports them whenever they are installed.
    """
    package = "oneccl_bind_pt" if here["package"].startswith("oneccl") else here.word("package")
    yield change_packages(
        here,
        f"Remove it: from {HAS_CPU_FALLBACK_FROM} the CPU accelerator works without it",
        pip(here, "uninstall", "--yes", package),
    )
    yield install(
        here,
        "Install the release for this torch, if there is one",
        f"{package}=={major_minor(here.version('torch')) or 'VERSION'}.*",
    )


@recipe("deps.hf-version-skew")
def hf_version_skew(here: Situation) -> Iterator[Fix]:
    """transformers or accelerate needs another version of a package than the installed one."""
    framework = here["required_by"] or here.word("package")
    if here["moved"]:
        yield manual("Import it from there", "from transformers.integrations import deepspeed")
        yield install(here, "Install a transformers that still has it", f"transformers<{HAS_DEEPSPEED_MODULE_BEFORE}")
    elif here["floor"]:
        yield upgrade_deepspeed(here, "that accelerate accepts", here["floor"])
    elif here.is_from_log or (here["requirement"] and here["package"] != "torch"):
        yield install(here, f"Install what {here['required_by'] or 'the framework'} asks for", here.word("requirement"))
    else:
        removal, extra = pip(here, "uninstall", "--yes", framework), "[torch]" * (framework == "transformers")
        matching = pip(here, "install", framework + extra, pinned(here, "torch"))
        yield change_packages(here, f"Install a {framework} that accepts this torch", removal, matching)


@recipe("deps.no-sync-conflict")
def no_sync_conflict(here: Situation) -> Iterator[Fix]:
    """Training with gradient accumulation stops because transformers calls no_sync, which DeepSpeed refuses.

    DeepSpeed does so from 0.16, under ZeRO 2 and 3. transformers calls it from 4.46, and no longer does from 4.47.1.
    """
    yield install(here, "Install a transformers that does not call it", SOUND_TRANSFORMERS)


@recipe("config.fractional-bucket-size")
def fractional_bucket_size(here: Situation) -> Iterator[Fix]:
    """transformers fills in an "auto" size of ZeRO-3 with a fraction, and DeepSpeed refuses it.

    Before 4.45, transformers does not round stage3_prefetch_bucket_size. From 0.15, DeepSpeed takes only a whole
    number.
    """
    yield install(here, "Install a transformers that fills in a whole number", SOUND_TRANSFORMERS)


@recipe("deps.zero-on-gloo")
def zero_on_gloo(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed cannot train with ZeRO-1 or ZeRO-2 on several CPU ranks.

    It keeps the flat copy of the weights in torch's autograd graph, so gloo may not write into it after a step.
    """
    yield upgrade_deepspeed(here, "that has this mended", BREAKS_ZERO_ON_GLOO[1])
