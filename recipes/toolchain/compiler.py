"""The C++ compiler, the linker, ninja and headers."""

import os
from collections.abc import Iterator
from shlex import join, quote

from dsdoctor._util.versions import major_minor
from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import export, link, prepend, recheck, without_folders
from .._fixes.grades import confirm, manual, safe
from .._fixes.packages import install, new_venv
from .._fixes.precompiling import precompile
from .._fixes.system_packages import conda_install, conda_prefix, system_packages
from .._fixes.toolchains import compiler_routes, gcc_to_get, proved_toolchain

BUILD_ELSEWHERE = "Where a toolchain works, build the ops into DeepSpeed, so that jobs need none"


def _build_tools(here: Situation) -> Fix | None:
    return system_packages(here, "g++", "g++", "gcc-c++ glibc-devel", pacman="base-devel", apk="build-base")


def _other_gcc(here: Situation) -> Fix | None:
    version = gcc_to_get(here)
    fix = system_packages(
        here, f"gcc {version} beside the present one", f"g++-{version}", f"gcc-toolset-{version}-gcc-c++"
    )
    if not fix or here.package_manager not in ("apt-get", "dnf", "yum"):
        return None
    toolset = f"/opt/rh/gcc-toolset-{version}/root/usr/bin"
    cc, cxx = (
        f"{name}-{version}" if here.package_manager == "apt-get" else f"{toolset}/{name}" for name in ("gcc", "g++")
    )
    return manual(fix.title, *fix.commands, f"export CC={cc} CXX={cxx}")


@recipe("toolchain.cxx-missing")
def cxx_missing(here: Situation) -> Iterator[Fix | None]:
    """There is no working C++ compiler, and DeepSpeed compiles its ops when a job first uses them.

    torch runs $CXX, or else c++, and nvcc runs $CC, or else gcc. Slim images and compute nodes often have none.
    """
    yield from compiler_routes(here)
    yield _build_tools(here)
    yield precompile(here, BUILD_ELSEWHERE)


@recipe("toolchain.gcc-too-old")
def gcc_too_old(here: Situation) -> Iterator[Fix | None]:
    """The C++ compiler is too old for torch's headers, which every op includes.

    Newer torch releases need a newer C++ standard than the default compiler of a long-lived system knows.
    """
    yield from compiler_routes(here)
    yield _other_gcc(here)


@recipe("toolchain.gcc-too-new")
def gcc_too_new(here: Situation) -> Iterator[Fix | None]:
    """The C++ compiler is too new for this CUDA toolkit.

    nvcc hands host code to gcc, and refuses one newer than those that it was released for.
    """
    yield from compiler_routes(here)
    yield _other_gcc(here)


@recipe("toolchain.linker-missing")
def linker_missing(here: Situation) -> Iterator[Fix | None]:
    """The compiler cannot run the assembler or the linker, as and ld.

    They come with binutils, and the compiler looks for them on PATH.
    """
    if "/usr/bin" not in here.variables.get("PATH", "/usr/bin").split(":"):
        yield safe("Put the system's programs on PATH", prepend("PATH", "/usr/bin", last=True))
    yield from compiler_routes(here)
    yield system_packages(here, "binutils", "binutils", "binutils")


@recipe("toolchain.system-headers-missing")
def system_headers_missing(here: Situation) -> Iterator[Fix | None]:
    """The C or C++ library's development files are missing, as they often are on compute nodes."""
    yield from compiler_routes(here)
    yield system_packages(
        here, "the development files", "--reinstall build-essential libc6-dev", "glibc-devel libstdc++-devel"
    )
    yield precompile(here, BUILD_ELSEWHERE)


@recipe("toolchain.openmp-missing")
def openmp_missing(here: Situation) -> Iterator[Fix | None]:
    """The compiler has no OpenMP, or another OpenMP runtime than torch's.

    DeepSpeed's CPU ops use OpenMP and take its runtime from torch, which brings GCC's. So GCC is the compiler that
    fits.
    """
    yield from compiler_routes(here)
    yield _build_tools(here)


@recipe("toolchain.ninja-missing")
def ninja_missing(here: Situation) -> Iterator[Fix | None]:
    """There is no working ninja on the job's PATH.

    torch runs it for every op that is not prebuilt, even one that is already in its cache. pip puts it in the
    environment's bin folder, which is on PATH only once the environment is activated.
    """
    if here["folder"]:
        yield safe("Put the environment's programs on PATH, as activating it does", prepend("PATH", here["folder"]))
    else:
        fix = install(here, "Install ninja into the environment", "--force-reinstall", "ninja")
        folder = os.path.dirname(here.python) or "ENVIRONMENT/bin"
        yield Fix(fix.title, (*fix.commands, prepend("PATH", folder)), fix.safety)
    yield precompile(here, "Build the ops into DeepSpeed, so that jobs need no ninja")


