"""From a machine whose GPUs torch does not reach to the causes."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from dsdoctor._util.phrases import first_line, listing, size
from dsdoctor._util.versions import major
from dsdoctor.facts import Cure, Devices, Facts, Failure, Machine, Torch

from .visible_devices import first_unusable_entry


class DriverStatus(IntEnum):
    """What cuInit returns."""

    SUCCESS = 0
    OUT_OF_MEMORY = 2
    STUB_LIBRARY = 34
    NO_DEVICE = 100
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
    UNKNOWN = 999


WRONG_LIBRARY = {
    DriverStatus.STUB_LIBRARY: "is the toolkit's stub, and only for linking",
    DriverStatus.SYSTEM_DRIVER_MISMATCH: "does not belong to the loaded driver",
    DriverStatus.COMPAT_NOT_SUPPORTED_ON_DEVICE: "is a compatibility library, which this GPU does not support",
}


class Cause(NamedTuple):
    id: str
    why: str
    values: Mapping[str, str] | None = None


def causes_of_no_gpu(facts: Facts, torch: Torch, machine: Machine) -> Iterator[Cause]:
    nvidia, devices = facts.nvidia, facts.devices or Devices()
    is_nvidia = bool(nvidia) or any(sign.vendor == "nvidia" for sign in machine.gpu_signs)
    if not (torch.cuda or torch.hip) or (torch.cuda and not is_nvidia):
        yield Cause("torch.cpu-only-build", f"torch {torch.version} is built without {'CUDA' if is_nvidia else 'ROCm'}")
    if devices.failure and devices.cure and devices.cure.unset:
        yield bad_variable(facts, devices.cure, devices.failure)
    if not is_nvidia or torch.hip:
        return
    if cause := _of_the_driver(facts, torch, machine, devices):
        yield cause
    value = facts.variables.get("CUDA_VISIBLE_DEVICES")
    if value is not None and (unusable := first_unusable_entry(value, nvidia)) and unusable.leaves_none:
        yield Cause("cuda.visible-devices", f"CUDA_VISIBLE_DEVICES={value!r} {unusable.reason}")


def bad_variable(facts: Facts, cure: Cure, failure: Failure) -> Cause:
    settings = listing(f"{name}={facts.variables.get(name, '')!r}" for name in cure.unset)
    said = failure.message.partition("Last error:")[2].strip() or failure.message  # NCCL puts its reason last.
    why = f"with {settings}, {STEPS[failure.step]} ({first_line(said, 160)})"
    return Cause("accelerator.bad-variable", why, {"variables": " ".join(cure.unset)})


STEPS = {
    "start": "torch cannot start the GPUs",
    "kernel": "torch cannot run a kernel",
    "matmul": "a matrix product fails",
    "nccl": "NCCL does not start",
}


def mismatch(machine: Machine) -> str:
    return f"NVIDIA's libraries do not match the loaded kernel module {machine.nvidia_module}".strip()


def _of_the_driver(facts: Facts, torch: Torch, machine: Machine, devices: Devices) -> Cause | None:
    nvidia, status, cure = facts.nvidia, devices.driver_status, devices.cure or Cure()
    if cure.drop_folder or cure.add_folder:
        return _wrong_library(devices, cure)
    if nvidia and nvidia.library_mismatch:
        return Cause("driver.library-mismatch", mismatch(machine))
    if status in WRONG_LIBRARY:
        return _wrong_library(devices, cure)
    if status == DriverStatus.SYSTEM_NOT_READY:
        why = "the driver is not ready (error 802), as when nvidia-fabricmanager is stopped or is of another version"
        return Cause("accelerator.device-failed", why, {"service": "nvidia-fabricmanager"})
    if status == DriverStatus.UNKNOWN and nvidia and nvidia.gpus:
        why = "CUDA does not start (error 999) although NVML answers, as when /dev/nvidia-uvm is missing or stale"
        return Cause("accelerator.device-failed", why, {"module": "nvidia_uvm"})
    if status == DriverStatus.OUT_OF_MEMORY and machine.address_space.soft is not None:
        limit = machine.address_space
        why = f"CUDA reserves more address space than the {size(limit.soft or 0)} that `ulimit -v` allows"
        return Cause("system.address-space-limit", why, {"hard": "" if limit.hard is None else str(limit.hard)})
    if nvidia and 0 < major(nvidia.cuda) < major(torch.cuda):
        why = f"driver {nvidia.driver} (CUDA {nvidia.cuda}) is too old for torch's CUDA {torch.cuda}"
        return Cause("driver.too-old", why)
    if devices.failure and devices.failure.signal:
        return Cause("accelerator.device-failed", f"torch {devices.failure.message} when it tried them")
    if devices.driver_cuda and major(devices.driver_cuda) < major(torch.cuda):
        return Cause("driver.too-old", f"the driver (CUDA {devices.driver_cuda}) is too old for CUDA {torch.cuda}")
    if status == DriverStatus.NO_DEVICE and nvidia and not nvidia.error and not nvidia.gpus:
        why = "the driver works but lists no GPU, as when a container or a Slurm job was given none"
        return Cause("accelerator.cpu-fallback", why)
    if devices.failure and status is None and torch.cuda:
        return Cause("driver.missing", "the driver's libcuda.so.1 is not found")
    if status != DriverStatus.SUCCESS and (not nvidia or nvidia.error):
        return Cause("driver.missing", "no NVIDIA driver is available here")
    return None


def _wrong_library(devices: Devices, cure: Cure) -> Cause:
    library = next((each.path for each in devices.libraries.get("start", ())), "libcuda.so.1")
    fault = next((text for status, text in WRONG_LIBRARY.items() if status == devices.driver_status), "does not work")
    values = {"library": library, "drop_folder": cure.drop_folder, "add_folder": cure.add_folder}
    return Cause("driver.library-mismatch", f"torch loads {library}, which {fault}", values)
