"""Keys that DeepSpeed rejects, deprecates or silently ignores. The installed release decides; a table stands in."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dsdoctor._util.phrases import first_line
from dsdoctor._util.unknowns import is_known
from dsdoctor._util.versions import between
from dsdoctor.facts import ConfigTrial, Facts, Job, Rejection
from dsdoctor.facts.job import Config, ConfigFaultKind
from dsdoctor.facts.training import ConfigStep, RejectionKind
from dsdoctor.findings import Finding, ok, unknown
from dsdoctor.knowledge.config import DEPRECATED, REMOVED_IN, USUAL_KEYS, stage
from dsdoctor.plugins import check

from .._locations import as_written
from ._findings import REMOVE, about_key

MOST_COMPARED = 200
USUAL_PARAMETERS = (
    "lr", "betas", "eps", "weight_decay", "torch_adam", "adam_w_mode", "bias_correction", "warmup_min_lr",
    "warmup_max_lr", "warmup_num_steps", "warmup_type", "total_num_steps",
)  # fmt: skip
PROBLEMS = ("config.bad-key", "config.bad-value", "config.optimizer-params", "config.untested-optimizer")


@check("config.keys", *PROBLEMS, "config.ignored-key", "config.deprecated-key", "dsdoctor.probe-failed")
def keys(facts: Facts, job: Job) -> Iterator[Finding]:
    """The installed DeepSpeed's own classes accept the config, and read every key of it."""
    config, trial = job.config, facts.config_trial
    if not config or config.filled is None:
        return
    if trial and trial.failure:
        summary = f"dsdoctor could not try the config: {first_line(trial.failure.message)}."
        yield unknown("dsdoctor.probe-failed", summary, trial.failure.evidence, needs_environment=True)
    if not trial or trial.failure:
        yield from _by_table(facts, config)
        return
    version = facts.deepspeed.version if facts.deepspeed else ""
    is_auto = {fault.text for fault in config.faults if fault.kind is ConfigFaultKind.AUTO_NOT_FILLED}
    for rejection in trial.rejections:
        has_auto = any(key.startswith(rejection.setting.partition(".")[0]) for key in is_auto)
        is_said_elsewhere = rejection.shows("config.fp16-and-bf16") or (
            has_auto and re.search("'str'|auto", rejection.message)
        )
        # Its stage was left out of the trial, and much else is refused in stage 0.
        may_be_our_doing = rejection.kind is RejectionKind.OTHER and not config.knows("zero_optimization.stage")
        if not is_said_elsewhere and not may_be_our_doing:
            yield _rejected(job, config, rejection, version)
    yield from _ignored(config, trial)
    for name, successor in trial.deprecated.items():
        for key in (key for key in _dotted(config.filled) if key.rpartition(".")[2] in (name, f"stage3_{name}")):
            yield _deprecated(config, key, DEPRECATED.get(key, successor))
    if not trial.rejections:
        yield ok(f"accepted by DeepSpeed {version}")


def _dotted(block: Mapping[str, Any], path: str = "") -> Iterator[str]:
    for name, value in block.items():
        yield path + name
        yield from _dotted(value, f"{path}{name}.") if isinstance(value, Mapping) else ()


def _nearest(name: str, known: Iterable[str], cutoff: float = 0.8) -> str:
    return "".join(difflib.get_close_matches(name.lower()[:100], list(known), 1, cutoff))


def _home_of(key: str) -> str | None:
    """The block that a misplaced key belongs in. "" is the top level."""
    block, _, name = key.rpartition(".")
    homes = [each for each, names in USUAL_KEYS.items() if name in names]
    if not homes or block in homes or name in ("enabled", "type", "params"):
        return None
    return homes[0]


def _hint(home: str | None, nearest: str) -> str:
    if home is not None:
        return f" It belongs in {home or 'the top level'}."
    return f" Did you mean {nearest}?" if nearest else ""


