"""Missing, damaged and mismatched Python packages."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor.findings import Fix
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.deepspeed import (
    AVOIDS_PRIVATE_TORCH_NAMES_FROM,
    DISTRIBUTIONS,
    HAS_CPU_FALLBACK_FROM,
    OLD_SETUPTOOLS,
    OLDEST_SUPPORTED,
    TORCH_TAKES_NUMPY_2_FROM,
    first_to_accept,
    incompatibilities,
    needs_numpy_1,
    needs_old_setuptools,
    needs_pydantic_1,
    requirement_for,
)
from dsdoctor.knowledge.huggingface import HAS_DEEPSPEED_MODULE_BEFORE, SOUND_TRANSFORMERS
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation
from dsdoctor.versions import between, major, major_minor

from ._commands import (
    build_ops,
    by_choice,
    confirm,
    export,
    install,
    manual,
    pinned,
    pip,
    python,
    recheck,
    reinstall,
    safe,
    torch_for_gpus,
    torch_index,
    unset,
    upgrade_deepspeed,
    without_folders,
)


@recipe("torch.missing")
def torch_missing(here: Situation) -> Iterator[Fix]:
    """torch is not installed. It goes in before DeepSpeed, in the build for this machine's hardware."""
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
        here, "Install torch for the CPU, as no GPU was found", "torch", "--index-url", pytorch.INDEX + "cpu"
    )
    deepspeed = [] if here.version("deepspeed") or here.is_from_log else [pip(here, "install", "deepspeed")]
    yield Fix(
        torch.title + (", then DeepSpeed" if deepspeed else ""), (*venv, *torch.commands, *deepspeed), torch.safety
    )


def _rocm_torch(here: Situation) -> Fix:
    index = f'"{pytorch.INDEX}rocm$(cut -d. -f1,2 /opt/rocm/.info/version)"'
    return manual(
        "Install torch for this machine's ROCm",
        f"{pip(here, 'install', '--force-reinstall', 'torch', '--index-url')} {index}",
    )


@recipe("deps.deepspeed-missing")
def deepspeed_missing(here: Situation) -> Iterator[Fix]:
    """DeepSpeed is not installed for this interpreter."""
    yield install(here, "Install DeepSpeed", requirement_for(here.versions))


