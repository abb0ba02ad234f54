"""The memory that a model's state takes in each ZeRO stage. Activations are not counted."""

from __future__ import annotations

from dataclasses import dataclass

from dsdoctor.facts import Facts, Model
from dsdoctor.knowledge.config import OFFLOADS, offload_device, precision, stage
from dsdoctor.ranks import ranks_per_node, used_devices, world_size

MODES = ((0, "", ""), (1, "", ""), (2, "", ""), (2, "cpu", ""), (3, "", ""), (3, "cpu", ""), (3, "cpu", "cpu"))


@dataclass(frozen=True)
class Estimate:
    """In bytes. The least is what no optimizer or release could do without."""

    stage: int
    offload_optimizer: str
    offload_param: str
    is_the_jobs: bool
    per_gpu: int  # Nothing on the CPU accelerator, where it is part of the host's.
    per_host: int
    least_per_gpu: int
    least_per_host: int
    gpu_has: int | None
    host_has: int | None

    @property
    def name(self) -> str:
        parts = [
            f"{part} on {place}"
            for part, place in (("optimizer", self.offload_optimizer), ("parameters", self.offload_param))
            if place
        ]
        return ", ".join([f"ZeRO-{self.stage}", *parts])

    @property
    def fits(self) -> bool | None:
        pairs = [(need, has) for need, has in ((self.per_gpu, self.gpu_has), (self.per_host, self.host_has)) if need]
        if any(has is not None and need > has for need, has in pairs):
            return False
        return None if any(has is None for _, has in pairs) else True


def estimates(facts: Facts) -> tuple[Estimate, ...]:
    model, config = facts.model, facts.job.settings
    if not model or not model.parameters or model.faults or model.is_quantized:
        return ()
    own = (stage(config), offload_device(config, OFFLOADS[0]), offload_device(config, OFFLOADS[1])) if config else None
    modes = sorted({*MODES, *filter(None, [own])})
    return tuple(_estimate(facts, model, mode, mode == own) for mode in modes)


def _estimate(facts: Facts, model: Model, mode: tuple[int, str, str], is_the_jobs: bool) -> Estimate:
    job, (level, optimizer_on, weights_on) = facts.job, mode
    local = ranks_per_node(facts) or 1
    world = world_size(facts) or local
    # With "auto", or with no config, it may be half precision.
    is_full = (
        job.config
        and job.config.filled
        and precision(job.config.filled) == "fp32"
        and "auto" not in str(job.config.written)
    )
    width = 4 if is_full else 2
    is_adam = (
        not job.config or "adam" in str(job.config.get("optimizer.type", "adam" * (job.framework != "script"))).lower()
    )

    def totals(gradients: int, optimizer: int, gathered: int) -> tuple[int, int]:
        """Per rank: on its device, and offloaded to its host."""
        parts = (
            (width / (world if level == 3 else 1), weights_on),
            (gradients / (world if level >= 2 else 1), optimizer_on if level >= 2 else ""),
            (optimizer / (world if level else 1), optimizer_on),
        )
        device, host = (sum(size for size, place in parts if place == where) for where in ("", "cpu"))
        return int(device * model.parameters) + gathered * (level == 3), int(host * model.parameters)

    master = 4 * (not is_full)
    # As in DeepSpeed's estimators, gradients are reckoned in 32 bits.
    usual = totals(4, master + 8, 4 * model.largest_tensor)
    least = totals(0, 0, 0) if job.trains_part else totals(width, master + 8 * is_adam, 0)
    on_cpu = facts.deepspeed and facts.deepspeed.accelerator == "cpu" and not (job.elsewhere or job.is_static)
    (per_gpu, per_host), (least_per_gpu, least_per_host) = (
        (0, (device + host) * local) if on_cpu else (device, host * local) for device, host in (usual, least)
    )
    memory = facts.machine.memory if facts.machine and not job.elsewhere else None
    gpu_has = min((device.memory for device in used_devices(facts)[:local]), default=None)
    host_has = (memory.cgroup_limit or memory.total) + memory.swap if memory else None
    return Estimate(*mode, is_the_jobs, per_gpu, per_host, least_per_gpu, least_per_host, gpu_has, host_has)
