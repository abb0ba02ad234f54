"""The job's GPUs. What ran on each decides; NVML and tables only explain."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from dsdoctor._util.phrases import first_line, listing, size
from dsdoctor.facts import DeepSpeed, Device, Facts, Failure, Job, MemoryQuery, Torch, VariableChange
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Launcher, NoteKind, SlotSource
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, unexplained, warn
from dsdoctor.knowledge.config import OFFLOADS, offload_device, stage
from dsdoctor.knowledge.cuda import architecture, runs_on
from dsdoctor.knowledge.ranks import has_several_nodes, used_devices, visible_devices
from dsdoctor.plugins import check

from .._diagnosis.driver import STEPS, bad_variable
from .._diagnosis.visible_devices import first_unusable_entry

# Our own probe's context, and a desktop, take less than both.
OCCUPIED_SHARE, OCCUPIED_BYTES = 0.2, 2 << 30
ROOM_FOR_LIBRARIES = 1 << 30  # cuBLAS and NCCL have several ways of saying that they found less.


@check(
    "accelerator.kernels",
    "cuda.no-kernel-image",
    "accelerator.device-failed",
    "accelerator.bad-variable",
    "driver.too-old",
    on_node=True,
)
def kernels(facts: Facts, job: Job, torch: Torch) -> Iterator[Finding]:
    """A tiny kernel runs on every GPU that the job uses."""
    devices, cure = used_devices(facts), _cure(facts)
    causes: dict[tuple[str, str], list[Device]] = {}
    if cure.unset and devices and (failure := devices[0].failure):
        yield _with_bad_variable(facts, job, failure)
        return
    for device in devices:
        if device.failure and not _is_busy(device.failure):
            causes.setdefault(_cause(torch, device, device.failure), []).append(device)
    for (id, why), failed in causes.items():
        names = listing(_name(facts, each) for each in failed)
        summary = f"torch cannot run a kernel on GPU {names} ({failed[0].name}): {why}."
        evidence = failed[0].failure.evidence if failed[0].failure else []
        yield problem(fail_if(job.trains), id, summary, evidence, details=_without(facts, failed))
    if working := [device for device in devices if not device.failure]:
        counts = Counter(f"{device.name} ({size(device.memory)})" for device in working)
        driver = f", driver {facts.nvidia.driver}" if facts.nvidia and facts.nvidia.driver and not torch.hip else ""
        yield ok(listing(f"{count} x {name}" for name, count in counts.items()) + driver)


def _is_busy(failure: Failure) -> bool:
    return bool(failure.cause("accelerator.gpu-occupied", "cuda.out-of-memory"))


def _cure(facts: Facts) -> VariableChange:
    return (facts.devices and facts.devices.cure) or VariableChange()


def _with_bad_variable(facts: Facts, job: Job, failure: Failure) -> Finding:
    cause = bad_variable(facts, _cure(facts), failure)
    details = replace(cause.details, several_nodes=has_several_nodes(job))
    summary = f"{cause.why[0].upper()}{cause.why[1:]}."
    return problem(fail_if(job.trains), cause.id, summary, failure.evidence, details=details)


def _cause(torch: Torch, device: Device, failure: Failure) -> tuple[str, str]:
    gpu = architecture(device.capability)
    if torch.cuda and (failure.cause("cuda.no-kernel-image") or (torch.gpu_code and not runs_on(torch.gpu_code, gpu))):
        return (
            "cuda.no-kernel-image",
            f"it is sm_{gpu}, and torch {torch.version} has code for {' '.join(torch.gpu_code)}",
        )
    if torch.cuda and failure.cause("driver.too-old"):
        return "driver.too-old", f"the driver cannot compile the PTX of CUDA {torch.cuda}"
    return "accelerator.device-failed", first_line(failure.message, 200)


def _name(facts: Facts, device: Device) -> str:
    """As the user knows it: its entry of CUDA_VISIBLE_DEVICES, or else its number."""
    given = facts.variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return given[device.index].strip() if given[0] and device.index < len(given) else str(device.index)


def _without(facts: Facts, unwanted: Collection[Device]) -> Details:
    """For the recipe: the GPUs that are left of those that the job was given, and how its launcher is told of them."""
    left = [each for each in visible_devices(facts) if each not in unwanted and not each.failure]
    launch = facts.job.launch
    is_chosen_by_flags = (
        launch and launch.launcher is Launcher.DEEPSPEED and launch.slots_from is not SlotSource.CUDA_VISIBLE_DEVICES
    )
    return Details(
        working=",".join(_name(facts, each) for each in left),
        chosen_by_flags=bool(launch and is_chosen_by_flags and (launch.slots or launch.excluded_slots)),
    )


@check("accelerator.occupancy", "accelerator.gpu-occupied", on_node=True)
def occupancy(facts: Facts, job: Job) -> Iterator[Finding]:
    """Each of the job's GPUs takes a rank, and no other process holds much of its memory."""
    if not job.trains or _cure(facts).unset:
        return
    closed, crowded = {}, {}
    for device in used_devices(facts):
        if device.failure and _is_busy(device.failure):
            closed[device] = f"GPU {_name(facts, device)} does not accept another process"
        elif device.free is not None:
            room = f"GPU {_name(facts, device)} has {size(device.free)} of {size(device.memory)} free"
            if _libraries_lacked_room(facts):
                closed[device] = f"{room}, too little to start a rank"
            elif _is_crowded(device, device.free):
                crowded[device] = room
    if occupied := closed | crowded:
        summary = f"Other processes are using GPUs: {listing(occupied.values())}."
        details = _without(facts, occupied)
        yield problem(
            fail_if(closed and not job.has_note(NoteKind.KILLS)),
            "accelerator.gpu-occupied",
            summary,
            occupied.values(),
            details=details,
        )


