"""NVIDIA's and torch's limits."""

import re
from collections.abc import Iterable, Sequence

from dsdoctor._util.versions import between, major, major_minor, numbers
from dsdoctor.knowledge import pytorch

DEFAULT_HOME = "/usr/local/cuda"  # Where torch looks last for a toolkit.

# A driver runs any runtime of its major version.
OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}

_NEWEST_GCC = (("11.0", 9), ("11.1", 10), ("11.5", 11), ("12.0", 12), ("12.4", 13), ("12.8", 14), ("13.0", 15))
_OLDEST_GCC_FOR_TORCH = (("1.13", 5), ("2.1", 7), ("2.2", 9), ("2.13", 10), ("2.14", 11))

# Compute capability, times ten: the first toolkit that compiles for it.
_ARCHITECTURE_ADDED = {
    80: "11.0", 86: "11.1", 87: "11.4", 89: "11.8", 90: "11.8", 100: "12.8", 120: "12.8", 103: "12.9", 121: "12.9",
    110: "13.0",
}  # fmt: skip

GPU_MODELS = {
    "v100": "7.0", "t4": "7.5", "a100": "8.0", "a800": "8.0", "a30": "8.0", "a10": "8.6", "a10g": "8.6", "a40": "8.6",
    "l4": "8.9", "l40": "8.9", "l40s": "8.9", "h100": "9.0", "h200": "9.0", "h800": "9.0", "h20": "9.0", "gh200": "9.0",
    "b200": "10.0", "gb200": "10.0", "b300": "10.3",
}  # fmt: skip

TORCH_BUILDS = {
    "1.13": ("11.6", "11.7"), "2.0": ("11.7", "11.8"), "2.1": ("11.8", "12.1"), "2.2": ("11.8", "12.1"),
    "2.3": ("11.8", "12.1"), "2.4": ("11.8", "12.1", "12.4"), "2.5": ("11.8", "12.1", "12.4"),
    "2.6": ("11.8", "12.4", "12.6"), "2.7": ("11.8", "12.6", "12.8"), "2.8": ("12.6", "12.8", "12.9"),
    "2.9": ("12.6", "12.8", "13.0"), "2.10": ("12.6", "12.8", "13.0"), "2.11": ("12.6", "12.8", "13.0"),
    "2.12": ("12.6", "13.0", "13.2"), "2.13": ("12.6", "13.0", "13.2"), "2.14": ("12.6", "13.0", "13.2"),
}  # fmt: skip

# conda keeps the headers where only nvcc looks, so CUDA_HOME is a folder of these links into its prefix.
CONDA_TOOLKIT_LINKS = {"bin": "bin", "include": "targets/*-linux/include", "lib64": "targets/*-linux/lib"}


def _at(table: Sequence[tuple[str, int]], version: str) -> int | None:
    return next((value for since, value in reversed(table) if between(version, since)), None)


def newest_gcc(cuda: str) -> int | None:
    # nvcc 11.5 accepts gcc 11 but cannot parse its library.
    return 10 if major_minor(cuda) == "11.5" else _at(_NEWEST_GCC, cuda)


def oldest_gcc(torch: str) -> int:
    return _at(_OLDEST_GCC_FOR_TORCH, torch) or 5


def architecture(capability: Sequence[int]) -> int:
    return capability[0] * 10 + capability[1]


def arch_list(architectures: Iterable[int]) -> str:
    """As TORCH_CUDA_ARCH_LIST takes them."""
    return ";".join(f"{each // 10}.{each % 10}" for each in architectures)


def toolkit_range(architecture: int) -> tuple[str, str | None]:
    """The first toolkit that compiles for it, and the first that no longer does."""
    dropped = "12.0" if architecture < 50 else "13.0" if architecture < 75 else None
    return _ARCHITECTURE_ADDED.get(architecture, "13.0" if architecture > 90 else "0"), dropped


