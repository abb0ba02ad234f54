"""What the Hugging Face Trainer and accelerate refuse on these GPUs, or hand to a DeepSpeed that refuses it."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Job, Packages
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Launcher, lookup
from dsdoctor.findings import Finding, fail
from dsdoctor.knowledge import huggingface
from dsdoctor.knowledge.deepspeed import REFUSES_ZERO_WARMUP_FROM
from dsdoctor.knowledge.ranks import used_devices
from dsdoctor.plugins import check

from .._locations import with_location
from ._findings import about_key

AMPERE = (8, 0)


@check("config.tf32", "config.tf32-unsupported", on_node=True)
def tf32(facts: Facts, job: Job) -> Iterator[Finding]:
    """The GPUs have TF32, if the Trainer is told to use it."""
    lacking = [device.name for device in used_devices(facts) if device.capability < AMPERE]
    if job.framework.has_trainer_arguments and job.asks_for_tf32 and lacking:
        summary = with_location(
            job.location, f"the Trainer rejects tf32 on {listing(lacking)}: it needs Ampere or later."
        )
        yield fail("config.tf32-unsupported", summary, at=job.location)


@check("config.warmup", "config.zero-warmup")
def warmup(job: Job, packages: Packages) -> Iterator[Finding]:
    """The number of warm-up steps that the Trainer fills in is one that DeepSpeed takes."""
    config, transformers, deepspeed = job.config, packages.version("transformers"), packages.version("deepspeed")
    if (
        not config
        or not job.framework.has_trainer_arguments
        or job.warmup_steps != 0
        or (job.entry and job.entry.passes_scheduler)
    ):
        return
    fills_zero = between(transformers, before=huggingface.WARMS_UP_ONE_STEP_FROM)
    is_refused = between(deepspeed, REFUSES_ZERO_WARMUP_FROM)
    if fills_zero and is_refused and lookup(config.written, huggingface.WARMUP_KEY) == "auto":
        sentence = (
            f'with no --warmup_steps, transformers {transformers} fills the "auto" of {huggingface.WARMUP_KEY} with 0, '
            f"which DeepSpeed {deepspeed} rejects."
        )
        yield about_key(config, huggingface.WARMUP_KEY, "config.zero-warmup", sentence, needs_environment=True)


@check("launch.peers", "nccl.p2p-broken", on_node=True)
def peers(facts: Facts, job: Job) -> Iterator[Finding]:
    """accelerate accepts the links between these GPUs."""
    nvidia, launch = facts.nvidia, job.launch
    # Its own launcher sets the variables. It counts all of the machine's GPUs, whichever the job uses.
    if not (nvidia and used_devices(facts) and launch) or launch.launcher in (Launcher.ACCELERATE, Launcher.OTHER):
        return
    is_affected = len(nvidia.gpus) > 1 and any("RTX 40" in gpu.name for gpu in nvidia.gpus)
    is_old = between(nvidia.driver, before=huggingface.TRUSTS_RTX_40_LINKS_FROM)
    lacking = [name for name in huggingface.RTX_40_VARIABLES if name not in facts.variables]
    if job.framework.uses_accelerate and is_affected and is_old and lacking:
        summary = f"accelerate rejects RTX 40 cards on driver {nvidia.driver} unless the job sets {listing(lacking)}."
        yield fail("nccl.p2p-broken", summary, details=Details(variables=tuple(lacking)))
