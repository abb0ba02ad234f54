"""Whether the target's torch can really use each GPU: one tiny kernel on every visible device."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from typing import Any

from . import channel, procfs
from .isolation import attempt


def run(request: dict[str, Any]) -> None:
    channel.stage("import torch")
    torch, failure = attempt("import torch", lambda: __import__("torch"))
    if failure or not (torch.version.cuda or torch.version.hip):
        return
    channel.stage("start the GPU driver")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, failure = attempt("start the GPU driver", torch.cuda.init)
    if failure:
        failure["output"] = "\n".join([*(str(warning.message) for warning in caught), failure["output"]])
        channel.emit(devices={"failure": failure})
        return
    visible = []
    # torch.cuda.device_count() may answer from NVML, which counts MIG slices that one process cannot use.
    for index in range(torch._C._cuda_getDeviceCount()):
        channel.stage(f"run a kernel on GPU {index}")
        properties = torch.cuda.get_device_properties(index)
        free, failure = attempt("kernel", functools.partial(_run_kernel, torch, index))
        visible.append(
            {
                "index": index,
                "name": properties.name,
                "capability": [properties.major, properties.minor],
                "memory": properties.total_memory,
                "free": free,
                "failure": failure,
            }
        )
    channel.emit(devices={"visible": visible, **_loaded_nccl()})


def _run_kernel(torch: Any, index: int) -> int:
    total = (torch.arange(8, device=f"cuda:{index}") * 2).sum().item()
    if total != 56:
        raise ArithmeticError(f"a sum that is 56 came out as {total}")
    return int(torch.cuda.mem_get_info(index)[0])


def _loaded_nccl() -> dict[str, str]:
    """The NCCL that the loader chose, which need not be the one that torch was built with."""
    for path in procfs.mapped_files():
        if os.path.basename(path).startswith("libnccl.so"):
            code = ctypes.c_int()
            ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code))
            major, rest = divmod(code.value, 10000 if code.value >= 20900 else 1000)
            return {"nccl": f"{major}.{rest // 100}.{rest % 100}", "nccl_path": path}
    return {}
