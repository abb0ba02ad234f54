"""Imports the target's torch and DeepSpeed as the job would, then examines the ops."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import sys
from typing import Any, Iterator

from . import channel, devices, inputs, procfs
from .builders import replaced
from .isolation import Forked, attempt
from .shadowing import CheckoutFinder, ShadowWatch

# These are compiled against one torch, so only importing them shows whether they work.
COMPANIONS = ("torchvision", "torchaudio", "triton")


def run(request: dict[str, Any]) -> None:
    scratch = request["scratch"]
    prepare_imports(request)
    cpu_info = None if request["static"] else identify_cpu_early(scratch)
    watch = ShadowWatch(request["shadows"])
    torch = import_or_report("torch")
    if torch is None:
        return
    gpus = devices.Trial(request)
    report_torch(torch)
    companions = {
        name: Forked(f"import {name}", functools.partial(_import_companion, name), scratch)
        for name in (() if request["static"] else COMPANIONS)
        if importlib.import_module("importlib.util").find_spec(name)
    }
    with triton_hidden_without_a_gpu() if request["runs_elsewhere"] else contextlib.nullcontext():
        deepspeed = import_or_report("deepspeed") if request["has_deepspeed"] else None
    channel.emit(shadows_used=watch.finish())
    if deepspeed is not None and report_deepspeed(deepspeed, scratch):
        if request["gpus"] and request["gpus"]["trains"]:
            _report_memory_query(deepspeed, request["gpus"]["wanted"])
        trial = request["config"] and Forked("config", functools.partial(_try_config, request["config"]), scratch)
        if cpu_info:
            remember_cpu_info(cpu_info)
            importlib.import_module(".ops", __package__).examine(request, gpus)
        if trial:
            channel.stage("try the config")
            found, failure = trial.result()
            inputs.note(found.pop("inputs") if found else ())
            channel.emit(config_trial=found or {"failure": failure})
    gpus.finish()
    _report_companions(companions)
    channel.emit(inputs=inputs.collect(scratch))


def _try_config(request: dict[str, Any]) -> dict[str, Any]:
    return {**importlib.import_module(".config", __package__).examine(request), "inputs": inputs.of_this_process()}


def prepare_imports(request: dict[str, Any]) -> None:
    gc.disable()  # Importing torch makes a million objects and frees almost none.
    sys.meta_path.insert(0, CheckoutFinder(request["checkouts"]))


def identify_cpu_early(scratch: str) -> Forked:
    """Every builder of a CPU op asks py-cpuinfo, which sleeps for a second: let it sleep while torch is imported."""
    return Forked("py-cpuinfo", lambda: importlib.import_module("cpuinfo").get_cpu_info(), scratch)


def import_or_report(name: str) -> Any:
    channel.stage(f"import {name}", module=name)
    module, failure = attempt(f"import {name}", lambda: importlib.import_module(name))
    if failure:
        channel.emit(import_failure=failure)
        channel.emit(missing_files=importlib.import_module(".missing_files", __package__).behind(failure))
    return module


@contextlib.contextmanager
def triton_hidden_without_a_gpu() -> Iterator[None]:
    """Many releases cannot be imported on a login node if triton is installed, because they then ask for the GPU.

    A job on the CPU would fail in the same way, so for that nothing is hidden.
    """
    import torch

    is_for_gpus = (torch.version.cuda or torch.version.hip) and os.environ.get("DS_ACCELERATOR") != "cpu"
    hidden = is_for_gpus and not devices.cuda_starts() and sys.modules.setdefault("triton", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["triton"]


def report_torch(torch: Any) -> None:
    channel.emit(torch=_describe_torch(torch))


def _describe_torch(torch: Any) -> dict[str, Any]:
    distributed = torch.distributed
    backends = [name for name in ("gloo", "nccl", "mpi") if getattr(distributed, f"is_{name}_available", bool)()]
    nccl = attempt("nccl", torch.cuda.nccl.version)[0] if "nccl" in backends else None
    return {
        "version": str(torch.__version__),
        "path": os.path.dirname(torch.__file__),
        "cuda": torch.version.cuda or "",
        "hip": torch.version.hip or "",
        "gpu_code": (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split(),
        "backends": backends,
        "nccl": ".".join(map(str, nccl[:3])) if nccl else "",
        "numpy_failure": attempt("numpy", lambda: torch.zeros(1).numpy())[1],
    }


def report_deepspeed(deepspeed: Any, scratch: str) -> bool:
    channel.stage("choose the accelerator", on_gpu=True)
    accelerator, failure = attempt("import deepspeed", importlib.import_module("deepspeed.accelerator").get_accelerator)
    if failure:
        channel.emit(import_failure=failure)
        return False
    has_gpu = accelerator._name == "cuda" and devices.cuda_starts()
    channel.emit(
        deepspeed={
            "version": deepspeed.__version__,
            "path": os.path.dirname(deepspeed.__file__),
            "accelerator": accelerator._name,
            "backend": accelerator.communication_backend_name(),
            "has_gpu": has_gpu,
            "bf16": attempt("bf16", lambda: _supports_bf16(accelerator))[0],
            "fp16": attempt("fp16", lambda: bool(accelerator.is_fp16_supported()))[0],
            "slots": (attempt("slots", accelerator.device_count)[0] or 0) if accelerator._name == "cpu" else None,
            "creates_triton_cache": any(name.startswith("triton_") for name in os.listdir(scratch)),
        }
    )
    return True


def _report_memory_query(deepspeed: Any, wanted: list[int] | None) -> None:
    """With pynvml installed, ZeRO asks NVML for a GPU by its entry in CUDA_VISIBLE_DEVICES. That takes no context."""
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    if not getattr(sys.modules[type(accelerator).__module__], "pynvml", None):
        return
    failure = attempt("ask NVML", lambda: [accelerator.available_memory(index) for index in devices.indices(wanted)])[1]
    if failure:
        folder = os.path.join(os.path.dirname(deepspeed.__file__), "runtime/zero")
        files = {1: "stage_1_and_2.py", 2: "stage_1_and_2.py", 3: "utils.py"}
        stages = [stage for stage, name in files.items() if "available_memory()" in procfs.read(f"{folder}/{name}")]
        channel.emit(memory_query={"failure": failure, "stages": stages})


def _supports_bf16(accelerator: Any) -> bool:
    """Before Ampere, torch answers by making a tensor. That works on any GPU that is free, and takes a context."""
    import torch

    with replaced(torch, "tensor", lambda *_, **__: None):
        return bool(accelerator.is_bf16_supported())


def remember_cpu_info(early: Forked) -> None:
    channel.stage("identify the CPU")
    answer, failure = early.result()
    if not failure:
        importlib.import_module("cpuinfo").get_cpu_info = lambda: answer  # type: ignore[attr-defined]


def _import_companion(name: str) -> dict[str, Any]:
    module = importlib.import_module(name)
    tools = {"ptxas": "ptxas", "blackwell_ptxas": "ptxas-blackwell"} if name == "triton" else {}
    versions = {fact: _cuda_of_tritons(module, tool) for fact, tool in tools.items()}
    return {**versions, "inputs": inputs.of_this_process()}


def _cuda_of_tritons(triton: Any, tool: str) -> str:
    import re
    import subprocess

    folder = os.path.dirname(triton.__file__)
    bundled = (os.path.join(folder, place, "bin", tool) for place in ("backends/nvidia", "third_party/cuda"))
    for ptxas in (os.environ.get(f"TRITON_{tool.upper().replace('-', '_')}_PATH", ""), *bundled):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            match = re.search(r"release (\d+\.\d+)", subprocess.check_output([ptxas, "--version"], text=True))
            return match[1] if match else ""
    return ""


def _report_companions(children: dict[str, Forked]) -> None:
    companions = {}
    for name, child in children.items():
        channel.stage(f"import {name}", module=name)
        found, failure = child.result()
        inputs.note(found.pop("inputs") if found else ())
        companions[name] = {"failure": failure, **(found or {})}
    channel.emit(companions=companions)