def _is_crowded(device: Device, free: int) -> bool:
    """Where the GPU shares the host's memory, the page cache counts as used."""
    return not device.shares_host_memory and device.memory - free > max(OCCUPIED_BYTES, OCCUPIED_SHARE * device.memory)


def _libraries_lacked_room(facts: Facts) -> bool:
    """They were tried on the GPU that has the most."""
    most = max((device.free or 0 for device in used_devices(facts)), default=0)
    return bool(
        facts.devices and facts.devices.library_failure and not facts.devices.cure and most < ROOM_FOR_LIBRARIES
    )


@check(
    "accelerator.libraries",
    "accelerator.bad-variable",
    "accelerator.library-failed",
    "nccl.socket-interface",
    "torch.cuda-libs-shadowed",
    on_node=True,
)
def libraries(facts: Facts, job: Job) -> Iterator[Finding]:
    """cuBLAS multiplies matrices, and NCCL starts with the job's variables."""
    failure, cure = facts.devices and facts.devices.library_failure, _cure(facts)
    if not (facts.devices and failure and used_devices(facts)) or _libraries_lacked_room(facts):
        return
    if cure.unset == ("NCCL_SOCKET_IFNAME",):
        value = facts.variables.get("NCCL_SOCKET_IFNAME")
        interfaces = listing(facts.machine.interfaces if facts.machine else (), 8)
        summary = f"NCCL_SOCKET_IFNAME={value!r} names no working interface. This machine has {interfaces}."
        details = Details(variable="NCCL_SOCKET_IFNAME", several_nodes=has_several_nodes(job))
        yield fail("nccl.socket-interface", summary, failure.evidence, details=details)
    elif cure.unset:
        yield _with_bad_variable(facts, job, failure)
    elif cure.drop_folder:
        rivals = listing(each.path for each in facts.devices.libraries[failure.step] if each.folder == cure.drop_folder)
        summary = f"LD_LIBRARY_PATH makes torch load {rivals}, and then {STEPS[failure.step]}."
        details = Details(variable="LD_LIBRARY_PATH", drop_folders=(cure.drop_folder,))
        yield fail("torch.cuda-libs-shadowed", summary, failure.evidence, details=details)
    else:
        summary = f"The GPU runs kernels, but {STEPS[failure.step]}: {first_line(failure.message, 200)}."
        yield unexplained(fail("accelerator.library-failed", summary, failure.evidence))


@check("accelerator.visible-devices", "cuda.visible-devices", on_node=True)
def entries(facts: Facts, torch: Torch) -> Iterator[Finding]:
    """Every entry of CUDA_VISIBLE_DEVICES names a GPU."""
    value, devices = facts.variables.get("CUDA_VISIBLE_DEVICES"), visible_devices(facts)
    unusable = first_unusable_entry(value or "", facts.nvidia)
    if facts.job.launch and facts.job.launch.slots:
        return  # The launcher sets it, and its slots are judged with the launch.
    if value and unusable and torch.cuda and 0 < len(devices) < len(value.split(",")):
        yield warn(
            "cuda.visible-devices", f"CUDA_VISIBLE_DEVICES={value!r} {unusable.reason}; torch sees {len(devices)}."
        )


@check("accelerator.memory-query", "accelerator.nvml-query-failed", on_node=True)
def memory_query(facts: Facts, job: Job) -> Iterator[Finding]:
    """ZeRO can ask NVML for the free memory of each rank's GPU."""
    query = facts.memory_query
    if not query or (asks := _zero_asks(job, query)) is False:
        return
    value = facts.variables.get("CUDA_VISIBLE_DEVICES")
    setting = f"With CUDA_VISIBLE_DEVICES={value!r}, " if value else ""
    summary = f"{setting}DeepSpeed cannot ask pynvml for a GPU's memory: {first_line(query.failure.message, 160)}."
    details = Details(working=_by_number(facts, value or ""))
    yield problem(fail_if(asks), "accelerator.nvml-query-failed", summary, query.failure.evidence, details=details)


def _by_number(facts: Facts, visible: str) -> str:
    """The same GPUs as that value of CUDA_VISIBLE_DEVICES names. Empty if one of them cannot be identified."""
    numbers = []
    for entry in filter(None, re.split(r"[,; ]", visible)):
        matching = [str(gpu.index) for gpu in facts.nvidia.gpus if gpu.uuid.startswith(entry)] if facts.nvidia else []
        if not entry.isdecimal() and len(matching) != 1:
            return ""
        numbers.append(entry if entry.isdecimal() else matching[0])
    return ",".join(numbers)


def _zero_asks(job: Job, query: MemoryQuery) -> bool | None:
    if not query.stages:
        return False
    if not (job.config and job.settings and job.config.knows("zero_optimization.stage")):
        return None
    keeps_weights_off_the_gpu = offload_device(job.settings, OFFLOADS[1])
    return stage(job.settings) in query.stages and not keeps_weights_off_the_gpu


@check("accelerator.bf16", "config.bf16-unsupported", on_node=True)
def bf16(facts: Facts, job: Job, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """DeepSpeed accepts bf16 on this accelerator."""
    if not job.trains or deepspeed.bf16 is None or (deepspeed.accelerator == "cuda" and not deepspeed.has_gpu):
        return
    if deepspeed.bf16:
        yield ok("bf16")
    elif not job.config:
        where = listing(device.name for device in used_devices(facts)) or f"the {deepspeed.accelerator} accelerator"
        yield warn(
            "config.bf16-unsupported", f"DeepSpeed does not support bf16 on {where}. A job that uses bf16 will stop."
        )
