"""Which accelerator DeepSpeed picks, and why a machine's GPUs are not used."""

from collections.abc import Iterator

from dsdoctor._util.phrases import first_line, listing
from dsdoctor.facts import DeepSpeed, Facts, Job, Machine, Torch
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Launcher
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.vendors import VENDORS
from dsdoctor.plugins import check

from .._diagnosis.causes import NO_GPU_CAUSES
from .._diagnosis.driver import Cause, causes_of_no_gpu, mismatch


@check("accelerator.choice", "accelerator.no-gpu", "accelerator.cpu-fallback", on_node=True)
def choice(facts: Facts, job: Job, torch: Torch, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """DeepSpeed picks an accelerator that the job can run on."""
    name, asked = deepspeed.accelerator, facts.variables.get("DS_ACCELERATOR") == deepspeed.accelerator
    if name == "cuda" and not deepspeed.has_gpu:
        why = "DS_ACCELERATOR=cuda" if asked else f"the default of DeepSpeed {deepspeed.version}"
        if not job.trains:
            yield ok(f"cuda ({why}) with no GPU: ops can be built, not run")
        elif not _gpus_present(facts):
            yield fail("accelerator.no-gpu", f"The accelerator is cuda ({why}), but this machine has no GPU.")
    elif name == "cpu" and not asked and _torch_sees_a_gpu(facts):
        ipex = facts.packages and facts.packages.version("intel-extension-for-pytorch")
        why = f"because intel_extension_for_pytorch {ipex} is installed" if ipex else "by its own detection"
        summary = f"torch can use {_gpus_present(facts)}, but DeepSpeed picks the CPU {why}."
        yield problem(fail_if(job.trains), "accelerator.cpu-fallback", summary, details=Details(torch_works=True))
    elif asked or name != "cpu" or not _gpus_present(facts):
        why = "no GPU found" if name == "cpu" else "detected"
        if asked:
            why = "DS_ACCELERATOR"
        yield ok(f"ROCm {torch.hip} as cuda ({why})" if torch.hip and name == "cuda" else f"{name} ({why})")


@check("accelerator.cpu-count", "accelerator.numactl-missing", on_node=True)
def cpu_count(job: Job, deepspeed: DeepSpeed) -> Iterator[Finding]:
    """On the CPU accelerator, DeepSpeed can count its devices."""
    launch = job.launch
    if deepspeed.slots == 0 and job.trains:
        # Ranks seldom ask, and nor does a launcher that has a hostfile.
        asks = launch.launcher is Launcher.DEEPSPEED and not job.hostfile if launch else not job.is_described
        summary = (
            f"DeepSpeed {deepspeed.version} counts CPU devices with numactl, which is missing or fails here, "
            f"so {'its launcher stops' if asks else 'a job that asks for that count stops'}."
        )
        details = Details(ranks=launch.ranks_per_node if launch else None)
        yield problem(fail_if(asks), "accelerator.numactl-missing", summary, details=details)


@check("accelerator.gpu-access", *NO_GPU_CAUSES, on_node=True)
def gpu_access(facts: Facts, job: Job, torch: Torch, machine: Machine) -> Iterator[Finding]:
    """Where the machine has GPUs, torch reaches them; if not, the cause."""
    gpus, accelerator = _gpus_present(facts), facts.deepspeed.accelerator if facts.deepspeed else "cuda"
    if not gpus or facts.variables.get("DS_ACCELERATOR") == "cpu" or accelerator not in ("cpu", "cuda"):
        return
    if _torch_sees_a_gpu(facts):
        if facts.nvidia and facts.nvidia.library_mismatch:
            yield warn("driver.library-mismatch", f"{mismatch(machine)}; torch works, but NCCL may not.")
        return
    was_cut_short = any(each.probe != "plugin" for each in facts.interruptions)
    if was_cut_short and facts.devices is None and (torch.cuda or torch.hip):
        return  # The GPUs were never tried.
    effect = "DeepSpeed falls back to the CPU" if accelerator == "cpu" else "torch has no GPU"
    failure = facts.devices.failure if facts.devices else None
    causes = list(causes_of_no_gpu(facts, torch, machine))
    said = first_line(failure.message, 200) if failure else "torch finds none"
    for id, why, details in causes or [Cause("accelerator.cpu-fallback", said)]:
        summary = f"{effect} although this machine has {gpus}: {why}."
        follows = ["launch.include-visible-devices"] if id == "cuda.visible-devices" else []
        yield problem(
            fail_if(job.trains), id, summary, failure.evidence if failure else (), follows=follows, details=details
        )


def _gpus_present(facts: Facts) -> str:
    if facts.nvidia and facts.nvidia.gpus:
        return listing(gpu.name for gpu in facts.nvidia.gpus)
    if facts.devices and facts.devices.visible:
        return listing(device.name for device in facts.devices.visible)
    if facts.machine and facts.machine.gpu_signs:
        sign = facts.machine.gpu_signs[0]
        return f"an {VENDORS[sign.vendor].title} GPU ({sign.path})"
    return "an NVIDIA driver" if facts.nvidia and facts.nvidia.library_mismatch else ""


def _torch_sees_a_gpu(facts: Facts) -> bool:
    return bool(facts.devices and facts.devices.visible)
