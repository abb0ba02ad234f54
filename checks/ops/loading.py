"""Whether each op exists for this accelerator, and holds code for its GPUs."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import DeepSpeed, Facts, Job, Op
from dsdoctor.facts.building import BuildReason, Proof
from dsdoctor.facts.details import Details
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, fail, fail_if, problem, warn
from dsdoctor.knowledge.cuda import architecture, runs_on
from dsdoctor.knowledge.ranks import used_devices
from dsdoctor.plugins import Tag, check

from .._diagnosis.causes import NO_GPU_CAUSES


@check("ops.supported", "ops.not-supported", "ops.prebuilt-ignored", tags=[Tag.BUILD_OPS])
def supported(deepspeed: DeepSpeed, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """The accelerator has each op, and uses those that were prebuilt."""
    for op in ops:
        if op.build and op.build.reason is BuildReason.KEPT:
            continue
        if op.source is OpSource.ABSENT:
            summary = f"DeepSpeed {deepspeed.version} has no {op.name} for the {deepspeed.accelerator} accelerator."
            yield fail("ops.not-supported", summary, ops=[op.name], follows=NO_GPU_CAUSES)
        elif op.prebuilt and op.source is not OpSource.PREBUILT:
            summary = (
                f"Ops were prebuilt for the {op.prebuilt.accelerator} accelerator, so on {deepspeed.accelerator} "
                "DeepSpeed silently compiles them again."
            )
            yield warn("ops.prebuilt-ignored", summary, ops=[op.name], follows=NO_GPU_CAUSES)


@check("ops.gpu-code", "cuda.no-kernel-image", on_node=True)
def gpu_code(facts: Facts, job: Job, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """Each CUDA op holds, or will be compiled with, code for every visible GPU."""
    for op in ops:
        devices = used_devices(facts)
        # The op's own step ran on the first GPU.
        proved = devices[0].capability if devices and op.proof in (Proof.STEPPED, Proof.COMPARED) else None
        lacking = [
            f"{device.name} (sm_{architecture(device.capability)})"
            for device in devices
            if op.gpu_code and device.capability != proved and not runs_on(op.gpu_code, architecture(device.capability))
        ]
        if lacking:
            listed = facts.variables.get("TORCH_CUDA_ARCH_LIST")
            how = (
                "the prebuilt ops have"
                if op.source is OpSource.PREBUILT
                else f"TORCH_CUDA_ARCH_LIST={listed!r} gives the ops"
            )
            summary = f"{listing(lacking)} cannot run the code that {how}: {' '.join(op.gpu_code)}."
            yield problem(
                fail_if(job.trains), "cuda.no-kernel-image", summary, ops=[op.name], details=Details(source=op.source)
            )
