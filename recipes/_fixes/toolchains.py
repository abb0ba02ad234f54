"""Ways to a compiler or a CUDA toolkit that fits: one already here, a module, or a download without root."""

import os
import re
import zlib
from collections.abc import Iterator
from shlex import join, quote

from dsdoctor._util.versions import between, major, major_minor
from dsdoctor.actions import Command, CudaWheels
from dsdoctor.findings import Fix
from dsdoctor.knowledge.cuda import (
    CONDA_TOOLKIT_LINKS,
    compiler_wheels,
    conda_toolkit,
    devel_image,
    newest_gcc,
    oldest_gcc,
)
from dsdoctor.knowledge.places import OCI_CONTAINERS
from dsdoctor.situation import Situation

from .commands import export, link, python
from .grades import manual, safe
from .packages import pip
from .system_packages import conda_prefix

# The libstdc++ of most systems can load what it builds.
PREFERRED_GCC = 12


def proved_toolchain(here: Situation) -> Fix | None:
    proved = here.alternatives.proved
    if not proved:
        return None
    paths = (proved.get("CXX"), proved.get("CUDA_HOME", "") + "/bin/nvcc")
    names = [tool.label for tool in (*here.alternatives.compilers, *here.alternatives.toolkits) if tool.path in paths]
    title = f"Use the {' and '.join(names)} on this machine, with which the trial build passes"
    return safe(title, *(export(name, value) for name, value in proved.items()))


def _gcc_range(here: Situation) -> tuple[int, int]:
    newest = int(here["newest"]) if here["newest"] else newest_gcc(here.nvcc)
    return int(here["oldest"] or oldest_gcc(here.version("torch"))), newest or 99


def gcc_to_get(here: Situation) -> int:
    oldest, newest = _gcc_range(here)
    return min(max(PREFERRED_GCC, oldest), newest)


def compiler_routes(here: Situation) -> Iterator[Fix | None]:
    oldest, newest = _gcc_range(here)
    yield proved_toolchain(here)
    modules = [name for name, version in _modules(here, "gcc|gnu") if oldest <= major(version) <= newest]
    if modules:
        yield manual(
            "Load a compiler module (not tried)", join(["module", "load", modules[-1]]), "export CC=gcc CXX=g++"
        )
    yield _conda_compiler(here, gcc_to_get(here))


def _conda_compiler(here: Situation, version: int) -> Fix:
    platform = "aarch64" if here.arch == "aarch64" else "64"
    prefix, commands = conda_prefix(here, f"gcc-{version}", f"gxx_linux-{platform}={version}", megabytes=150)
    stem = f"{prefix}/bin/{here.arch}-conda-linux-gnu-"
    return safe(
        f"Get gcc {version} from conda-forge, without root",
        *commands,
        export("CC", stem + "gcc"),
        export("CXX", stem + "g++"),
    )


def toolkit_routes(here: Situation) -> Iterator[Fix | None]:
    yield proved_toolchain(here)
    yield from untried_toolkits(here)


def untried_toolkits(here: Situation) -> Iterator[Fix]:
    version = major_minor(here.torch_cuda)
    if not version:
        yield manual(
            "Point CUDA_HOME at a whole toolkit of the version that torch was built for; `dsdoctor fix` fetches one",
            python(here, "-c", "import torch; print(torch.version.cuda)"),
            export("CUDA_HOME", "/path/to/cuda"),
        )
        return
    modules = [name for name, found in _modules(here, "cuda") if major(found) == major(version)]
    if modules:
        exact = [name for name in modules if re.search(rf"\b{re.escape(version)}\b", name)]
        home = 'export CUDA_HOME="$(dirname "$(dirname "$(command -v nvcc)")")"'
        yield manual("Load a CUDA module (not tried)", join(["module", "load", (exact or modules)[-1]]), home)
    if between(version, "13") and here.version("nvidia-cusparse"):
        yield _toolkit_from_wheels(here, version)
    yield toolkit_from_conda(here, version)
    if OCI_CONTAINERS.intersection(here.places):
        yield manual("Build the image on a devel base, which has the toolkit", f"FROM {devel_image(version)}")


def _modules(here: Situation, kind: str) -> list[tuple[str, str]]:
    found = (re.search(rf"(?i)(?:{kind})[a-z]*[/-]?(\d[\d.]*)", name) for name in here.alternatives.modules)
    return [(match.string, match[1]) for match in found if match]


def _toolkit_from_wheels(here: Situation, version: str) -> Fix:
    """NVIDIA's compiler wheels, joined with the libraries and headers that came with torch."""
    owner = zlib.crc32(os.fsencode(here.site_packages))  # It links into that environment, and so is that one's alone.
    folder, part = os.path.join(here.data_dir, f"cuda-{version}-wheels-{owner:08x}"), f"nvidia/cu{major(version)}"
    home = f"{folder}/{part}"
    wheels = compiler_wheels(version)
    fetch = pip(here, "install", "--no-deps", "--target", folder, *wheels)
    joining = (
        join(["cp", "-rs", "--backup=none", "--remove-destination", f"{here.site_packages}/{part}/.", home]),
        f'for lib in {quote(home)}/lib/lib*.so.*; do ln -sf "$lib" "${{lib%.so.*}}.so"; done',
        join(["ln", "-sfn", "lib", f"{home}/lib64"]),
    )
    return safe(
        f"Get nvcc {version} from PyPI and join it with torch's CUDA libraries, without root",
        Command(fetch, CudaWheels(folder, tuple(wheels), part, 100 << 20)),
        *map(Command, joining),
        export("CUDA_HOME", home),
    )


def toolkit_from_conda(here: Situation, version: str) -> Fix:
    title = f"Get the CUDA {version} toolkit with conda, without root"
    if not between(version, "12"):
        prefix, commands = conda_prefix(
            here, f"cuda-{version}", "cuda-toolkit", channel=f"nvidia/label/cuda-{version}.0"
        )
        return safe(title, *commands, join(["ln", "-sfn", "lib", f"{prefix}/lib64"]), export("CUDA_HOME", prefix))
    prefix, commands = conda_prefix(here, f"cuda-{version}", *conda_toolkit(version), megabytes=1000)
    home, target = f"{prefix}/toolkit", "sbsa" if here.arch == "aarch64" else here.arch
    for name, source in CONDA_TOOLKIT_LINKS.items():
        commands += link(f"{home}/{name}", f"{prefix}/{source.replace('*', target)}")
    return safe(title, *dict.fromkeys(commands), export("CUDA_HOME", home))