def _rejected(job: Job, config: Config, rejection: Rejection, version: str) -> Finding:
    key, said = (
        rejection.setting,
        first_line(re.sub(r"^\w+(Error|Exception): |Value error, ", "", rejection.message), 240),
    )
    block, _, name = key.rpartition(".")
    shared: dict[str, Any] = {"evidence": [rejection.output], "needs_environment": True}
    if rejection.kind is RejectionKind.REMOVED_KEY:
        return about_key(
            config,
            key,
            "config.bad-key",
            f"DeepSpeed {version} has removed {key}, and rejects it even when it is off.",
            value=REMOVE,
            **shared,
        )
    if rejection.kind is RejectionKind.EXTRA_KEY:
        home, is_usual = _home_of(key), name in USUAL_KEYS.get(block, ())
        nearest = (
            "" if home is not None or is_usual else _nearest(name, {*rejection.known, *USUAL_KEYS.get(block, ())}, 0.7)
        )
        is_misspelled = _nearest(name, USUAL_KEYS.get(block, ())) and block.startswith("zero")
        shared["needs_environment"] = is_usual or not (home is not None or is_misspelled)
        sentence = f"DeepSpeed {version} rejects the key {key}.{_hint(home, nearest)}"
        value = None if nearest or home is not None else REMOVE
        return about_key(config, key, "config.bad-key", sentence, rename=nearest, block=home, value=value, **shared)
    # A key that the script computes was left out of the trial, and may be what was lacking.
    is_sure = rejection.kind is RejectionKind.BAD_VALUE or is_known(config.written)
    if rejection.step in (ConfigStep.OPTIMIZER, ConfigStep.ENGINE) and job.framework.script_initializes and job.entry:
        is_sure = is_sure and (job.entry.passes_optimizer is False or not key.startswith("optimizer"))
    if rejection.shows("config.untested-optimizer"):
        sentence = (
            f"ZeRO rejects the optimizer {config.get('optimizer.type')} unless zero_allow_untested_optimizer is true."
        )
        return about_key(config, "optimizer.type", "config.untested-optimizer", sentence, fatal=is_sure, **shared)
    id = "config.optimizer-params" if key.startswith(("optimizer", "scheduler")) else "config.bad-value"
    subject = key or "this config"
    if key and not isinstance(config.get(key), Mapping):
        subject += f" = {as_written(config.get(key))}"
    sentence = f"DeepSpeed {version} rejects {subject}: {said}."
    correction: dict[str, Any] = {}
    if rejection.shows("config.optimizer-params"):  # The constructor has no such parameter.
        nearest = _nearest(name, USUAL_PARAMETERS, 0.75)
        correction = {"rename": nearest} if nearest and nearest != name else {"value": REMOVE}
    return about_key(config, key, id, sentence, fatal=is_sure, **correction, **shared)


def _ignored(config: Config, trial: ConfigTrial) -> Iterator[Finding]:
    rejected = {each.setting for each in trial.rejections}
    for block, asked in trial.asked.items():
        given = config.get(block) if block else config.filled
        if isinstance(given, Mapping) and not block.endswith(".params") and (not block or len(asked) > 1):
            known = {*asked, *USUAL_KEYS.get(block, ())}
            strange = [name for name in given if name not in known and f"{block}.{name}".lstrip(".") not in rejected]
            yield from _near_misses(config, block, strange, known, is_refused=False)


def _near_misses(
    config: Config, block: str, names: list[str], known: Iterable[str], is_refused: bool
) -> Iterator[Finding]:
    """Other keys are left alone: people keep settings of their own in a config."""
    for name in names[:MOST_COMPARED]:
        key = f"{block}.{name}".lstrip(".")
        home, nearest = _home_of(key), _nearest(name, known, 0.88 if is_refused else 0.8)
        if home is not None:
            nearest = ""
        elif not nearest:
            continue
        id, verb = ("config.bad-key", "rejects the key") if is_refused else ("config.ignored-key", "silently ignores")
        sentence = f"DeepSpeed {verb} {key}.{_hint(home, nearest)}"
        yield about_key(config, key, id, sentence, fatal=is_refused, rename=nearest, block=home)


def _deprecated(config: Config, key: str, successor: str) -> Finding:
    sentence = f"{key} is deprecated. Use {successor} instead." if successor else f"{key} is deprecated."
    rename = successor if successor.endswith("on_model_save") else ""  # The other successors take other values.
    return about_key(config, key, "config.deprecated-key", sentence, fatal=False, rename=rename)


def _by_table(facts: Facts, config: Config) -> Iterator[Finding]:
    version = facts.packages.version("deepspeed") if facts.packages else ""
    for block, known in USUAL_KEYS.items():
        given = config.get(block) if block else config.filled
        strange = [name for name in given if name not in known] if isinstance(given, Mapping) else []
        yield from _near_misses(config, block, strange, known, is_refused=block.startswith("zero_optimization"))
    present = set(_dotted(config.filled or {}))
    for key in sorted(present & DEPRECATED.keys()):
        yield _deprecated(config, key, DEPRECATED[key])
    for key in sorted(present & REMOVED_IN.keys()):
        if not version or between(version, REMOVED_IN[key]):
            sentence = f"From {REMOVED_IN[key]}, DeepSpeed rejects {key} even when it is off."
            yield about_key(
                config, key, "config.bad-key", sentence, fatal=version, value=REMOVE, needs_environment=True
            )
    level = config.get("zero_optimization.stage", 0)
    if not stage(config.filled) and str(level) not in ("0", "0.0", "auto", "False"):
        sentence = f"zero_optimization.stage is {as_written(level)}, and must be 0, 1, 2 or 3."
        yield about_key(config, "zero_optimization.stage", "config.bad-value", sentence)
    yield ok("keys checked against dsdoctor's table, because DeepSpeed could not be asked")
