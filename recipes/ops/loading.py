"""Ops that do not build, load or run, and the libraries that some ops need."""

import os
from dataclasses import replace
from shlex import join, quote

from dsdoctor import actions
from dsdoctor.actions import AddToPath, SetVariable
from dsdoctor.engine import shell
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Proposal, confirm, manual, safe
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE, build_variable
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again, as_manual, python, unset
from .._fixes.packages import install, reinstall
from .._fixes.precompiling import build_ops, precompile, reinstall_with_ops
from .._fixes.system_packages import conda_prefix, system_packages
from .._fixes.toolchains import proved_toolchain


def _rebuild(situation: Situation) -> Fixes:
    details = situation.details
    if details.source is OpSource.PREBUILT:
        yield precompile(situation, "Rebuild the prebuilt ops")
        if not situation.torch_hip:
            yield reinstall_with_ops(situation, "Reinstall DeepSpeed with its own precompile flags")
        title = "Reinstall DeepSpeed without prebuilt ops, so that it compiles them on first use"
        yield replace(reinstall(situation, "deepspeed"), title=title)
    elif details.source is OpSource.CACHED and details.folder:
        title = "Remove the cached op, so that it is built again"
        yield confirm(title, actions.Remove(details.folder, is_folder=True))
    elif situation.is_from_log:
        yield precompile(situation, "On the machine that runs the job, rebuild the ops")
    else:
        yield proved_toolchain(situation)
        yield _show_the_whole_error(situation)


def _show_the_whole_error(situation: Situation) -> Proposal:
    return manual("Build the op, and show the command and its whole output", again(situation, "--deep", "-v"))


@recipe("ops.built-for-other-torch")
def built_for_other_torch(situation: Situation) -> Fixes:
    """A prebuilt or cached op was compiled for another torch or Python.

    An op uses torch's C++ interface, which changes between releases. The op is not always rebuilt when torch changes.
    It then fails to load, often with an undefined symbol.
    """
    yield from _rebuild(situation)


@recipe("ops.library-damaged")
def library_damaged(situation: Situation) -> Fixes:
    """An op's library is truncated, corrupt or missing, and it will not be rebuilt automatically."""
    yield from _rebuild(situation)


@recipe("ops.illegal-instruction")
def illegal_instruction(situation: Situation) -> Fixes:
    """A CPU op crashes with SIGILL, because it was built for a CPU with instructions that this CPU lacks.

    DeepSpeed builds with -march=native. So an image, or a cache in a shared home folder, can bring one machine's code
    to another machine.
    """
    details = situation.details
    if details.nodes_differ:
        cpu = "baseline" if situation.arch == "aarch64" else "avx2"
        command = shell.build_ops(build_ops(situation), situation, "--cpu", cpu)
        yield manual("Build the ops into DeepSpeed, for the oldest CPU in the cluster", command)
        return
    if details.source is OpSource.CACHED or details.root:
        root = quote(details.root or os.path.dirname(details.folder))
        cpu = "$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum | cut -d' ' -f1)"
        yield manual("Keep one cache for each kind of CPU", f'export {JIT_CACHE_VARIABLE}={root}-"{cpu}"')
    yield from _rebuild(situation)


@recipe("ops.crashes")
def crashes(situation: Situation) -> Fixes:
    """The process is killed by a signal while an op loads or takes a step.

    The op's library may be damaged, or it was built for another torch, or with another compiler's runtime.
    """
    yield from _rebuild(situation)


@recipe("ops.load-failed")
def load_failed(situation: Situation) -> Fixes:
    """An op does not load, and dsdoctor does not know the reason."""
    yield from _rebuild(situation)


@recipe("ops.wrong-results")
def wrong_results(situation: Situation) -> Fixes:
    """An optimizer op runs, but its results differ from the results of torch's own optimizer.

    The cause may be the compiler, its flags or a damaged build. Do not train with this op.
    """
    yield from _rebuild(situation)


@recipe("ops.build-failed")
def build_failed(situation: Situation) -> Fixes:
    """An op does not build, and dsdoctor does not know the reason. The compiler's first error names it."""
    yield proved_toolchain(situation)
    yield _show_the_whole_error(situation)


@recipe("ops.prebuilt-ignored")
def prebuilt_ignored(situation: Situation) -> Fixes:
    """DeepSpeed ignores its prebuilt ops and compiles them again, because they were built for another accelerator.

    When an image is built with no GPU visible, DeepSpeed records its ops as built for the CPU.
    """
    yield precompile(situation, f"Rebuild the ops for the {situation.accelerator or 'current'} accelerator")


