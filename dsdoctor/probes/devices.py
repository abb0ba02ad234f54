"""Whether the target's torch can really use the job's GPUs: a tiny kernel on each, then cuBLAS and NCCL on one.

No other GPU gets a context, and only one of our processes has contexts at a time, as exclusive mode requires.
"""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from typing import Any

from . import channel, nvml, procfs
from .isolation import Forked, attempt

LIBRARIES = {"start": "libcuda.so", "matmul": "libcublas", "nccl": "libnccl.so"}  # By the step that uses it.
# These describe the whole job and not our single rank, or would make NCCL write to the user's files.
NOT_FOR_A_LONE_RANK = (
    "NCCL_COMM_ID", "NCCL_GRAPH_FILE", "NCCL_DEBUG_FILE", "NCCL_GRAPH_DUMP_FILE", "NCCL_TOPO_DUMP_FILE",
)  # fmt: skip


def run(request: dict[str, Any]) -> None:
    channel.stage("import torch", module="torch")
    if attempt("import torch", lambda: __import__("torch"))[0] and _is_built_for_gpus():
        channel.stage("try the GPUs", on_gpu=True)
        channel.emit(devices=_examine(**request["gpus"]))


class Trial:
    """Runs in a child, which shares the import of torch. The child's CUDA contexts end with it.

    Start it before torch is asked anything about CUDA, or it reports nothing and the probe `devices` has to run.
    """

    def __init__(self, request: dict[str, Any]) -> None:
        self._child = None
        self._working: list[int] = []
        if request["gpus"] is not None and _is_built_for_gpus():
            self._child = Forked("start", functools.partial(_examine_after_a_fork, request["gpus"]), request["scratch"])

    def finish(self) -> list[int]:
        """The job's GPUs that ran the kernel. None of our processes holds them any more."""
        child, self._child = self._child, None
        if child:
            channel.stage("try the GPUs", on_gpu=True)
            found, crash = child.result()
            if found or crash:
                channel.emit(devices=found or {"failure": crash})
            visible = (found or {}).get("visible", ())
            self._working = [device["index"] for device in visible if device["free"] is not None]
        return self._working


def _is_built_for_gpus() -> bool:
    import torch

    return bool(torch.version.cuda or torch.version.hip)


@functools.lru_cache(maxsize=None)
def cuda_starts() -> bool:
    """`torch.cuda.is_available()` may only ask NVML, which answers even when CUDA cannot start. No context is made."""
    import torch

    return _is_built_for_gpus() and attempt("start", torch.cuda.init)[1] is None


def indices(wanted: list[int] | None) -> list[int]:
    """The wanted GPUs that exist. If `wanted` is None, all GPUs are wanted."""
    import torch

    # torch.cuda.device_count() may answer from NVML, which counts MIG slices that one process cannot use.
    count = torch._C._cuda_getDeviceCount() if cuda_starts() else 0
    return [index for index in range(count) if wanted is None or index in wanted]


def take_one(candidates: list[int]) -> int | None:
    """Selects the first GPU that accepts a context and is of the same kind as the first in the list."""
    import torch

    for index in candidates:
        is_alike = torch.cuda.get_device_capability(index) == torch.cuda.get_device_capability(candidates[0])
        if is_alike and attempt("kernel", functools.partial(_run_kernel, index))[1] is None:
            return index
    return None


def _examine_after_a_fork(gpus: dict[str, Any]) -> dict[str, Any] | None:
    import torch

    return None if torch.cuda._is_in_bad_fork() else _examine(**gpus)


def _examine(wanted: list[int] | None, trains: bool) -> dict[str, Any]:
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        failure = attempt("start", torch.cuda.init)[1]
    if failure:
        failure["output"] = "\n".join([*(str(warning.message) for warning in caught), failure["output"]])
        return {"failure": failure, **_ask_the_driver(), "libraries": _libraries()}
    used = indices(wanted)
    visible = [_describe(index, index in used) for index in indices(None)]
    found: dict[str, Any] = {"visible": visible, "nccl": _nccl_version()}
    working = [device for device in visible if device["free"] is not None]
    if trains and working:
        index = max(working, key=lambda device: device["free"])["index"]
        torch.cuda.set_device(index)
        found["library_failure"] = attempt("matmul", _multiply)[1] or attempt("nccl", _all_reduce)[1]
    return {**found, "libraries": _libraries()}


def _describe(index: int, is_used: bool) -> dict[str, Any]:
    import torch

    properties = torch.cuda.get_device_properties(index)
    free, failure = attempt("kernel", functools.partial(_run_kernel, index)) if is_used else (None, None)
    return {
        "index": index,
        "name": properties.name,
        "capability": [properties.major, properties.minor],
        "memory": properties.total_memory,
        "shares_host_memory": bool(properties.is_integrated),
        "is_used": is_used,
        "free": free,
        "failure": failure,
    }


def _run_kernel(index: int) -> int:
    """Returns the free memory afterwards, in bytes."""
    import torch

    torch.cuda.set_device(index)  # Otherwise some releases also make a context on GPU 0.
    total = (torch.arange(8, device=f"cuda:{index}") * 2).sum().item()
    if total != 56:
        raise ArithmeticError(f"a sum that is 56 came out as {total}")
    return int(torch.cuda.mem_get_info(index)[0])


def _multiply() -> None:
    import torch

    for dtype in (torch.float32, torch.float16):
        ones = torch.ones(8, 8, dtype=dtype, device="cuda")
        total = (ones @ ones + torch.nn.functional.linear(ones, ones, ones[0])).sum().item()  # The second is cuBLASLt.
        if total != 1088:
            raise ArithmeticError(f"a matrix product that sums to 1088 came out as {total}")


def _all_reduce() -> None:
    """NCCL reads its settings, and picks its interface and network, even for one rank."""
    import torch

    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_nccl_available()):
        return
    for name in NOT_FOR_A_LONE_RANK:
        os.environ.pop(name, None)
    os.environ["NCCL_RAS_ENABLE"] = "0"  # It would take the port on which a running job is monitored.
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    values = torch.ones(8, device="cuda")
    distributed.all_reduce(values)
    values.sum().item()


def _ask_the_driver() -> dict[str, Any]:
    """The driver's error code for a failed start. torch's message for it differs from release to release."""
    import torch

    driver = attempt("start", lambda: ctypes.CDLL("libcuda.so.1"))[0] if torch.version.cuda else None
    if driver is None:
        return {}
    cuda = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(cuda))
    return {"driver_status": driver.cuInit(0), "driver_cuda": nvml.cuda_version(cuda.value)}


def _libraries() -> dict[str, list[dict[str, str]]]:
    """The copies that the loader chose. They may differ from those that came with torch or with the driver."""
    mapped = sorted(procfs.mapped_files())
    return {
        step: [
            {"path": path, "folder": _folder_on_the_path(path, name)}
            for path in mapped
            if os.path.basename(path).startswith(name)
        ]
        for step, name in LIBRARIES.items()
    }


def _folder_on_the_path(library: str, name: str) -> str:
    """The entry of LD_LIBRARY_PATH that leads to the library, perhaps through a link."""
    for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        links = (os.path.join(folder, file) for file in procfs.listdir(folder) if file.startswith(name))
        if library in map(os.path.realpath, links):
            return folder
    return ""


def _nccl_version() -> str:
    for library in _libraries()["nccl"]:
        code = ctypes.c_int()
        ctypes.CDLL(library["path"]).ncclGetVersion(ctypes.byref(code))
        major, rest = divmod(code.value, 10000 if code.value >= 20900 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"
    return ""
