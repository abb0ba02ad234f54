"""What is known about CUDA: which drivers, GPUs and compilers each version works with."""

import re
from collections.abc import Iterable, Sequence

from dsdoctor._util.versions import between, major, major_minor
from dsdoctor.knowledge import pytorch

DEFAULT_HOME = "/usr/local/cuda"  # Where torch looks last for a toolkit.

# A driver runs any runtime of its major version.
OLDEST_DRIVER = {11: "450.80.02", 12: "525.60.13", 13: "580"}

# From each CUDA version on, the newest gcc that nvcc accepts.
_NEWEST_GCC = (("11.0", 9), ("11.1", 10), ("11.5", 11), ("12.0", 12), ("12.4", 13), ("12.8", 14), ("13.0", 15))
_OLDEST_GCC_FOR_ANY_TORCH = 5

# For each compute capability, times ten, the first toolkit that compiles for it.
_ARCHITECTURE_ADDED = {
    80: "11.0", 86: "11.1", 87: "11.4", 89: "11.8", 90: "11.8", 100: "12.8", 120: "12.8", 103: "12.9", 121: "12.9",
    110: "13.0",
}  # fmt: skip

GPU_MODELS = {
    "v100": "7.0", "t4": "7.5", "a100": "8.0", "a800": "8.0", "a30": "8.0", "a10": "8.6", "a10g": "8.6", "a40": "8.6",
    "l4": "8.9", "l40": "8.9", "l40s": "8.9", "h100": "9.0", "h200": "9.0", "h800": "9.0", "h20": "9.0", "gh200": "9.0",
    "b200": "10.0", "gb200": "10.0", "b300": "10.3",
}  # fmt: skip

# conda keeps the headers where only nvcc looks, so CUDA_HOME is a folder of these links into its prefix.
CONDA_TOOLKIT_LINKS = {"bin": "bin", "include": "targets/*-linux/include", "lib64": "targets/*-linux/lib"}


def newest_gcc(cuda: str) -> int | None:
    if major_minor(cuda) == "11.5":
        return 10  # nvcc 11.5 accepts gcc 11 but cannot parse its library.
    return next((gcc for since, gcc in reversed(_NEWEST_GCC) if between(cuda, since)), None)


def oldest_gcc(torch: str) -> int:
    """A release whose limit is not known needs at least what the releases before it need."""
    limits = [release.oldest_gcc for release in pytorch.RELEASES.values() if between(torch, release.name)]
    return max(filter(None, limits), default=_OLDEST_GCC_FOR_ANY_TORCH)


def architecture(capability: Sequence[int]) -> int:
    return capability[0] * 10 + capability[1]


def arch_list(architectures: Iterable[int]) -> str:
    """The value for TORCH_CUDA_ARCH_LIST, such as "8.0;9.0"."""
    return ";".join(f"{gpu // 10}.{gpu % 10}" for gpu in architectures)


def toolkit_range(architecture: int) -> tuple[str, str | None]:
    """The first toolkit that compiles for this GPU, and the first that no longer does."""
    added = _ARCHITECTURE_ADDED.get(architecture, "13.0" if architecture > 90 else "0")
    if architecture < 50:
        return added, "12.0"
    if architecture < 75:
        return added, "13.0"
    return added, None


def compiles_for(cuda: str, gpus: Iterable[int]) -> bool:
    """Whether that toolkit is new enough for all of these GPUs."""
    return all(between(cuda, toolkit_range(gpu)[0]) for gpu in gpus)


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
    """Whether that torch's build for that CUDA runs with this driver, on these GPUs."""
    if driver_cuda and major(cuda) > major(driver_cuda):
        return False
    # A GPU runs the code of the first of its family: sm_89 runs the code for sm_80.
    return all(between(cuda, toolkit_range(gpu // 10 * 10)[0], _left_out_from(torch, gpu)) for gpu in gpus)


def _left_out_from(torch: str, gpu: int) -> str | None:
    """The first CUDA whose wheels of that torch hold no code for the GPU."""
    has_volta_in_12_8 = gpu >= 70 and between(torch, "2.8", "2.11")
    return "12.8" if 50 <= gpu < 75 and not has_volta_in_12_8 else toolkit_range(gpu)[1]


def nccl_can_avoid_shm(nccl: str, cuda: str, driver_cuda: str) -> bool:
    """Whether NCCL can pass data between a machine's ranks through cuMem host memory, instead of /dev/shm."""
    return between(nccl, "2.24") and between(cuda, "12.2") and between(driver_cuda, "12.6")


def compiler_wheels(version: str) -> list[str]:
    """The PyPI packages that turn torch's own CUDA libraries into a toolkit. They exist from CUDA 13."""
    names = ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl", "cuda-profiler-api")
    return [f"nvidia-{name}=={version}.*" for name in names]


def conda_toolkit(version: str) -> list[str]:
    """The conda-forge packages with all headers that torch and DeepSpeed include. They exist from CUDA 12."""
    libraries = (f"lib{name}-dev" for name in ("cusparse", "cublas", "cusolver", "curand"))
    return [f"cuda-version={version}", "cuda-nvcc", "cuda-cudart-dev", "cuda-profiler-api", *libraries]


def devel_image(version: str) -> str:
    """NVIDIA deletes the earlier patches of old releases, and has Ubuntu 22.04 from 11.7."""
    tags = {"11.6": "11.6.2-devel-ubuntu20.04", "11.7": "11.7.1-devel-ubuntu22.04"}
    return "nvidia/cuda:" + tags.get(version, f"{version}.0-devel-ubuntu22.04")