@recipe("deps.deepspeed-unsupported")
def deepspeed_unsupported(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed is older than any that dsdoctor is tested with, or that transformers and accelerate accept."""
    yield upgrade_deepspeed(here, "that is supported")


@recipe("deps.package-missing")
def package_missing(here: Situation) -> Iterator[Fix]:
    """A package that torch or DeepSpeed imports is not installed."""
    requirement = here["requirement"] or DISTRIBUTIONS.get(here["package"], here.word("package"))
    if here["package"] == "pydantic" and needs_pydantic_1(here.version("deepspeed")):
        requirement = "pydantic<2"
    if here["package"] == "numpy" and needs_numpy_1(here.version("deepspeed"), here.version("torch")):
        requirement = "numpy<2"
    yield install(here, f"Install {here.word('package')}", requirement)


@recipe("deps.requirement-unmet")
def requirement_unmet(here: Situation) -> Iterator[Fix]:
    """An installed package is outside the range that torch or DeepSpeed asks for."""
    if here["package"] == "torch":
        yield upgrade_deepspeed(here, f"that accepts {here.named('torch')}")
    else:
        yield install(here, f"Install a {here.word('package')} in that range", here.word("requirement"))


@recipe("deps.install-damaged")
def install_damaged(here: Situation) -> Iterator[Fix]:
    """Files of an installed package are missing or corrupt: an interrupted install, or a purged scratch disk."""
    yield reinstall(here, here.word("package"))
    yield manual("List other packages that are out of step", pip(here, "check"))


@recipe("deps.import-failed")
def import_failed(here: Situation) -> Iterator[Fix | None]:
    """Importing torch or DeepSpeed raises an error that dsdoctor does not know."""
    yield manual("Read the whole traceback", python(here, "-c", f"import {here.word('package')}"))
    yield by_choice(reinstall(here, here.word("package")))


@recipe("deps.import-crashes")
def import_crashes(here: Situation) -> Iterator[Fix]:
    """The interpreter dies during an import: a damaged or mismatched native library, or too little RAM."""
    if here["signal"] != "SIGKILL":
        yield reinstall(here, here.word("package"))
    yield manual("See where it dies", python(here, "-X", "faulthandler", "-c", f"import {here.word('package')}"))


@recipe("deps.import-hangs")
def import_hangs(here: Situation) -> Iterator[Fix]:
    """An import did not finish in time. On a cold network file system it may only be slow."""
    yield safe("Allow more time", recheck(here, "--timeout", "900"))
    yield manual(
        "See which import it stops at", python(here, "-X", "importtime", "-c", f"import {here.word('module')}")
    )


@recipe("deps.pydantic-mismatch")
def pydantic_mismatch(here: Situation) -> Iterator[Fix]:
    """DeepSpeed before 0.11.2 needs pydantic 1; from 0.15.0 it needs pydantic 2."""
    if major(here.version("pydantic")) < 2:
        yield install(here, "Install pydantic 2", "pydantic>=2")
    else:
        yield install(here, "Install pydantic 1", "pydantic<2")
        yield upgrade_deepspeed(here, "that accepts pydantic 2", first_to_accept("pydantic", "2"))


@recipe("deps.numpy-2")
def numpy_2(here: Situation) -> Iterator[Fix]:
    """numpy 2 breaks DeepSpeed before 0.14.4, and torch before 2.3."""
    if not between(here.version("python"), "3.13"):
        yield install(here, "Install numpy 1", "numpy==1.26.4")
    if not between(here.version("torch"), before=TORCH_TAKES_NUMPY_2_FROM):
        yield upgrade_deepspeed(here, "that works with numpy 2", first_to_accept("numpy", "2"))


@recipe("deps.setuptools-mismatch")
def setuptools_mismatch(here: Situation) -> Iterator[Fix]:
    """torch's op builder needs setuptools, which new venvs lack; torch before 2.2 needs one before 70."""
    if here["too_new"] or needs_old_setuptools(here.version("torch")):
        yield install(here, "Install a setuptools that this torch can import", OLD_SETUPTOOLS)
    else:
        yield install(here, "Install setuptools", "--upgrade", "setuptools")


@recipe("torch.too-new")
def torch_too_new(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed uses private names, or a C++ standard, that this torch no longer has."""
    yield install(
        here,
        f"Install a DeepSpeed that works with {here.named('torch')}",
        "--upgrade",
        requirement_for(here.versions, AVOIDS_PRIVATE_TORCH_NAMES_FROM if here.is_from_log else OLDEST_SUPPORTED),
    )


@recipe("torch.too-old")
def torch_too_old(here: Situation) -> Iterator[Fix | None]:
    """This DeepSpeed uses a part of torch that is newer than the installed torch."""
    known = incompatibilities(here.version("deepspeed"), "torch", here.version("torch"))
    ceiling = known[0].first if known else here.version("deepspeed").partition("+")[0] or "VERSION"
    yield install(
        here,
        f"Install a DeepSpeed that works with {here.named('torch')}",
        f"{requirement_for(here.versions).partition(',')[0]},<{ceiling}",
    )
    newer = ("--upgrade", "torch", "--index-url", torch_index(here))
    yield by_choice(install(here, "Install a newer torch of the same kind of build", *newer))


@recipe("torch.cpu-only-build")
def cpu_only_build(here: Situation) -> Iterator[Fix | None]:
    """The installed torch is built without support for this machine's GPUs."""
    yield _rocm_torch(here) if here.gpu_vendor == "amd" else torch_for_gpus(here)
    yield manual("If you mean to use the CPU, say so", export("DS_ACCELERATOR", "cpu"))


@recipe("torch.backend-missing")
def backend_missing(here: Situation) -> Iterator[Fix]:
    """torch was built without torch.distributed, or without the backend that DeepSpeed asks for."""
    yield install(
        here, "Install an official build of torch", "--force-reinstall", "torch", "--index-url", torch_index(here)
    )


@recipe("torch.cuda-libs-shadowed")
def libraries_shadowed(here: Situation) -> Iterator[Fix]:
    """LD_LIBRARY_PATH or LD_PRELOAD puts another copy of a library ahead of the one that came with torch."""
    variable, folders = here["variable"], here["folders"].split(":")
    if here.is_from_log:
        yield manual("Take the CUDA toolkit off that variable, so that torch loads its own libraries", unset(variable))
        return
    command = without_folders(here, variable, folders) if here["folders"] else unset(variable)
    if command == export(variable, here.variables.get(variable, "")) or variable not in here.variables:
        yield install(here, "Restore the libraries that torch asks for", pinned(here, "torch"))
    else:
        yield safe("Let torch load its own libraries", command)


@recipe("deps.torchvision-mismatch")
def torchvision_mismatch(here: Situation) -> Iterator[Fix]:
    """torchvision and torchaudio work only with the torch release, and kind of build, that they were compiled for."""
    package, torch = here["required_by"] or here.word("package"), here.version("torch")
    wanted = f"{package}=={major_minor(pytorch.companion(package, torch))}.*" if torch else package
    matching = (wanted, pinned(here, "torch"), "--index-url", torch_index(here))
    removal = pip(here, "uninstall", "--yes", package)
    yield confirm(
        f"Install the {package} that was built for {here.named('torch')}", removal, pip(here, "install", *matching)
    )
    yield manual("If the job does not use it, remove it", removal)


@recipe("deps.triton-mismatch")
def triton_mismatch(here: Situation) -> Iterator[Fix]:
    """triton is not the release that torch pins, or assembles for a newer CUDA than the driver loads."""
    if here["ptxas"]:
        yield safe(
            f"Use the assembler of a CUDA {major(here.driver_cuda)} toolkit",
            'export TRITON_PTXAS_PATH="$CUDA_HOME/bin/ptxas"',
        )
        return
    removal = pip(here, "uninstall", "--yes", "triton")
    if here.torch_cuda or here.is_from_log:
        # Installing the present torch again brings the triton that it pins, and nothing else.
        yield confirm(
            "Install the triton that torch pins",
            removal,
            pip(here, "install", here["requirement"] or pinned(here, "torch")),
        )
    yield manual("If the job does not use it, remove it", removal)


@recipe("deps.triton-no-driver")
def triton_no_driver(here: Situation) -> Iterator[Fix]:
    """Some DeepSpeed releases start triton as they are imported, which raises where no GPU is visible."""
    if not here["asks_torch"]:
        yield upgrade_deepspeed(here, "that leaves triton alone without a GPU", first_to_accept("triton", "3.2"))
    yield confirm("On a machine without GPUs, remove triton", pip(here, "uninstall", "--yes", "triton"))


@recipe("deps.ipex-mismatch")
def ipex_mismatch(here: Situation) -> Iterator[Fix]:
    """Intel's extension and oneCCL bindings must match torch's minor version. DeepSpeed imports them if they exist."""
    package = "oneccl_bind_pt" if here["package"].startswith("oneccl") else here.word("package")
    yield confirm(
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
        yield confirm(f"Install a {framework} that accepts this torch", removal, matching)


@recipe("deps.no-sync-conflict")
def no_sync_conflict(here: Situation) -> Iterator[Fix]:
    """From 0.16, DeepSpeed refuses no_sync under ZeRO 2 and 3, which some transformers releases call."""
    yield install(here, "Install a transformers that does not call it", SOUND_TRANSFORMERS)


@recipe("config.fractional-bucket-size")
def fractional_bucket_size(here: Situation) -> Iterator[Fix]:
    """Older transformers fills in "auto" with a fraction, which DeepSpeed refuses from 0.15."""
    yield install(here, "Install a transformers that fills in a whole number", SOUND_TRANSFORMERS)


@recipe("install.torch-not-visible")
def torch_not_visible(here: Situation) -> Iterator[Fix | None]:
    """To build ops, DeepSpeed's setup.py imports torch, and pip runs it in an environment without one."""
    requirement = f"deepspeed=={version}" if (version := here.version("deepspeed")) else "deepspeed"
    yield manual(
        "Install torch first; then, with the same DS_BUILD_ variables, build beside it",
        pip(here, "install", "torch", "setuptools", "wheel"),
        pip(here, "install", "--no-build-isolation", "--no-cache-dir", requirement),
    )
    yield manual(
        "Install without those variables, and build afterwards", pip(here, "install", requirement), build_ops(here)
    )


@recipe("install.not-done")
def not_done(here: Situation) -> Iterator[Fix]:
    """`dsdoctor install` stopped, and left the environment as it was."""
    yield manual("Mend what the message names and run it again, or write the plan out", "dsdoctor install --emit sh")
