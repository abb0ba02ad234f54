"""What is known about DeepSpeed's releases."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from dsdoctor._util.versions import between, major_minor, numbers
from dsdoctor.knowledge import pytorch

OLDEST_SUPPORTED = "0.9.2"
OLDEST_TORCH = "1.13"
USUAL_OPTIMIZER_OPS = ("cpu_adam", "fused_adam")
# These modules, which DeepSpeed or torch imports, come from a package with another name.
DISTRIBUTIONS = {"cpuinfo": "py-cpuinfo", "yaml": "pyyaml", "PIL": "pillow", "pynvml": "nvidia-ml-py"}

# These are used when no DeepSpeed is installed to ask.
KNOWN_OPS = (
    "async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "custom_collective", "cutlass_ops", "dc", "deepspeed_ccl_comm",
    "deepspeed_shm_comm", "evoformer_attn", "fp_quantizer", "fused_adam", "fused_glu", "fused_lamb", "fused_lion",
    "gds", "inference_core_ops", "pin_memory", "quantizer", "ragged_device_ops", "ragged_ops", "random_ltd",
    "reflow_cpu_adam", "reflow_cpu_lion", "sparse_attn", "spatial_inference", "stochastic_transformer", "transformer",
    "transformer_inference", "utils",
)  # fmt: skip

# The last patch of each release, and the last one for Python 3.8, newest first.
LATEST_PATCHES = (
    "0.20.4", "0.19.9", "0.19.1", "0.18.9", "0.17.6", "0.16.9", "0.15.4", "0.14.5", "0.13.5", "0.12.6", "0.11.2",
    "0.10.3", "0.9.5",
)  # fmt: skip
_BUILD_VARIABLES = {"async_io": "AIO", "dc": "DEEP_COMPILE"}
LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM = "0.16.0"

# The first release that accepts a toolkit of this version beside a torch of another minor version.
ACCEPTS_CUDA_FROM = {
    "12.0": "0.9.3", "12.1": "0.9.3", "12.2": "0.12.1", "12.3": "0.12.1", "12.4": "0.14.3", "12.5": "0.14.3",
    "12.6": "0.15.3", "12.8": "0.16.4", "12.9": "0.17.2",
}  # fmt: skip
ACCEPTS_ANY_MINOR_FROM = "0.20.2"
IMPORTS_WITHOUT_NVCC_FROM = "0.19.5"
READS_TWO_DIGIT_CAPABILITIES_FROM = "0.16.4"
JIT_HONOURS_ARCH_LIST_FROM = "0.19.0"
REFUSES_ZERO_WARMUP_FROM = "0.19.3"
HAS_CPU_FALLBACK_FROM = "0.14.1"
HAS_SHM_COMM_FROM = "0.14.2"
AVOIDS_PRIVATE_TORCH_NAMES_FROM = "0.14.4"  # Earlier releases import some from torch.distributed.elastic.
# Earlier releases do not ask whether the device has the precision.
REFUSES_PRECISION_FROM = {"fp16": "0.13.0", "bf16": "0.16.0"}
# `add_config_arguments` adds these options to a script's parser.
ADDED_BY_DEEPSPEED = ("--deepspeed", "--deepspeed_config", "--deepscale", "--deepscale_config")
# In these, ZeRO-1 and ZeRO-2 keep their flat buffer in the autograd graph, and gloo cannot gather into it.
BREAKS_ZERO_ON_GLOO = ("0.18.7", "0.19.0")
BUILT_BESIDE_TRITON = frozenset({"fp_quantizer", "sparse_attn"})  # Their builders fail without it.
SPARSE_ATTENTION_NEEDS = "torch 1.x and triton 1.0.0"
JIT_CACHE_VARIABLE, TRITON_CACHE_VARIABLE = "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR"
TORCH_TAKES_NUMPY_2_FROM = "2.3"
TORCH_TAKES_ANY_SETUPTOOLS_FROM = "2.2"  # Earlier releases import a name that only an old setuptools has.
OLD_SETUPTOOLS = "setuptools<70"


class Incompatibility(NamedTuple):
    """DeepSpeed from `first`, until `fixed`, breaks with `package` from `since`, until `before`."""

    package: str
    since: str
    before: str | None
    first: str
    fixed: str | None


INCOMPATIBILITIES = (
    Incompatibility("pydantic", "2", None, "0", "0.11.2"),
    Incompatibility("pydantic", "0", "2", "0.15.0", None),
    Incompatibility("numpy", "2", None, "0", "0.14.4"),
    Incompatibility("torch", "2.1", None, "0", "0.9.3"),  # C++14.
    Incompatibility("torch", "2.4", None, "0", AVOIDS_PRIVATE_TORCH_NAMES_FROM),
    Incompatibility("torch", "2.14", None, "0", "0.19.5"),  # C++17.
    Incompatibility("torch", "0", "2.5", "0.17.5", "0.17.6"),
    Incompatibility("torch", "0", "2.4", "0.18.7", "0.19.8"),
    Incompatibility("torch", "0", "2.3", "0.15.3", "0.15.4"),  # torch.compiler.is_compiling.
    Incompatibility("triton", "3.2", None, "0.10.0", "0.16.4"),  # Only where no GPU is visible.
    Incompatibility("python", "3.14", None, "0", "0.18.6"),
    Incompatibility("python", "0", "3.10", "0.19.2", "0.19.3"),
    Incompatibility("python", "0", "3.9", "0.19.2", None),
)


def accelerator_env(accelerator: str, deepspeed: str) -> dict[str, str]:
    """The variable that selects the accelerator. Early releases use CUDA anyway, and some fail if it is set."""
    is_the_default = accelerator == "cuda" and between(deepspeed, before=HAS_CPU_FALLBACK_FROM)
    return {} if is_the_default or not accelerator else {"DS_ACCELERATOR": accelerator}


def incompatibilities(deepspeed: str, package: str, version: str) -> list[Incompatibility]:
    return [
        known
        for known in INCOMPATIBILITIES
        if known.package == package and between(version, known.since, known.before)
        if between(deepspeed, known.first, known.fixed)
    ]


def works_with(deepspeed: str, torch: str, python: str) -> bool:
    """Whether this DeepSpeed has no known conflict with that torch or that Python."""
    return not (incompatibilities(deepspeed, "torch", torch) or incompatibilities(deepspeed, "python", python))


def exact(version: str) -> str:
    """A release stands for its last patch, so 0.16 gives 0.16.9."""
    if len(numbers(version)) != 2:
        return version
    return next((patch for patch in LATEST_PATCHES if major_minor(patch) == version), f"{version}.0")


def first_to_accept(package: str, version: str) -> str:
    """The first DeepSpeed from which all work with that version. If the newest does not, it is the oldest."""
    fixes = [
        known.fixed
        for known in INCOMPATIBILITIES
        if known.package == package and between(version, known.since, known.before)
    ]
    return OLDEST_SUPPORTED if None in fixes else max([OLDEST_SUPPORTED, *filter(None, fixes)], key=numbers)


def needs_numpy_1(deepspeed: str, torch: str) -> bool:
    return between(torch, before=TORCH_TAKES_NUMPY_2_FROM) or bool(incompatibilities(deepspeed, "numpy", "2"))


def needs_pydantic_1(deepspeed: str) -> bool:
    return bool(incompatibilities(deepspeed, "pydantic", "2"))


def needs_old_setuptools(torch: str) -> bool:
    return between(torch, before=TORCH_TAKES_ANY_SETUPTOOLS_FROM)


def torch_is_the_older(deepspeed: str, torch: str) -> bool:
    """For a pair that does not work together, whether torch is too old rather than too new."""
    if known := incompatibilities(deepspeed, "torch", torch):
        return known[0].before is not None
    if release := pytorch.release_of(torch):
        return between(deepspeed, release.deepspeed_of_its_day)
    return between(torch, before=OLDEST_TORCH)


def requirement_for(installed: Mapping[str, str], at_least: str = OLDEST_SUPPORTED, before: str = "") -> str:
    """A pip requirement for the DeepSpeed releases not known to break with this torch, Python and numpy."""
    floor, ceiling = _range_for(installed, at_least, before)
    return f"deepspeed>={floor}" + (f",<{ceiling}" if ceiling else "")


def has_release_for(installed: Mapping[str, str], at_least: str = OLDEST_SUPPORTED, before: str = "") -> bool:
    """Whether any release meets `requirement_for`."""
    floor, ceiling = _range_for(installed, at_least, before)
    return not ceiling or between(floor, before=ceiling)


def _range_for(installed: Mapping[str, str], at_least: str, before: str) -> tuple[str, str]:
    floors, ceilings = [at_least], [before] if before else []
    if between(installed.get("torch", ""), "2.6"):
        floors.append(LOADS_CHECKPOINTS_OF_TORCH_2_6_FROM)
    for known in INCOMPATIBILITIES:
        if known.package in ("torch", "python", "numpy") and between(
            installed.get(known.package, ""), known.since, known.before
        ):
            if known.first == "0" and known.fixed:
                floors.append(known.fixed)
            elif known.fixed is None:
                ceilings.append(known.first)
    return max(floors, key=numbers), min(ceilings, key=numbers, default="")


def training_ops(version: str) -> dict[str, dict[str, str]]:
    """The ops that a training job may load, each with the accelerator and backend that it is limited to."""
    return {**{name: {} for name in USUAL_OPTIMIZER_OPS}, **runtime_ops(version)}


def runtime_ops(version: str) -> dict[str, dict[str, str]]:
    """The ops that a training job loads with any optimizer."""
    ops = {
        "deepspeed_shm_comm": {"accelerator": "cpu"},
        "deepspeed_ccl_comm": {"accelerator": "cpu", "backend": "ccl"},
    }
    if between(version, before="0.9.5"):
        ops["utils"] = {}
    return ops


def build_variable(op: str) -> str:
    """The variable that prebuilds this op. An installed DeepSpeed is asked instead, where there is one."""
    return "DS_BUILD_" + _BUILD_VARIABLES.get(op, op.removeprefix("deepspeed_").upper())


def triton_cache(env: Mapping[str, str]) -> str:
    home = env.get("TRITON_HOME") or os.path.join(env.get("HOME") or os.path.expanduser("~"), ".triton")
    return env.get(TRITON_CACHE_VARIABLE) or os.path.join(home, "autotune")
