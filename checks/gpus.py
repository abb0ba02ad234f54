"""The GPUs that torch sees. The kernel that ran on each decides; NVML and tables only explain."""

import re
from collections import Counter
from collections.abc import Iterator

from dsdoctor.facts import DeepSpeed, Device, Facts, Failure, Job, Torch
from dsdoctor.findings import Finding, fail_if, ok, problem, warn
from dsdoctor.knowledge.cuda import architecture, runs_on
from dsdoctor.phrases import first_line, listing, size
from dsdoctor.plugins import check
from dsdoctor.ranks import used_devices

from ._visible_devices import first_unusable_entry

# Our own probes' contexts, and a desktop, take less than both.
OCCUPIED_SHARE, OCCUPIED_BYTES = 0.2, 2 << 30
BUSY = re.compile(r"out of memory|busy or unavailable")


@check("accelerator.kernels", "cuda.no-kernel-image", "accelerator.device-failed", "driver.too-old", on_node=True)
def kernels(facts: Facts, job: Job, torch: Torch) -> Iterator[Finding]:
    """A tiny kernel runs on every visible GPU."""
    devices = used_devices(facts)
    working = [device for device in devices if not device.failure]
    causes: dict[tuple[str, str], list[Device]] = {}
    for device in devices:
        if device.failure and not BUSY.search(device.failure.message):
            causes.setdefault(_cause(torch, device, device.failure), []).append(device)
    for (id, why), failed in causes.items():
        summary = (
            f"torch cannot run a kernel on GPU {listing(str(each.index) for each in failed)} ({failed[0].name}): {why}."
        )
        evidence = failed[0].failure.evidence if failed[0].failure else []
        yield problem(fail_if(job.trains), id, summary, evidence, values={"working": _selection(facts, working)})
    if working:
        counts = Counter(f"{device.name} ({size(device.memory)})" for device in working)
        driver = f", driver {facts.nvidia.driver}" if facts.nvidia and facts.nvidia.driver and not torch.hip else ""
        yield ok(listing(f"{count} x {name}" for name, count in counts.items()) + driver)


def _cause(torch: Torch, device: Device, failure: Failure) -> tuple[str, str]:
    gpu = architecture(device.capability)
    if torch.cuda and ("no kernel image" in failure.message or (torch.gpu_code and not runs_on(torch.gpu_code, gpu))):
        return (
            "cuda.no-kernel-image",
            f"it is sm_{gpu}, and torch {torch.version} has code for {' '.join(torch.gpu_code)}",
        )
    if torch.cuda and re.search(r"unsupported toolchain|driver version is insufficient", failure.message):
        return "driver.too-old", f"the driver cannot compile the PTX of CUDA {torch.cuda}"
    return "accelerator.device-failed", first_line(failure.message, 200)


def _selection(facts: Facts, devices: list[Device]) -> str:
    """The value for CUDA_VISIBLE_DEVICES that keeps these, within what the job was given."""
    given = facts.variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return ",".join(
        given[each.index].strip() if given[0] and each.index < len(given) else str(each.index) for each in devices
    )


@check("accelerator.occupancy", "accelerator.gpu-occupied", on_node=True)
def occupancy(facts: Facts, job: Job) -> Iterator[Finding]:
    """No other process holds much of a GPU's memory."""
    devices, occupied = used_devices(facts), {}
    for device in devices if job.trains else ():
        if device.failure and BUSY.search(device.failure.message):
            occupied[device.index] = f"GPU {device.index} accepts no further process"
        elif device.free is not None and device.memory - device.free > max(
            OCCUPIED_BYTES, OCCUPIED_SHARE * device.memory
        ):
            occupied[device.index] = f"GPU {device.index} has {size(device.free)} of {size(device.memory)} free"
    if occupied:
        idle = [device for device in devices if device.index not in occupied and not device.failure]
        summary = f"Other processes are using GPUs: {listing(occupied.values())}."
        yield warn("accelerator.gpu-occupied", summary, occupied.values(), values={"working": _selection(facts, idle)})


@check("accelerator.visible-devices", "cuda.visible-devices", on_node=True)
def visible_devices(facts: Facts, torch: Torch) -> Iterator[Finding]:
    """Every entry of CUDA_VISIBLE_DEVICES names a GPU."""
    value, devices = facts.variables.get("CUDA_VISIBLE_DEVICES"), used_devices(facts)
    unusable = first_unusable_entry(value or "", facts.nvidia)
    if facts.job.launch and facts.job.launch.slots:
        return  # The launcher sets it, and its slots are judged with the launch.
    if value and unusable and torch.cuda and 0 < len(devices) < len(value.split(",")):
        yield warn(
            "cuda.visible-devices", f"CUDA_VISIBLE_DEVICES={value!r} {unusable.reason}; torch sees {len(devices)}."
        )


@check("accelerator.bf16", "config.bf16-unsupported", on_node=True)
def bf16(facts: Facts, job: Job, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """DeepSpeed accepts bf16 on this accelerator."""
    if not job.trains or deepspeed.bf16 is None or (deepspeed.accelerator == "cuda" and not deepspeed.has_gpu):
        return
    if deepspeed.bf16:
        yield ok("bf16")
    elif not job.config:
        where = listing(device.name for device in used_devices(facts)) or f"the {deepspeed.accelerator} accelerator"
        yield warn("config.bf16-unsupported", f"DeepSpeed refuses bf16 on {where}; a job that asks for it will stop.")
