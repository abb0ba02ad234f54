"""The memory that a model's state takes in each ZeRO stage. Activations are not counted."""

from __future__ import annotations

from dataclasses import dataclass

from dsdoctor.facts import Facts, Model
from dsdoctor.facts.job import Config, Job
from dsdoctor.knowledge.config import OFFLOADS, PRECISION_KEYS, offload_device, precision, stage
from dsdoctor.knowledge.ranks import ranks_per_node, used_devices, world_size

ADAM_STATE = 8  # Bytes for each parameter.
MODES = ((0, "", ""), (1, "", ""), (2, "", ""), (2, "cpu", ""), (3, "", ""), (3, "cpu", ""), (3, "cpu", "cpu"))


@dataclass(frozen=True)
class Estimate:
    """Sizes are in bytes. The `least_` sizes are lower bounds that hold for every optimizer and release."""

    stage: int
    offload_optimizer: str
    offload_param: str
    is_the_jobs: bool
    per_gpu: int  # Zero on the CPU accelerator, where `per_host` includes it.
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
    def offload_blocks(self) -> tuple[str, ...]:
        return tuple(block for block in ("offload_optimizer", "offload_param") if getattr(self, block))

    @property
    def cannot_fit(self) -> bool:
        pairs = ((self.least_per_gpu, self.gpu_has), (self.least_per_host, self.host_has))
        return any(has is not None and least > has for least, has in pairs)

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
    jobs_mode = None
    mode_keys = ("zero_optimization.stage", *(f"{block}.device" for block in OFFLOADS))
    if config and facts.job.config and facts.job.config.knows(*mode_keys):
        jobs_mode = (stage(config), offload_device(config, OFFLOADS[0]), offload_device(config, OFFLOADS[1]))
    modes = sorted({*MODES, *filter(None, [jobs_mode])})
    return tuple(_estimate(facts, model, mode, mode == jobs_mode) for mode in modes)


def _is_fp32(config: Config | None) -> bool:
    """An unknown precision may be half precision, so it does not count."""
    return bool(config and config.filled and precision(config.filled) == "fp32" and config.knows(*PRECISION_KEYS))


def _may_lack_adam(job: Job) -> bool:
    """If the config names no optimizer, the Trainer and accelerate use Adam, but a script may use any."""
    if not job.config:
        return False
    kind = job.config.get("optimizer.type")
    return job.framework.script_initializes if kind is None else "adam" not in str(kind).lower()


def _estimate(facts: Facts, model: Model, mode: tuple[int, str, str], is_the_jobs: bool) -> Estimate:
    job, (level, optimizer_on, weights_on) = facts.job, mode
    local = ranks_per_node(facts) or 1
    world = world_size(facts) or local
    width, master = (4, 0) if _is_fp32(job.config) else (2, 4)  # Bytes for a weight, and for its 32-bit copy.

    def totals(gradients: int, optimizer: int, gathered: int) -> tuple[int, int]:
        """Returns one rank's bytes on its device, and its bytes offloaded to the host."""
        # Stage 1 splits the optimizer's state among the ranks, stage 2 also the gradients, stage 3 also the weights.
        parts = (
            (width / (world if level == 3 else 1), weights_on),
            (gradients / (world if level >= 2 else 1), optimizer_on if level >= 2 else ""),
            (optimizer / (world if level else 1), optimizer_on),
        )
        device = int(model.parameters * sum(size for size, place in parts if not place))
        host = int(model.parameters * sum(size for size, place in parts if place == "cpu"))
        if level == 3:
            device += gathered
        return device, host

    # As in DeepSpeed's estimators, gradients are counted in 32 bits.
    usual = totals(4, master + ADAM_STATE, 4 * model.largest_tensor)
    least_state = master + (0 if _may_lack_adam(job) else ADAM_STATE)
    least = totals(0, 0, 0) if job.trains_part else totals(width, least_state, 0)
    on_cpu = facts.deepspeed and facts.deepspeed.accelerator == "cpu" and not (job.elsewhere or job.is_static)

    def per_gpu_and_host(device: int, host: int) -> tuple[int, int]:
        return (0, (device + host) * local) if on_cpu else (device, host * local)

    per_gpu, per_host = per_gpu_and_host(*usual)
    least_per_gpu, least_per_host = per_gpu_and_host(*least)
    memory = facts.machine.memory if facts.machine and not job.elsewhere else None
    gpu_has = min((device.memory for device in used_devices(facts)[:local]), default=None)
    host_has = (memory.cgroup_limit or memory.total) + memory.swap if memory else None
    return Estimate(*mode, is_the_jobs, per_gpu, per_host, least_per_gpu, least_per_host, gpu_has, host_has)
