"""From a machine whose GPUs torch does not reach to the causes."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from dsdoctor._util.phrases import first_line, listing, size
from dsdoctor._util.versions import major
from dsdoctor.facts import Devices, Facts, Failure, Machine, Torch, VariableChange
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Step
from dsdoctor.knowledge.vendors import NVIDIA, vendor_of_the_gpus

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
    DriverStatus.STUB_LIBRARY: "is the toolkit's stub, which is only for linking",
    DriverStatus.SYSTEM_DRIVER_MISMATCH: "does not belong to the loaded driver",
    DriverStatus.COMPAT_NOT_SUPPORTED_ON_DEVICE: "is a compatibility library, which this GPU does not support",
}


class Cause(NamedTuple):
    id: str
    why: str
    details: Details = Details()


def causes_of_no_gpu(facts: Facts, torch: Torch, machine: Machine) -> Iterator[Cause]:
    nvidia, devices = facts.nvidia, facts.devices or Devices()
    vendor = vendor_of_the_gpus(facts) or NVIDIA
    is_nvidia = vendor is NVIDIA
    if not (torch.cuda or torch.hip) or (torch.cuda and not is_nvidia):
        yield Cause("torch.cpu-only-build", f"torch {torch.version} is built without {vendor.platform}")
    if devices.failure and devices.cure and devices.cure.unset:
        yield bad_variable(facts, devices.cure, devices.failure)
    if not is_nvidia or torch.hip:
        return
    if cause := _of_the_driver(facts, torch, machine, devices):
        yield cause
    value = facts.variables.get("CUDA_VISIBLE_DEVICES")
    if value is not None and (unusable := first_unusable_entry(value, nvidia)) and unusable.leaves_none:
        yield Cause("cuda.visible-devices", f"CUDA_VISIBLE_DEVICES={value!r} {unusable.reason}")


def bad_variable(facts: Facts, cure: VariableChange, failure: Failure) -> Cause:
    settings = listing(f"{name}={facts.variables.get(name, '')!r}" for name in cure.unset)
    said = failure.message.partition("Last error:")[2].strip() or failure.message  # NCCL puts its reason last.
    why = f"with {settings}, {STEPS[failure.step]} ({first_line(said, 160)})"
    return Cause("accelerator.bad-variable", why, Details(variables=cure.unset))


STEPS = {
    Step.START_CUDA: "torch cannot start the GPUs",
    Step.KERNEL: "torch cannot run a kernel",
    Step.MATMUL: "a matrix multiplication fails",
    Step.NCCL: "NCCL does not start",
}


def mismatch(machine: Machine) -> str:
    return f"NVIDIA's libraries do not match the loaded kernel module {machine.nvidia_module}".strip()


def _of_the_driver(facts: Facts, torch: Torch, machine: Machine, devices: Devices) -> Cause | None:
    nvidia, status, cure = facts.nvidia, devices.driver_status, devices.cure or VariableChange()
    if cure.drop_folder or cure.add_folder:
        return _wrong_library(devices, cure)
    if nvidia and nvidia.library_mismatch:
        return Cause("driver.library-mismatch", mismatch(machine))
    if status in WRONG_LIBRARY:
        return _wrong_library(devices, cure)
    if status == DriverStatus.SYSTEM_NOT_READY:
        why = "the driver is not ready (error 802). Usually nvidia-fabricmanager is stopped or has another version"
        return Cause("accelerator.device-failed", why, Details(service="nvidia-fabricmanager"))
    if status == DriverStatus.UNKNOWN and nvidia and nvidia.gpus:
        why = "CUDA does not start (error 999) although NVML answers. Usually /dev/nvidia-uvm is missing or stale"
        return Cause("accelerator.device-failed", why, Details(kernel_module="nvidia_uvm"))
    if status == DriverStatus.OUT_OF_MEMORY and machine.address_space.soft is not None:
        limit = machine.address_space
        why = f"CUDA reserves more address space than the {size(limit.soft or 0)} that `ulimit -v` allows"
        return Cause("system.address-space-limit", why, Details(hard_limit=limit.hard))
    if nvidia and 0 < major(nvidia.cuda) < major(torch.cuda):
        why = f"driver {nvidia.driver} (CUDA {nvidia.cuda}) is too old for torch's CUDA {torch.cuda}"
        return Cause("driver.too-old", why)
    if devices.failure and devices.failure.signal:
        return Cause("accelerator.device-failed", f"torch {devices.failure.message} when it tried them")
    if devices.driver_cuda and major(devices.driver_cuda) < major(torch.cuda):
        return Cause("driver.too-old", f"the driver (CUDA {devices.driver_cuda}) is too old for CUDA {torch.cuda}")
    if status == DriverStatus.NO_DEVICE and nvidia and not nvidia.error and not nvidia.gpus:
        why = "the driver works but lists no GPU. Usually the container or the Slurm job was given none"
        return Cause("accelerator.cpu-fallback", why)
    if devices.failure and status is None and torch.cuda:
        return Cause("driver.missing", "the driver's libcuda.so.1 is not found")
    if status != DriverStatus.SUCCESS and (not nvidia or nvidia.error):
        return Cause("driver.missing", "no NVIDIA driver is available here")
    return None


def _wrong_library(devices: Devices, cure: VariableChange) -> Cause:
    library = next((each.path for each in devices.libraries.get(Step.START_CUDA, ())), "libcuda.so.1")
    fault = next((text for status, text in WRONG_LIBRARY.items() if status == devices.driver_status), "does not work")
    drop_folders = (cure.drop_folder,) if cure.drop_folder else ()
    details = Details(library=library, drop_folders=drop_folders, add_folder=cure.add_folder)
    return Cause("driver.library-mismatch", f"torch loads {library}, which {fault}", details)
