"""Ops that do not build, load or run, and the libraries that some need."""

import os
from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import JIT_CACHE_VARIABLE, build_variable
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import export, prepend, python, recheck, remove, unset
from .._fixes.grades import confirm, manual, safe
from .._fixes.packages import install, reinstall
from .._fixes.precompiling import build_ops, precompile, reinstall_with_ops
from .._fixes.system_packages import conda_prefix, system_packages
from .._fixes.toolchains import proved_toolchain


def _rebuild(here: Situation) -> Iterator[Fix | None]:
    if here["source"] == "prebuilt":
        yield precompile(here, "Build the prebuilt ops again")
        if not here.torch_hip:
            yield reinstall_with_ops(here, "Install DeepSpeed again, with its own precompile flags")
        fix = reinstall(here, "deepspeed")
        yield Fix(
            "Install DeepSpeed without prebuilt ops; it then compiles them on first use", fix.commands, fix.safety
        )
    elif here.is_from_log and not here["folder"]:
        yield precompile(here, "On the machine that runs the job, build the ops again")
    elif here["folder"] and here["where"]:
        yield confirm(
            "While no job is building, remove the cached op; it is built again",
            remove(here["folder"], "-r"),
        )
    else:
        yield proved_toolchain(here)
        yield safe("Build it for real, and show the whole error", recheck(here, "--deep", "-v"))


@recipe("ops.built-for-other-torch")
def built_for_other_torch(here: Situation) -> Iterator[Fix | None]:
    """A prebuilt or cached op was compiled against another torch or Python.

    An op uses torch's C++ interface, which changes between releases, and is not always built again when torch is
    changed. It then fails to load, often with an undefined symbol.
    """
    yield from _rebuild(here)


@recipe("ops.library-damaged")
def library_damaged(here: Situation) -> Iterator[Fix | None]:
    """An op's library is truncated, corrupt or gone, and nothing will build it again by itself."""
    yield from _rebuild(here)


@recipe("ops.illegal-instruction")
def illegal_instruction(here: Situation) -> Iterator[Fix | None]:
    """A CPU op dies with SIGILL, because it was built for a processor with instructions that this one lacks.

    DeepSpeed builds with -march=native, so an image, or a cache in a shared home, can carry one machine's code to
    another.
    """
    if here["unlike"]:
        yield manual(
            "Build the ops into DeepSpeed, for a processor that every node can stand in for",
            build_ops(here, "--cpu", "baseline" if here.arch == "aarch64" else "avx2"),
        )
        return
    if here["source"] == "cached" or here["root"]:
        root = join([here["root"] or os.path.dirname(here["folder"])])
        processor = "$(grep -m1 -E '^(flags|Features)' /proc/cpuinfo | cksum | cut -d' ' -f1)"
        command = f'export {JIT_CACHE_VARIABLE}={root}-"{processor}"'
        yield safe("Keep one cache for each kind of processor", command)
    yield from _rebuild(here)


@recipe("ops.crashes")
def crashes(here: Situation) -> Iterator[Fix | None]:
    """The process dies with a signal while an op is loaded or takes a step.

    The op's library may be damaged, or built for another torch or with another compiler's runtime.
    """
    yield from _rebuild(here)


@recipe("ops.load-failed")
def load_failed(here: Situation) -> Iterator[Fix | None]:
    """An op does not load, for a reason that dsdoctor does not know."""
    yield from _rebuild(here)


@recipe("ops.wrong-results")
def wrong_results(here: Situation) -> Iterator[Fix | None]:
    """An optimizer op runs, but its results differ from those of torch's own optimizer.

    The compiler, its flags or a damaged build may be at fault. Do not train with it.
    """
    yield from _rebuild(here)


@recipe("ops.build-failed")
def build_failed(here: Situation) -> Iterator[Fix | None]:
    """An op does not build, for a reason that dsdoctor does not know. The compiler's first error names it."""
    yield proved_toolchain(here)
    yield safe("Show the command and its whole output", recheck(here, "--deep", "-v"))


@recipe("ops.prebuilt-ignored")
def prebuilt_ignored(here: Situation) -> Iterator[Fix | None]:
    """DeepSpeed ignores its prebuilt ops and compiles them again, because they were built for another accelerator.

    An image that is built with no GPU visible records them for the CPU.
    """
    yield precompile(here, f"Build them for the {here.accelerator or 'present'} accelerator")


