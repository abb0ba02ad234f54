"""Ways to get a compiler or a CUDA toolkit that fits: one that is already here, a module, or a download."""

import os
import re
import zlib
from shlex import join

from dsdoctor import actions
from dsdoctor._util.versions import between, major, major_minor
from dsdoctor.actions import Link, SetVariable
from dsdoctor.engine import shell
from dsdoctor.findings import Proposal, manual, safe
from dsdoctor.knowledge.cuda import (
    CONDA_TOOLKIT_LINKS,
    compiler_wheels,
    conda_toolkit,
    devel_image,
    newest_gcc,
    oldest_gcc,
)
from dsdoctor.knowledge.places import OCI_CONTAINERS
from dsdoctor.plugins import Fixes
from dsdoctor.situation import Situation

from .commands import again
from .system_packages import conda_prefix

# The libstdc++ of most systems can load what this version builds.
PREFERRED_GCC = 12
NO_GCC_LIMIT = 99


def proved_toolchain(situation: Situation) -> Proposal | None:
    found = situation.alternatives
    if not found.proved:
        return None
    paths = (found.proved.get("CXX"), found.proved.get("CUDA_HOME", "") + "/bin/nvcc")
    names = [tool.label for tool in (*found.compilers, *found.toolkits) if tool.path in paths]
    title = f"Use the {' and '.join(names)} on this machine, which passed a test build"
    return safe(title, *(SetVariable(name, value) for name, value in found.proved.items()))


def _gcc_range(situation: Situation) -> tuple[int, int]:
    oldest = situation.details.oldest or oldest_gcc(situation.version("torch"))
    return oldest, situation.details.newest or newest_gcc(situation.nvcc) or NO_GCC_LIMIT


def gcc_to_get(situation: Situation) -> int:
    oldest, newest = _gcc_range(situation)
    return min(max(PREFERRED_GCC, oldest), newest)


def compiler_routes(situation: Situation) -> Fixes:
    oldest, newest = _gcc_range(situation)
    yield proved_toolchain(situation)
    modules = [name for name, version in _modules(situation, "gcc|gnu") if oldest <= major(version) <= newest]
    if modules:
        load = join(["module", "load", modules[-1]])
        yield manual("Load a compiler module (not tested)", load, "export CC=gcc CXX=g++")
    yield _conda_compiler(situation, gcc_to_get(situation))


def _conda_compiler(situation: Situation, version: int) -> Proposal:
    platform = "aarch64" if situation.arch == "aarch64" else "64"
    download = conda_prefix(situation, f"gcc-{version}", f"gxx_linux-{platform}={version}", megabytes=150)
    stem = f"{download.prefix}/bin/{situation.arch}-conda-linux-gnu-"
    title = f"Download gcc {version} from conda-forge, without root"
    return safe(title, download, SetVariable("CC", stem + "gcc"), SetVariable("CXX", stem + "g++"))


def toolkit_routes(situation: Situation) -> Fixes:
    yield proved_toolchain(situation)
    yield from untried_toolkits(situation)


def untried_toolkits(situation: Situation) -> Fixes:
    version = major_minor(situation.torch_cuda)
    if not version:
        title = "On that machine, let dsdoctor find or download the CUDA toolkit that matches torch"
        yield manual(title, again(situation, command="fix"))
        return
    modules = [name for name, found in _modules(situation, "cuda") if major(found) == major(version)]
    if modules:
        exact = [name for name in modules if re.search(rf"\b{re.escape(version)}\b", name)]
        home = 'export CUDA_HOME="$(dirname "$(dirname "$(command -v nvcc)")")"'
        yield manual("Load a CUDA module (not tested)", join(["module", "load", (exact or modules)[-1]]), home)
    if between(version, "13") and situation.version("nvidia-cusparse"):
        yield _toolkit_from_wheels(situation, version)
    yield toolkit_from_conda(situation, version)
    if OCI_CONTAINERS.intersection(situation.places):
        yield manual("Build the image from a devel image, which has the toolkit", f"FROM {devel_image(version)}")


def _modules(situation: Situation, names: str) -> list[tuple[str, str]]:
    """The environment modules whose name matches the pattern `names`, each with its version."""
    found = (re.search(rf"(?i)(?:{names})[a-z]*[/-]?(\d[\d.]*)", name) for name in situation.alternatives.modules)
    return [(match.string, match[1]) for match in found if match]


def _toolkit_from_wheels(situation: Situation, version: str) -> Proposal:
    owner = zlib.crc32(os.fsencode(situation.site_packages))  # It links into that environment, so it is not shared.
    folder = os.path.join(situation.data_dir, f"cuda-{version}-wheels-{owner:08x}")
    part = f"nvidia/cu{major(version)}"
    return safe(
        f"Download nvcc {version} from PyPI and combine it with torch's CUDA libraries, without root",
        actions.CudaWheels(folder, tuple(compiler_wheels(version)), part, 100 << 20),
        SetVariable("CUDA_HOME", f"{folder}/{part}"),
    )


def toolkit_from_conda(situation: Situation, version: str) -> Proposal:
    title = f"Download the CUDA {version} toolkit with conda, without root"
    download = conda_prefix(situation, f"cuda-{version}", *conda_toolkit(version), megabytes=1000)
    prefix = download.prefix
    if not between(version, "12"):  # conda-forge has no toolkit before CUDA 12.
        commands = shell.conda_create(situation, prefix, ["cuda-toolkit"], channel=f"nvidia/label/cuda-{version}.0")
        return manual(title, *commands, Link(f"{prefix}/lib64", "lib"), SetVariable("CUDA_HOME", prefix))
    home = f"{prefix}/toolkit"
    target = "sbsa" if situation.arch == "aarch64" else situation.arch
    links = [Link(f"{home}/{name}", f"{prefix}/{to.replace('*', target)}") for name, to in CONDA_TOOLKIT_LINKS.items()]
    return safe(title, download, *links, SetVariable("CUDA_HOME", home))
