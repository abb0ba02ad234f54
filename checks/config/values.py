"""Values that DeepSpeed's classes accept, and that then stop the job or change its results."""

from collections.abc import Iterator, Mapping

from dsdoctor._util.phrases import listing, size
from dsdoctor._util.unknowns import is_known
from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Job
from dsdoctor.findings import Finding, ok
from dsdoctor.knowledge.config import (
    CLIPS_BY_DEFAULT_FROM,
    OFFLOADS,
    OPTIMIZER_STATE_BYTES,
    nvme_paths,
    offload_device,
    precision,
    stage,
)
from dsdoctor.knowledge.deepspeed import REFUSES_PRECISION_FROM
from dsdoctor.knowledge.ranks import used_devices
from dsdoctor.plugins import check

from .._diagnosis.causes import NO_GPU_CAUSES
from .._locations import as_written
from ._findings import REMOVE, about_key

NUMBERS = (
    "gradient_clipping",
    "steps_per_print",
    "optimizer.params.lr",
    "optimizer.params.eps",
    "optimizer.params.weight_decay",
)


@check("config.precision", "config.fp16-and-bf16")
def both_precisions(facts: Facts, job: Job) -> Iterator[Finding]:
    """At most one of fp16 and bf16 is on."""
    config, rejections = job.config, facts.config_trial.rejections if facts.config_trial else ()
    if not config:
        return
    is_on = config.get("fp16.enabled") is True and precision({**(config.filled or {}), "fp16": {}}) == "bf16"
    is_on |= (
        all(getattr(config.arguments.get(f"{kind}.enabled"), "value", None) for kind in ("fp16", "bf16"))
        and job.framework.has_trainer_arguments
    )
    if is_on or any(each.shows("config.fp16-and-bf16") for each in rejections):
        why = ', because this DeepSpeed reads "auto" as true' if not is_on and job.framework.script_initializes else ""
        yield about_key(config, "fp16.enabled", "config.fp16-and-bf16", f"fp16 and bf16 are both on{why}.", value=False)


@check("config.device", "config.bf16-unsupported", "config.fp16-unsupported", on_node=True)
def device(facts: Facts, job: Job) -> Iterator[Finding]:
    """The device has the precision that the job asks for."""
    config, deepspeed = job.config, facts.deepspeed
    if not config or not deepspeed or (deepspeed.accelerator == "cuda" and not deepspeed.has_gpu):
        return
    kind = "fp16" if facts.config_trial and facts.config_trial.uses_fp16 else precision(config.filled)
    if kind == "fp16" and precision({**(config.filled or {}), "fp16": {}}) == "bf16":
        return
    if {"fp16": deepspeed.fp16, "bf16": deepspeed.bf16}.get(kind) is False:
        where = listing(each.name for each in used_devices(facts)) or f"this {deepspeed.accelerator.upper()}"
        key, id = (
            ("bfloat16" if config.get("bfloat16") and kind == "bf16" else kind) + ".enabled",
            f"config.{kind}-unsupported",
        )
        is_checked = between(deepspeed.version, REFUSES_PRECISION_FROM[kind]) or job.framework.has_trainer_arguments
        sentence = f"{kind} is on, and DeepSpeed {deepspeed.version} does not support it on {where}."
        yield about_key(
            config, key, id, sentence, fatal=is_checked, value=False, follows=NO_GPU_CAUSES, needs_environment=True
        )


