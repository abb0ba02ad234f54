"""How many ranks a job has, which for some launchers depends on the devices that were found."""

from __future__ import annotations

from dsdoctor.facts import Device, Facts, Job
from dsdoctor.facts.job import Launcher


def visible_devices(facts: Facts) -> tuple[Device, ...]:
    is_not_cuda = facts.deepspeed and facts.deepspeed.accelerator != "cuda"
    return facts.devices.visible if facts.devices and not is_not_cuda else ()


def used_devices(facts: Facts) -> tuple[Device, ...]:
    """The devices that the ranks will use. Only these were tested."""
    return tuple(device for device in visible_devices(facts) if device.is_used)


def ranks_per_node(facts: Facts) -> int | None:
    job, launch, gpus = facts.job, facts.job.launch, len(visible_devices(facts))
    if launch and launch.ranks_per_node:
        return launch.ranks_per_node
    if launch and launch.launcher is Launcher.PYTHON and launch.ranks and launch.nodes == 1:
        return launch.ranks
    if launch is None and job.hostfile and job.hostfile.hosts:
        return min(job.hostfile.hosts.values())
    if job.ranks:
        # --ranks counts all nodes, so more ranks than GPUs means several nodes.
        return min(job.ranks, gpus or job.ranks)
    if job.is_static or job.elsewhere or (launch and not launch.one_per_device):
        return None
    devices: int | None = gpus
    if not gpus and facts.deepspeed and launch and launch.launcher is Launcher.DEEPSPEED:
        devices = facts.deepspeed.slots
    are_hidden = gpus and "CUDA_VISIBLE_DEVICES" in facts.variables
    excluded = len(launch.excluded_slots) if launch and not are_hidden else 0
    return max(1, devices - excluded) if devices else None


def has_several_nodes(job: Job) -> bool:
    """This is also true if the number of nodes is unknown."""
    return bool((job.launch and job.launch.nodes != 1) or (job.hostfile and len(job.hostfile.hosts) > 1))


def world_size(facts: Facts) -> int | None:
    job, launch = facts.job, facts.job.launch
    if job.ranks:
        return job.ranks
    if launch is None:
        slots = sum(job.hostfile.hosts.values()) if job.hostfile else 0
        return slots or None
    per_node = ranks_per_node(facts)
    return launch.ranks or (launch.nodes and per_node and launch.nodes * per_node)
