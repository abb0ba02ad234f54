"""The machine that the ops are meant for."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
import sysconfig
import types
from typing import Any, Iterator

from .. import devices, processors
from .plan import Plan

NO_GPU = "there is no GPU here"
NO_FREE_GPU = "no GPU here is free and working"


def choose(request: dict[str, Any]) -> dict[str, Any]:
    """Returns the `Destination` fact. It sets TORCH_CUDA_ARCH_LIST if the ops are for this machine's GPUs."""
    import torch

    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()._name
    is_nvidia = accelerator == "cuda" and bool(torch.version.cuda)
    has_gpu = accelerator == "cuda" and devices.cuda_starts()
    gpus = sorted({torch.cuda.get_device_capability(index) for index in devices.indices(None)} if has_gpu else ())
    if os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip():
        gpus_chosen_by = "--arch" if request["arch_given"] else "TORCH_CUDA_ARCH_LIST"
    elif is_nvidia and gpus:
        gpus_chosen_by = "this machine's GPUs"
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join("{}.{}".format(*gpu) for gpu in gpus) + "+PTX"
    else:
        gpus_chosen_by = "DeepSpeed's default"
        os.environ.pop("TORCH_CUDA_ARCH_LIST", None)

    if request["cpu"]:
        cpu, cpu_chosen_by = request["cpu"], "--cpu"
    elif request["wheel"] or request["arch_given"] or (accelerator == "cuda" and not has_gpu):
        cpu = next((kind for kind in ("avx2", "baseline") if kind in processors.kinds_here()), "native")
        cpu_chosen_by = "the default for " + ("a wheel" if request["wheel"] else "another machine")
    else:
        cpu, cpu_chosen_by = "native", "this machine's"
    python = "cp{}{}".format(*sys.version_info)
    return {
        "accelerator": accelerator,
        "is_in_doubt": bool(torch.version.cuda) and accelerator == "cpu" and not os.environ.get("DS_ACCELERATOR"),
        "cpu": cpu,
        "cpu_chosen_by": cpu_chosen_by,
        "gpus_chosen_by": gpus_chosen_by,
        "gpu_here": "sm_{}{}".format(*torch.cuda.get_device_capability(0)) if gpus else "",
        "wheel_tag": f"{python}-{python}{sys.abiflags}-{sysconfig.get_platform().replace('-', '_')}",
    }


def why_not_run_here(plan: Plan, machine: dict[str, Any]) -> str:
    lacking, gpu = processors.lacking_here(plan.cpu_features), machine["gpu_here"]
    if lacking:
        return f"this processor lacks {'avx512f' if 'avx512f' in lacking else lacking[0]}"
    if plan.gpu_code and gpu not in [code.rstrip("af") for code in plan.gpu_code]:
        return f"this GPU is {gpu}" if gpu else NO_GPU
    return ""


def only_fails_here(failure: dict[str, Any], plan: Plan, machine: dict[str, Any]) -> bool:
    """Whether loading failed only because this is not the machine that the op is for."""
    if failure.get("signal") == "SIGILL":
        return bool(processors.lacking_here(plan.cpu_features))
    return not machine["gpu_here"] and bool(re.search(r"libcuda\.so\S*: cannot open", failure["message"]))


def record(accelerator: str) -> dict[str, Any]:
    """Returns what DeepSpeed's setup.py would record for this torch. DeepSpeed checks it when it loads an op."""
    import torch

    versions = {"version": torch.__version__, "cuda_version": torch.version.cuda, "hip_version": torch.version.hip}
    torch_info = {name: ".".join((version or "0.0").split(".")[:2]) for name, version in versions.items()}
    return {"accelerator_name": accelerator, "torch_info": torch_info}


@contextlib.contextmanager
def seen_by_builders(cpu: str) -> Iterator[None]:
    """Builders choose their vector code, and whether they are compatible, by what py-cpuinfo tells them."""
    if cpu == "native":
        yield
        return
    answer = {"arch": "X86_64" if os.uname().machine == "x86_64" else "ARM_8", "flags": processors.features_of(cpu)}
    stand_in: Any = types.ModuleType("cpuinfo")
    stand_in.get_cpu_info = lambda: answer
    real, sys.modules["cpuinfo"] = sys.modules.get("cpuinfo"), stand_in
    remembered: Any = getattr(importlib.import_module("deepspeed.ops.op_builder.builder"), "_cpu_info", None)
    if hasattr(remembered, "cache_clear"):
        remembered.cache_clear()
    try:
        yield
    finally:
        del sys.modules["cpuinfo"]
        if real:
            sys.modules["cpuinfo"] = real