@check("config.numbers", "config.bad-value", "config.default-clipping")
def numbers(facts: Facts, job: Job) -> Iterator[Finding]:
    """Numbers are not in quotes, and no default that changed between releases alters the results."""
    config, trial = job.config, facts.config_trial
    if not config or config.written is None:
        return
    rejected = {each.setting for each in trial.rejections} if trial else set()
    own_optimizer = job.framework.script_initializes and job.entry and job.entry.passes_optimizer is not False
    for key in NUMBERS:
        value = config.get(key)
        is_used = not key.startswith("optimizer") or not (
            own_optimizer or (key.endswith(".lr") and config.get("scheduler"))
        )
        is_used = is_used and (key != "steps_per_print" or not job.framework.uses_accelerate)
        if isinstance(value, str) and value != "auto" and key not in rejected and key not in config.arguments:
            yield about_key(
                config,
                key,
                "config.bad-value",
                f"{key} is the text {as_written(value)}, not a number.",
                fatal=is_used,
                value=_number(value),
            )
    betas, key = config.get("optimizer.params.betas", [0, 0]), "optimizer.params.betas"
    is_adam = str(config.get("optimizer.type")).lower() in ("adam", "adamw") and not any(
        each.startswith("optimizer") for each in rejected
    )
    if (
        is_adam
        and betas != "auto"
        and not (isinstance(betas, list) and len(betas) >= 2)
        and key not in config.arguments
    ):
        yield about_key(
            config,
            key,
            "config.bad-value",
            f"{key} is {as_written(betas)}, not two numbers.",
            fatal=not own_optimizer,
            value=[0.9, 0.999],
        )
    version = facts.packages.version("deepspeed") if facts.packages else ""
    default = trial.clipping if trial else float(between(version, CLIPS_BY_DEFAULT_FROM))
    wanted = config.arguments.get("gradient_clipping")
    is_unset = "gradient_clipping" not in config.written and is_known(list(config.written)) and not config.doubt
    if not (default and is_unset):
        return
    if wanted and wanted.value != default:
        sentence = (
            f"gradient_clipping is not set, so DeepSpeed {version} clips at {default:g}, "
            f"although {wanted.name} is {as_written(wanted.value)}."
        )
        yield about_key(config, "gradient_clipping", "config.default-clipping", sentence, fatal=False)
    else:
        yield ok(f"clips at {default:g} by default", [f"Releases before {CLIPS_BY_DEFAULT_FROM} did not clip."])


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


@check("config.offload", "config.ignored-key", "config.nvme-path")
def offload(job: Job) -> Iterator[Finding]:
    """Offload suits the ZeRO stage, and NVMe offload has a path."""
    config = job.config
    if not config or not is_known(config.written):
        return
    level = stage(config.filled)
    for block in OFFLOADS:
        place = config.get(f"{block}.device")
        if place in ("cpu", "nvme") and not offload_device(config.filled, block):
            sentence = f"{block} offloads nothing in stage {level}."
            yield about_key(config, block, "config.ignored-key", sentence, fatal=False, value=REMOVE)
        elif place == "nvme" and level < 3:
            sentence = f'in stage {level}, "nvme" offloads to RAM; only stage 3 uses the disk.'
            yield about_key(config, f"{block}.device", "config.ignored-key", sentence, fatal=False, value="cpu")
        elif place == "nvme" and isinstance(config.get(block), Mapping) and config.get(f"{block}.nvme_path") is None:
            sentence = f"{block} goes to NVMe, but has no nvme_path."
            yield about_key(config, f"{block}.nvme_path", "config.nvme-path", sentence, value="/local/nvme")


@check("config.nvme", "config.nvme-path", on_node=True)
def nvme(facts: Facts, job: Job) -> Iterator[Finding]:
    """The NVMe path can be written, is a local disk, and has room for what is offloaded."""
    config, folders = job.config, facts.launch_resources.folders if facts.launch_resources else {}
    blocks = {path: block for block, path in nvme_paths(job.settings, facts.target.workdir).items()}
    for path, block in blocks.items():
        folder, key = folders.get(path), f"{block}.nvme_path"
        if not config or not folder:
            continue
        needed = (
            OPTIMIZER_STATE_BYTES * facts.model.parameters
            if facts.model and not job.trains_part and offload_device(config.filled, OFFLOADS[0]) == "nvme"
            else 0
        )
        if folder.obstacle:
            yield about_key(
                config,
                key,
                "config.nvme-path",
                f"nvme_path {path} cannot be used: {folder.existing} {folder.obstacle.phrase}.",
            )
        elif folder.is_network or folder.file_system == "tmpfs":
            yield about_key(
                config,
                key,
                "config.nvme-path",
                f"nvme_path {path} is on {folder.file_system}, not a local disk.",
                fatal=False,
            )
        elif folder.free is not None and folder.free < needed:
            sentence = f"nvme_path {path} has {size(folder.free)} free, for {size(needed)} of optimizer state."
            yield about_key(config, key, "config.nvme-path", sentence, fatal=job.launch and job.launch.nodes == 1)
        else:
            yield ok(f"NVMe path {path}" if folder.existing == path else f"NVMe path {path} (will be created)")
