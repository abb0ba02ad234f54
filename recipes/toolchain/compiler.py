"""The C++ compiler, the linker, ninja and headers."""

import os
from shlex import join

from dsdoctor import actions
from dsdoctor._util.versions import major_minor
from dsdoctor.actions import Action, AddToPath, DropFromPath, Link, Packages, SetVariable
from dsdoctor.facts.software import EnvironmentKind
from dsdoctor.findings import Proposal, confirm, manual, safe
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again
from .._fixes.packages import change_packages, new_venv
from .._fixes.precompiling import precompile
from .._fixes.system_packages import conda_prefix, system_packages
from .._fixes.toolchains import compiler_routes, gcc_to_get, proved_toolchain

BUILD_ELSEWHERE = "On a machine with a working compiler, build the ops into DeepSpeed, so that jobs need no compiler"


def _build_tools(situation: Situation) -> Proposal | None:
    return system_packages(situation, "g++", "g++", "gcc-c++ glibc-devel", pacman="base-devel", apk="build-base")


def _other_gcc(situation: Situation) -> Proposal | None:
    version = gcc_to_get(situation)
    fix = system_packages(situation, f"gcc {version} as well", f"g++-{version}", f"gcc-toolset-{version}-gcc-c++")
    if not fix or situation.package_manager not in ("apt-get", "dnf", "yum"):
        return None
    pattern = f"/opt/rh/gcc-toolset-{version}/root/usr/bin/{{}}"
    if situation.package_manager == "apt-get":
        pattern = f"{{}}-{version}"
    return manual(fix.title, *fix.steps, f"export CC={pattern.format('gcc')} CXX={pattern.format('g++')}")


@recipe("toolchain.cxx-missing")
def cxx_missing(situation: Situation) -> Fixes:
    """There is no working C++ compiler, and DeepSpeed compiles its ops when a job first uses them.

    torch runs $CXX, or else c++. nvcc runs $CC, or else gcc. Slim images and compute nodes often have no compiler.
    """
    yield from compiler_routes(situation)
    yield _build_tools(situation)
    yield precompile(situation, BUILD_ELSEWHERE)


@recipe("toolchain.gcc-too-old")
def gcc_too_old(situation: Situation) -> Fixes:
    """The C++ compiler is too old for torch's headers, which every op includes.

    Newer torch releases need a newer C++ standard than the default compiler of an old system supports.
    """
    yield from compiler_routes(situation)
    yield _other_gcc(situation)


@recipe("toolchain.gcc-too-new")
def gcc_too_new(situation: Situation) -> Fixes:
    """The C++ compiler is too new for this CUDA toolkit.

    nvcc passes host code to gcc, and rejects a gcc that is newer than the versions that it was released for.
    """
    yield from compiler_routes(situation)
    yield _other_gcc(situation)


@recipe("toolchain.linker-missing")
def linker_missing(situation: Situation) -> Fixes:
    """The compiler cannot run the assembler (as) or the linker (ld).

    They come with binutils, and the compiler looks for them on PATH.
    """
    if "/usr/bin" not in situation.variables.get("PATH", "/usr/bin").split(":"):
        yield safe("Add /usr/bin to PATH", AddToPath("PATH", "/usr/bin", last=True))
    yield from compiler_routes(situation)
    yield system_packages(situation, "binutils", "binutils", "binutils")


@recipe("toolchain.system-headers-missing")
def system_headers_missing(situation: Situation) -> Fixes:
    """The development files of the C or C++ library are missing. Compute nodes often lack them."""
    yield from compiler_routes(situation)
    yield system_packages(
        situation, "the development files", "--reinstall build-essential libc6-dev", "glibc-devel libstdc++-devel"
    )
    yield precompile(situation, BUILD_ELSEWHERE)


@recipe("toolchain.openmp-missing")
def openmp_missing(situation: Situation) -> Fixes:
    """The compiler has no OpenMP, or its OpenMP runtime is not the one that torch uses.

    DeepSpeed's CPU ops use OpenMP, and get its runtime from torch. torch includes GCC's runtime, so use GCC.
    """
    yield from compiler_routes(situation)
    yield _build_tools(situation)


@recipe("toolchain.ninja-missing")
def ninja_missing(situation: Situation) -> Fixes:
    """There is no working ninja on the job's PATH.

    torch runs ninja for every op that is not prebuilt, even for an op that is already in its cache. pip puts ninja in
    the environment's bin folder, which is on PATH only after the environment is activated.
    """
    if folder := situation.details.folder:
        yield safe("Add the environment's bin folder to PATH, as activating it does", AddToPath("PATH", folder))
    else:
        steps: list[Action] = [Packages(("ninja",), reinstall=True)]
        if programs := os.path.dirname(situation.python):
            steps.append(AddToPath("PATH", programs))
        yield change_packages(situation, "Install ninja into the environment", *steps)
    yield precompile(situation, "Build the ops into DeepSpeed, so that jobs need no ninja")


