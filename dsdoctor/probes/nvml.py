"""What NVIDIA's management library says. It sees every GPU, whatever CUDA_VISIBLE_DEVICES holds."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from typing import Any, Callable

from . import channel, procfs


def run(request: dict[str, Any]) -> None:
    channel.stage("ask the NVIDIA driver", on_gpu=True)
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return
    spec = importlib.util.spec_from_file_location("pynvml", request["pynvml"])
    assert spec and spec.loader
    nvml = sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(nvml)

    def ask(question: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return question(*arguments)
        # WSL, MIG and GeForce cards answer "not supported" or "no permission". WSL's 555 drivers garble the name.
        except (nvml.NVMLError, UnicodeDecodeError):
            return None

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        mismatch = error.value == nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
        channel.emit(nvidia={"error": str(error), "library_mismatch": mismatch})
        return
    gpus = []
    for index in range(ask(nvml.nvmlDeviceGetCount) or 0):
        handle = ask(nvml.nvmlDeviceGetHandleByIndex, index)
        if handle is None:
            continue
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, handle)
        gpus.append(
            {
                "index": index,
                "name": ask(nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
                "uuid": ask(nvml.nvmlDeviceGetUUID, handle) or "",
                "capability": ask(nvml.nvmlDeviceGetCudaComputeCapability, handle),
                "memory": memory and memory.total,
                "mig": bool((ask(nvml.nvmlDeviceGetMigMode, handle) or [0])[0]),
            }
        )
    channel.emit(
        nvidia={
            "driver": ask(nvml.nvmlSystemGetDriverVersion) or "",
            "cuda": cuda_version(ask(nvml.nvmlSystemGetCudaDriverVersion)),
            "gpus": gpus,
            "folder": next((os.path.dirname(path) for path in procfs.mapped_files() if "/libnvidia-ml." in path), ""),
        }
    )


def cuda_version(number: int | None) -> str:
    return f"{number // 1000}.{number % 1000 // 10}" if number else ""