def runs_on(code: Iterable[str], gpu: int) -> bool:
    """Machine code runs on later GPUs of its major version, PTX on any later GPU, and "a" code on its own alone."""
    for entry in code:
        if match := re.fullmatch(r"(sm|compute)_(\d+)([af]?)", entry):
            built = int(match[2])
            same_family = built // 10 == gpu // 10 or (match[1] == "compute" and not match[3])
            if built == gpu or (built < gpu and same_family and match[3] != "a"):
                return True
    return False


def suits(torch: str, cuda: str, driver_cuda: str, gpus: Sequence[int]) -> bool:
    """Whether that torch's build for that CUDA runs with this driver, on these GPUs. sm_89 runs sm_80's code."""
    if driver_cuda and major(cuda) > major(driver_cuda):
        return False
    return all(between(cuda, toolkit_range(gpu // 10 * 10)[0], _left_out_from(torch, gpu)) for gpu in gpus)


def _left_out_from(torch: str, gpu: int) -> str | None:
    """The first CUDA whose wheels of that torch hold no code for the GPU."""
    has_volta_in_12_8 = gpu >= 70 and between(torch, "2.8", "2.11")
    return "12.8" if 50 <= gpu < 75 and not has_volta_in_12_8 else toolkit_range(gpu)[1]


def suitable_builds(release: str, driver_cuda: str, gpus: Sequence[int]) -> list[str]:
    """Ops are compiled for the very GPU, so a build whose toolkit cannot do that counts only if no other suits."""
    builds = [cuda for cuda in TORCH_BUILDS[release] if suits(release, cuda, driver_cuda, gpus)]
    return [cuda for cuda in builds if all(between(cuda, toolkit_range(gpu)[0]) for gpu in gpus)] or builds


def best_build(builds: Sequence[str], driver_cuda: str) -> str:
    fully_supported = [cuda for cuda in builds if not driver_cuda or numbers(cuda) <= numbers(driver_cuda)]
    return "".join((fully_supported or builds[:1])[-1:])


def torch_build(
    torch: str, driver_cuda: str = "", gpus: Sequence[int] = (), cuda_major: int = 0, python: str = ""
) -> tuple[str, str]:
    """The torch release nearest to `torch`, with a CUDA build that suits the driver, GPUs and Python; or empty."""
    releases = pytorch.releases_for(python)
    start = releases.index(major_minor(torch)) if major_minor(torch) in releases else len(releases) - 1
    for release in sorted(releases, key=lambda other: abs(releases.index(other) - start)):
        builds = [cuda for cuda in suitable_builds(release, driver_cuda, gpus) if cuda_major in (0, major(cuda))]
        if builds:
            return release, best_build(builds, driver_cuda)
    return "", ""


def nccl_can_avoid_shm(nccl: str, cuda: str, driver_cuda: str) -> bool:
    """It then passes data between a machine's ranks through cuMem host memory, in place of /dev/shm."""
    return between(nccl, "2.24") and between(cuda, "12.2") and between(driver_cuda, "12.6")


def compiler_wheels(version: str) -> list[str]:
    """PyPI's packages, from CUDA 13, that make a toolkit of the libraries that come with torch."""
    names = ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl", "cuda-profiler-api")
    return [f"nvidia-{name}=={version}.*" for name in names]


def conda_toolkit(version: str) -> list[str]:
    """conda-forge's packages, from CUDA 12, for all that torch and DeepSpeed include."""
    libraries = (f"lib{name}-dev" for name in ("cusparse", "cublas", "cusolver", "curand"))
    return [f"cuda-version={version}", "cuda-nvcc", "cuda-cudart-dev", "cuda-profiler-api", *libraries]


def devel_image(version: str) -> str:
    """NVIDIA deletes the earlier patches of old releases, and has Ubuntu 22.04 from 11.7."""
    tags = {"11.6": "11.6.2-devel-ubuntu20.04", "11.7": "11.7.1-devel-ubuntu22.04"}
    return "nvidia/cuda:" + tags.get(version, f"{version}.0-devel-ubuntu22.04")
