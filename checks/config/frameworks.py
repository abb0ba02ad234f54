"""The config beside whatever calls DeepSpeed: the script itself, the Trainer or accelerate."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor._util.unknowns import is_known
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Config, ConfigFaultKind, lookup
from dsdoctor.findings import Finding, fail_if, problem
from dsdoctor.knowledge.config import (
    BATCH_KEYS,
    CPU_OPTIMIZERS,
    OFFLOADS,
    forces_cpu_optimizer,
    is_untested_with_zero,
    stage,
)
from dsdoctor.plugins import Tag, check

from .._locations import as_written, with_location
from ._findings import REMOVE, about_key

INSTEAD_OF_AUTO = {BATCH_KEYS[0]: REMOVE, **dict.fromkeys(BATCH_KEYS[1:], 1), "gradient_clipping": 1.0}


@check("config.auto", "config.auto-unresolved", tags=[Tag.AFTER_SMOKE])
def auto(job: Job) -> Iterator[Finding]:
    """Something fills in every "auto"."""
    config = job.config
    keys = [fault.text for fault in config.faults if fault.kind is ConfigFaultKind.AUTO_NOT_FILLED] if config else []
    if not config or not keys:
        return
    if job.framework.script_initializes:
        yield from _auto_under_deepspeed(job, config, keys)
        return
    # DeepSpeed itself gives this one the value "auto".
    for key in (key for key in keys if job.framework.is_known or key != "pipeline.stages"):
        filler = job.framework.title
        sentence = f'{key} is "auto", which ' + (
            f"{filler} cannot fill" if filler else "neither the Trainer nor accelerate can fill"
        )
        if key.startswith("bfloat16."):
            yield about_key(
                config,
                "bfloat16",
                "config.auto-unresolved",
                f"{sentence} under that spelling.",
                fatal=filler,
                rename="bf16",
            )
        else:
            yield about_key(config, key, "config.auto-unresolved", f"{sentence}.", fatal=filler, value=REMOVE)


def _auto_under_deepspeed(job: Job, config: Config, keys: list[str]) -> Iterator[Finding]:
    own_optimizer = not job.entry or job.entry.passes_optimizer is not False
    fatal = [
        key
        for key in keys
        if key in (*BATCH_KEYS, "gradient_clipping")
        or (key.startswith("scheduler.") and not (job.entry and job.entry.passes_scheduler))
        # A scheduler writes its own learning rate over the optimizer's.
        or (
            key.startswith("optimizer.") and not own_optimizer and not (key.endswith(".lr") and config.get("scheduler"))
        )
    ]
    script = job.entry.path if job.entry else "the script"
    if fatal:
        sentence = f'nothing fills in "auto" for {listing(fatal)}, because {script} calls deepspeed.initialize itself.'
        yield about_key(
            config,
            fatal[0],
            "config.auto-unresolved",
            sentence,
            evidence=keys,
            value=INSTEAD_OF_AUTO.get(fatal[0]),
        )
    elif others := [key for key in keys if key not in ("pipeline.stages", "data_types.keep_in_fp32_modules")]:
        sentence = f'nothing fills in "auto" for {listing(others)}, so DeepSpeed uses a default.'
        yield about_key(config, others[0], "config.auto-unresolved", sentence, fatal=False, value=REMOVE)


@check("config.agreement", "config.hf-mismatch", "config.bad-key", tags=[Tag.AFTER_SMOKE])
def agreement(job: Job) -> Iterator[Finding]:
    """Values in the config equal the Trainer's arguments, or accelerate's settings."""
    config = job.config
    if not config or config.written is None:
        return
    for key, argument in config.arguments.items():
        value = lookup(config.written, key)
        if value not in (None, "auto", argument.value) and is_known(value):
            owner = f"{job.framework.title or 'the Trainer'}'s"
            sentence = (
                f"{key} is {as_written(value)}, but {owner} {argument.name} makes it {as_written(argument.value)}."
            )
            yield about_key(config, key, "config.hf-mismatch", sentence, fatal=argument.is_certain, value="auto")
    if job.framework.uses_accelerate and "zero_optimization" not in config.written and is_known(list(config.written)):
        sentence = f"{job.framework.title} needs a zero_optimization block, even for stage 0."
        yield about_key(config, "zero_optimization", "config.bad-key", sentence, value={"stage": 0})


@check("config.optimizer", "config.optimizer-params", "config.offload-client-optimizer", "config.untested-optimizer")
def optimizer(facts: Facts, job: Job) -> Iterator[Finding]:
    """An optimizer that the script makes takes its arguments, and suits ZeRO and offload."""
    entry, config, trial = job.entry, job.config, facts.config_trial
    if not entry:
        return
    for made, keywords in zip(entry.optimizers, trial.unexpected_keywords if trial else (), strict=False):
        if keywords:
            summary = with_location(
                made.location, f"{made.name.rpartition('.')[2]} has no argument {listing(keywords)}."
            )
            details = Details(file=made.location.file, line=made.location.line, key=keywords[0], remove=True)
            yield problem(
                fail_if(made.is_certain),
                "config.optimizer-params",
                summary,
                details=details,
                at=made.location,
                needs_environment=True,
            )
    if not config or not job.framework.script_initializes or not is_known(config.written):
        return
    for made in (made for made in entry.optimizers if made.is_certain):
        name = made.name.rpartition(".")[2]
        if forces_cpu_optimizer(config.filled) and name not in CPU_OPTIMIZERS:
            sentence = (
                f"the optimizer is offloaded, and the script's is {name} ({made.location}), not DeepSpeedCPUAdam."
            )
            yield about_key(config, OFFLOADS[0], "config.offload-client-optimizer", sentence)
        is_untested = is_untested_with_zero(made.name)
        if stage(config.filled) and is_untested and not config.get("zero_allow_untested_optimizer"):
            sentence = (
                f"ZeRO rejects the script's {name} ({made.location}) unless zero_allow_untested_optimizer is true."
            )
            yield about_key(config, "zero_optimization", "config.untested-optimizer", sentence)