@recipe("toolchain.python-headers-missing")
def python_headers_missing(situation: Situation) -> Fixes:
    """Python's C headers, such as Python.h, are missing, and every op includes them.

    Linux distributions ship them in a separate package. They must have the same minor version as the interpreter.
    """
    version = major_minor(situation.version("python"))
    if version:
        download = conda_prefix(situation, f"python-{version}", f"python={version}")
        headers = AddToPath("CPATH", f"{download.prefix}/include/python{version}")
        yield safe(f"Download the headers of Python {version} from conda-forge, without root", download, headers)
    else:
        yield manual("On that machine, let dsdoctor download the headers", again(situation, command="fix"))
    if situation.python_kind is EnvironmentKind.CONDA and version:
        conda = [situation.conda or "conda", "install", "-y", "-p", situation.prefix, "--force-reinstall"]
        yield manual("Reinstall the environment's Python", join([*conda, f"python={situation.version('python')}"]))
    else:
        name = f"python{version or 3}"
        yield system_packages(
            situation,
            "Python's development package",
            f"{name}-dev",
            f"{name}-devel",
            pacman="python",
            apk="python3-dev",
        )


@recipe("toolchain.libstdcxx-too-old")
def libstdcxx_too_old(situation: Situation) -> Fixes:
    """Python loaded a libstdc++ that is too old for an op or a package, so a GLIBCXX version is not found.

    Compiled code needs a libstdc++ that is as new as its compiler. An older one from conda, or on LD_LIBRARY_PATH, is
    found first.
    """
    folder = os.path.dirname(situation.details.library)
    on_library_path = folder in map(os.path.normpath, situation.variables.get("LD_LIBRARY_PATH", "").split(":"))
    if situation.python_kind is EnvironmentKind.CONDA and folder.startswith(situation.prefix):
        yield confirm("Update libstdc++ in the conda environment", Packages(("libstdcxx-ng>=14",), with_conda=True))
    elif on_library_path:
        yield safe(f"Remove {folder} from LD_LIBRARY_PATH", DropFromPath("LD_LIBRARY_PATH", (folder,)))
    yield proved_toolchain(situation)
    preload = actions.Preload(situation.variables.get("CXX", "c++"), "libstdc++.so.6")
    yield safe("Load the compiler's own libstdc++ first", preload)


@recipe("toolchain.compiler-killed")
def compiler_killed(situation: Situation) -> Fixes:
    """There is too little memory to compile the ops, so the kernel kills the compiler.

    Each compiler process needs 1 to 2 GiB for torch's headers, and ninja runs several at the same time.
    """
    yield safe("Run fewer compilers at the same time", SetVariable("MAX_JOBS", str(situation.details.jobs or 1)))
    yield precompile(situation, "On a machine with more memory, build the ops into DeepSpeed")


@recipe("toolchain.path-unsafe")
def path_unsafe(situation: Situation) -> Fixes:
    """The path of the environment or the CUDA toolkit has a space or a shell character, so ops do not build.

    torch does not quote some paths in its build commands.
    """
    path = situation.details.path
    yield precompile(situation, "Build the ops into DeepSpeed, with commands that quote their paths")
    if situation.prefix and path.startswith(situation.prefix):
        plain = os.path.join(situation.data_dir, "environment")
        title = f"Start the job with {plain}/bin/python, a link whose path is safe"
        yield manual(title, Link(plain, situation.prefix), AddToPath("PATH", f"{plain}/bin"))
        yield new_venv(situation, "Create the environment again, at a path without such characters", situation.python)
    elif path:
        plain = os.path.join(situation.data_dir, "cuda-link")
        title = "Use the toolkit through a link whose path is safe"
        yield safe(title, Link(plain, path), SetVariable("CUDA_HOME", plain))


@recipe("toolchain.hangs")
def hangs(situation: Situation) -> Fixes:
    """A compiler, nvcc or ninja did not finish in time.

    It may be on a network mount that has stalled, or it may be a wrapper that waits for something.
    """
    yield manual("On a slow file system, allow more time", again(situation, "--timeout", "900"))
    test = join(["timeout", "60", situation.details.tool or "c++", "--version"])
    yield manual("Use another compiler if this one never answers. To test it", test)
