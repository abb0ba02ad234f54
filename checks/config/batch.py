"""train_batch_size = micro-batch x accumulation x data-parallel ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dsdoctor._util.phrases import plural
from dsdoctor._util.unknowns import is_known
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Config
from dsdoctor.findings import Finding, ok
from dsdoctor.knowledge.config import BATCH_KEYS
from dsdoctor.knowledge.ranks import world_size
from dsdoctor.plugins import Tag, check

from .._locations import as_written
from ._findings import REMOVE, about_key

TOTAL, MICRO, STEPS = BATCH_KEYS
ID = "config.batch-size-mismatch"


@check("config.batch", ID, "config.hf-mismatch", tags=[Tag.AFTER_SMOKE, Tag.BATCH_ARITHMETIC])
def batch(facts: Facts, job: Job) -> Iterator[Finding]:
    """The three batch keys agree with each other, and with the number of ranks."""
    config, ranks = job.config, world_size(facts)
    if not config or config.written is None:
        return
    written = {key: config.written.get(key) for key in BATCH_KEYS}
    if not is_known([*written.values(), *config.written]) or (
        job.framework.script_initializes and "auto" in written.values()
    ):
        return
    for key, value in written.items():
        if value not in (None, "auto") and not (isinstance(value, int | float) and 1 <= value < 1e15):
            fixed = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 10 else None
            if not job.framework.has_trainer_arguments or key not in config.arguments:
                yield about_key(
                    config,
                    key,
                    ID,
                    f"{key} is {as_written(value)}, and must be a whole number of 1 or more.",
                    value=fixed,
                )
            return
    if job.framework.has_trainer_arguments and (found := _against_the_trainer(facts, config, written, ranks)):
        yield found
    elif "auto" not in written.values():
        steps = 1 if written[STEPS] is None and job.framework.uses_accelerate else written[STEPS]
        yield from _arithmetic(job, config, written[TOTAL], written[MICRO], steps, ranks)


def _holds(total: Any, micro: Any, steps: Any, ranks: int) -> bool:
    """As DeepSpeed derives the missing key, and then asserts."""
    if total is None:
        return True
    if micro is None:
        steps = steps or 1
        micro = total // ranks // steps
    elif steps is None:
        steps = total // micro // ranks
    return bool(total == micro * steps * ranks)


def _arithmetic(job: Job, config: Config, total: Any, micro: Any, steps: Any, ranks: int | None) -> Iterator[Finding]:
    if total is None and micro is None:
        sentence = f"the config needs {TOTAL} or {MICRO}, and has neither."
        yield about_key(
            config,
            MICRO,
            ID,
            sentence,
            value=1 if job.framework.script_initializes else "auto",
            fatal=job.framework.is_known or not job.launch,
        )
        return
    each = (micro or 1) * (steps or 1)
    factors = " x ".join(
        f"{name} {value:g}" for name, value in (("micro-batch", micro), ("accumulation", steps)) if value
    )
    if total is not None and total % each:
        verdict = f"is not a multiple of {factors}"
    elif ranks is None or _holds(total, micro, steps, ranks):
        if ranks:
            yield ok(f"batch {total or each * ranks:g}")
        return
    else:
        relation = "is not" if micro and steps else "is not a multiple of"
        verdict = f"{relation} {' x '.join(filter(None, [factors, plural(ranks, 'rank')]))}"
        divisors = {n for low in range(1, math.isqrt(ranks) + 1) if ranks % low == 0 for n in (low, ranks // low)}
        if job.splits_model and any(_holds(total, micro, steps, n) for n in divisors):
            yield ok(f"batch {total:g}, if the model is split over ranks")
            return
    unit = each * (ranks or 1)
    corrected: object = int(unit if micro and steps else max(1, round(total / unit)) * unit)
    if ranks is None and micro:
        corrected = REMOVE
    yield about_key(config, TOTAL, ID, f"{TOTAL} {total:g} {verdict}.", value=corrected)


def _against_the_trainer(facts: Facts, config: Config, written: dict[str, Any], ranks: int | None) -> Finding | None:
    job = facts.job
    on_cpu = facts.deepspeed and facts.deepspeed.accelerator == "cpu" and not (job.is_static or job.elsewhere)
    if on_cpu and (ranks or 1) > 1 and job.trainer_uses_cpu is False and written[TOTAL] is not None:
        sentence = f"without --use_cpu, the Trainer calculates {TOTAL} for 1 CPU rank, and DeepSpeed for {ranks}."
        found = about_key(config, TOTAL, ID, sentence, needs_environment=True)
        return replace(found, details=Details(flag="--use_cpu"))
    micro, steps = config.arguments.get(MICRO), config.arguments.get(STEPS)
    if not (micro and steps and ranks) or written[TOTAL] in (None, "auto") or job.splits_model:
        return None
    expected = micro.value * steps.value * ranks
    product = f"{micro.value} x {steps.value} x {ranks} ranks = {expected}"
    sentence = f"{TOTAL} is {written[TOTAL]}, but the Trainer's arguments make {product}."
    is_sure = micro.is_certain and steps.is_certain
    return (
        None
        if expected == written[TOTAL]
        else about_key(config, TOTAL, "config.hf-mismatch", sentence, value="auto", fatal=is_sure)
    )