@recipe("ops.not-supported")
def not_supported(here: Situation) -> Iterator[Fix]:
    """DeepSpeed has this op, but not for the accelerator in use.

    Most ops need a GPU, and DeepSpeed picks its CPU accelerator where none is visible.
    """
    if here.accelerator == "cpu" and here.torch_cuda:
        yield manual(
            "To build for GPUs from here, say which: 8.0 is A100, 9.0 H100",
            "export DS_ACCELERATOR=cuda TORCH_CUDA_ARCH_LIST='8.0;9.0'",
        )
    yield safe(
        "List the ops that this accelerator has", join(["dsdoctor", "check", "--python", here.python, "--ops", "all"])
    )


@recipe("ops.incompatible")
def incompatible(here: Situation) -> Iterator[Fix]:
    """DeepSpeed refuses to build an op, because the op's own test finds that this machine lacks something.

    The builder's warning names it: a library, a package, or a version of torch or CUDA.
    """
    if "async_io" in here.ops:
        yield safe(
            "Let DeepSpeed's test use the default C compiler and no other flags", unset("CC", "CFLAGS", "LDFLAGS")
        )
    yield safe("Show all that the builder asks for", python(here, "-m", "deepspeed.env_report"))


@recipe("ops.sparse-attn-unsupported")
def sparse_attention(here: Situation) -> Iterator[Fix]:
    """The sparse_attn op cannot be built, because it needs torch 1.x and triton 1.0.0.

    It matters only to a config with a sparse_attention block, and to an install that builds every op.
    """
    yield manual(
        "Leave it out, and take sparse_attention out of the config", export(build_variable("sparse_attn"), "0")
    )


@recipe("ops.libaio-missing")
def libaio_missing(here: Situation) -> Iterator[Fix | None]:
    """libaio's header or library is missing, so the async_io op does not build or load.

    Only NVMe offload needs that op. DeepSpeed's warning suggests CFLAGS and LDFLAGS, but a build at run time ignores
    them.
    """
    prefix, commands = conda_prefix(here, "libaio", "libaio", "--no-deps", megabytes=1)
    paths = {"CPATH": "include", "LIBRARY_PATH": "lib", "LD_LIBRARY_PATH": "lib"}
    exports = (prepend(name, f"{prefix}/{folder}") for name, folder in paths.items())
    yield safe("Get libaio alone from conda-forge, without root", *commands, *exports)
    yield system_packages(
        here, "libaio's development package", "libaio-dev", "libaio-devel", pacman="libaio", apk="libaio-dev"
    )


@recipe("ops.library-missing")
def library_missing(here: Situation) -> Iterator[Fix]:
    """An op needs a library that the compiler, the linker or the loader does not find.

    DeepSpeed does not bring those that only some ops use, such as oneCCL, CUTLASS, NCCL's header and deepspeed-kernels.
    """
    library = here.word("library").lower()
    if "ccl_root" in library or "oneapi" in library or library.startswith(("ccl", "libccl")):
        fix = install(here, "Install oneCCL, and say where it is", "oneccl-devel")
        yield Fix(fix.title, (*fix.commands, export("CCL_ROOT", here.prefix)), fix.safety)
    elif "cutlass" in library:
        yield install(here, "Install CUTLASS", "nvidia-cutlass")
    elif "dskernels" in library or "deepspeedft" in library:
        yield install(here, "Install DeepSpeed's kernel library", "deepspeed-kernels")
    elif library == "nccl.h":
        yield safe("Use the header that came with torch", prepend("CPATH", f"{here.site_packages}/nvidia/nccl/include"))
    else:
        name, variable = (
            (here.word("library"), "LD_LIBRARY_PATH")
            if here["at_load"]
            else (f"lib{here.word('library')}.so", "LIBRARY_PATH")
        )
        yield manual(
            f"Find {name}, and add its folder to {variable}",
            join(["find", "/usr", "/opt", here.prefix or ".", "-name", name]),
        )


@recipe("ops.build-failed-elsewhere")
def build_failed_elsewhere(here: Situation) -> Iterator[Fix]:
    """A rank cannot load an op because another rank failed to compile it.

    One rank compiles while the others wait. Only that one prints the compiler's error; the rest report that the library
    is missing.
    """
    yield safe("Build it in one process, which shows the compiler's error", recheck(here, "--deep"))