@recipe("toolchain.python-headers-missing")
def python_headers_missing(here: Situation) -> Iterator[Fix | None]:
    """Python's C headers, such as Python.h, are missing, and every op includes them.

    Distributions package them apart from Python. They must be of the interpreter's minor version.
    """
    version = major_minor(here.version("python")) or "3.X"
    prefix, commands = conda_prefix(here, f"python-{version}", f"python={version}")
    title = f"Get the headers of Python {version} from conda-forge, without root"
    yield safe(title, *commands, prepend("CPATH", f"{prefix}/include/python{version}"))
    if here.python_kind == "conda":
        command = join(
            [
                here.conda or "conda",
                "install",
                "-y",
                "-p",
                here.prefix,
                "--force-reinstall",
                f"python={here.version('python') or version}",
            ]
        )
        yield confirm("Install the environment's Python again", command)
    else:
        yield system_packages(
            here,
            "Python's development package",
            f"python{version}-dev",
            f"python{version}-devel",
            pacman="python",
            apk="python3-dev",
        )


@recipe("toolchain.libstdcxx-too-old")
def libstdcxx_too_old(here: Situation) -> Iterator[Fix | None]:
    """Python has loaded a libstdc++ that is too old for an op or a package, so a GLIBCXX version is not found.

    Compiled code needs one as new as its compiler's, and conda's, or one on LD_LIBRARY_PATH, is found first.
    """
    folder = os.path.dirname(here["library"])
    on_library_path = folder in map(os.path.normpath, here.variables.get("LD_LIBRARY_PATH", "").split(":"))
    if here.python_kind == "conda" and folder.startswith(here.prefix):
        command = conda_install(here, "--channel=conda-forge", "libstdcxx-ng>=14")
        yield confirm("Update libstdc++ in the conda environment", command)
    elif here.is_from_log:
        yield manual("If the old one comes from LD_LIBRARY_PATH, take its folder off", "printenv LD_LIBRARY_PATH")
    elif on_library_path:
        yield safe(f"Take {folder} off LD_LIBRARY_PATH", without_folders(here, "LD_LIBRARY_PATH", [folder]))
    yield proved_toolchain(here)
    compiler = quote(here.variables.get("CXX", "c++"))
    newer = f'"$({compiler} -print-file-name=libstdc++.so.6)"'
    yield safe("Load the compiler's own libstdc++ first", f'export LD_PRELOAD={newer}"${{LD_PRELOAD:+:$LD_PRELOAD}}"')


@recipe("toolchain.compiler-killed")
def compiler_killed(here: Situation) -> Iterator[Fix | None]:
    """There is too little memory to compile the ops, so the kernel kills the compiler.

    Each compiler takes a gigabyte or two for torch's headers, and ninja runs several at once.
    """
    yield safe("Run fewer compilers at once", export("MAX_JOBS", here["jobs"] or "1"))
    yield precompile(here, "Where there is more memory, build the ops into DeepSpeed")


@recipe("toolchain.path-unsafe")
def path_unsafe(here: Situation) -> Iterator[Fix | None]:
    """The path of the environment or the CUDA toolkit has a space or a shell character, so ops do not build.

    torch leaves some paths unquoted in its build commands.
    """
    yield precompile(here, "Build the ops into DeepSpeed, with commands that quote their paths")
    if here.prefix and here["path"].startswith(here.prefix):
        plain = os.path.join(here.data_dir, "environment")
        commands = (*link(plain, here.prefix), prepend("PATH", f"{plain}/bin"))
        yield manual(f"Start the job as {plain}/bin/python, a link with a plain path", *commands)
        yield new_venv(here, "Make the environment again, under a plain path", quote(here.python))
    else:
        plain = os.path.join(here.data_dir, "cuda-link")
        yield safe(
            "Reach the toolkit through a link with a plain path",
            *link(plain, here.word("path")),
            export("CUDA_HOME", plain),
        )


@recipe("toolchain.hangs")
def hangs(here: Situation) -> Iterator[Fix]:
    """A compiler, nvcc or ninja did not finish in time: a stalled network mount, or a wrapper waiting for something."""
    yield manual("See whether it answers at all", join(["timeout", "60", here.word("tool"), "--version"]))
    yield safe("Allow more time", recheck(here, "--timeout", "900"))