@recipe("ops.not-supported")
def not_supported(situation: Situation) -> Fixes:
    """DeepSpeed has this op, but not for the accelerator in use.

    Most ops need a GPU, and DeepSpeed picks its CPU accelerator when no GPU is visible.
    """
    if situation.accelerator == "cpu" and situation.torch_cuda:
        yield manual(
            "To build for GPUs on this machine, name them. 8.0 is an A100, and 9.0 is an H100",
            "export DS_ACCELERATOR=cuda TORCH_CUDA_ARCH_LIST='8.0;9.0'",
        )
    every_op = replace(situation, ops=("all",), job_options=())
    yield manual("Use only the ops that this accelerator has. To list them", again(every_op))


@recipe("ops.incompatible")
def incompatible(situation: Situation) -> Fixes:
    """DeepSpeed refuses to build an op, because the op's own test finds that this machine lacks something.

    The builder's warning names what is missing: a library, a package, or a version of torch or CUDA.
    """
    if "async_io" in situation.ops:
        title = "Let DeepSpeed's test use the default C compiler, with no extra flags"
        yield safe(title, *unset("CC", "CFLAGS", "LDFLAGS"))
    if "gds" in situation.ops:
        yield manual(
            "Only GPUDirect Storage needs gds. To do without it, set this under aio in the config", '"use_gds": false'
        )
    report = python(situation, "-m", "deepspeed.env_report")
    yield manual("Install what the op's builder asks for, or do not use this op. To see its warnings", report)


@recipe("ops.sparse-attn-unsupported")
def sparse_attention(situation: Situation) -> Fixes:
    """The sparse_attn op cannot be built, because it needs torch 1.x and triton 1.0.0.

    This matters only for a config with a sparse_attention block, and for an installation that builds every op.
    """
    title = "Remove sparse_attention from the config, and leave the op out of the build"
    yield manual(title, SetVariable(build_variable("sparse_attn"), "0"))


@recipe("ops.libaio-missing")
def libaio_missing(situation: Situation) -> Fixes:
    """libaio's header or library is missing, so the async_io op does not build or load.

    Only NVMe offload needs that op. DeepSpeed's warning suggests CFLAGS and LDFLAGS, but a build at run time ignores
    them.
    """
    download = conda_prefix(situation, "libaio", "libaio", megabytes=1, no_deps=True)
    folders = {"CPATH": "include", "LIBRARY_PATH": "lib", "LD_LIBRARY_PATH": "lib"}
    paths = (AddToPath(name, f"{download.prefix}/{folder}") for name, folder in folders.items())
    yield safe("Download libaio from conda-forge, without root", download, *paths)
    yield system_packages(
        situation, "libaio's development package", "libaio-dev", "libaio-devel", pacman="libaio", apk="libaio-dev"
    )


@recipe("ops.library-missing")
def library_missing(situation: Situation) -> Fixes:
    """An op needs a library that the compiler, the linker or the loader does not find.

    DeepSpeed does not install the libraries that only some ops use, such as oneCCL, CUTLASS, NCCL's header and
    deepspeed-kernels.
    """
    details = situation.details
    name = details.library or details.header
    library = name.lower()
    if library.startswith(("ccl", "libccl", "oneapi")):
        root = SetVariable("CCL_ROOT", situation.prefix) if situation.prefix else None
        fix = install(situation, "Install oneCCL, and set CCL_ROOT to the environment's folder", "oneccl-devel")
        yield replace(fix, steps=(*fix.steps, root)) if root else as_manual(fix)
    elif "cutlass" in library:
        yield install(situation, "Install CUTLASS", "nvidia-cutlass")
    elif "dskernels" in library or "deepspeedft" in library:
        yield install(situation, "Install DeepSpeed's kernel library", "deepspeed-kernels")
    elif library == "nccl.h" and situation.site_packages:
        headers = AddToPath("CPATH", f"{situation.site_packages}/nvidia/nccl/include")
        yield safe("Use the NCCL header that came with torch", headers)
    else:
        yield _add_to_the_search_path(situation, name or "NAME")


def _add_to_the_search_path(situation: Situation, name: str) -> Proposal:
    if name.endswith((".h", ".hpp")):
        file, variable = os.path.basename(name), "CPATH"
    elif situation.details.at_load:
        file, variable = name, "LD_LIBRARY_PATH"
    else:
        file, variable = f"lib{name}.so", "LIBRARY_PATH"
    search = join(["find", "/usr", "/opt", situation.prefix or ".", "-name", file])
    return manual(f"Install the package that has {file}, or add its folder to {variable}. To search for it", search)


@recipe("ops.build-failed-elsewhere")
def build_failed_elsewhere(situation: Situation) -> Fixes:
    """A rank cannot load an op, because another rank failed to compile it.

    One rank compiles while the others wait. Only that rank prints the compiler's error. The others report that the
    library is missing.
    """
    yield manual("Build the op in one process, which shows the compiler's error", again(situation, "--deep"))
