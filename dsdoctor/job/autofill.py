"""Fills in "auto" as the Trainer or accelerate would, to get the config that DeepSpeed receives."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Argument, Config, ConfigFault, ConfigFaultKind, Framework, lookup
from dsdoctor.job.options import as_number
from dsdoctor.knowledge import huggingface

_DROP = object()


def trainer_arguments(known: Mapping[str, Any], is_certain: bool) -> dict[str, Argument]:
    """Maps each config key to the Trainer argument that it must agree with. `known` has the known arguments."""
    arguments = {}
    for key, names in huggingface.MATCHED.items():
        values = [known.get(name) for name in names]
        if key.endswith(".enabled"):
            value = True if True in values else values[0]
        elif None in values:
            value = None
        else:
            value = values if len(values) > 1 else values[0]
        if value is not None:
            shown = " and ".join(names) if isinstance(value, list) else names[0]
            is_free = key == "train_micro_batch_size_per_gpu" and known.get("auto_find_batch_size")
            arguments[key] = Argument(shown, value, is_certain and not is_free)
    if steps := warmup_steps(known):
        arguments[huggingface.WARMUP_KEY] = Argument("warmup_steps", steps, is_certain)
    return arguments


def warmup_steps(known: Mapping[str, Any]) -> int | None:
    """Returns None if the number is unknown, or is given as a fraction of all steps."""
    steps = known.get("warmup_steps")
    if steps == 0:
        return 0 if known.get("warmup_ratio") == 0 else None
    return int(steps) if isinstance(steps, int | float) and 1 <= steps < math.inf else None


def fill(
    config: Config, framework: Framework, arguments: Mapping[str, Argument], settings: Mapping[str, Any]
) -> Config:
    """`settings` are those of accelerate. If the framework is unknown, "auto" is assumed to be filled in."""
    if config.written is None:
        return config
    values = {key: as_number(settings[name]) for key, name in huggingface.FROM_ACCELERATE.items() if settings.get(name)}
    precision = settings.get("mixed_precision")
    if precision in ("fp16", "bf16"):
        values[f"{precision}.enabled"] = True
    values.update({key: argument.value for key, argument in arguments.items()})
    fillable = {**huggingface.STAND_INS, **{key: value for key, value in values.items() if value != "auto"}}
    fillable = {key: value for key, value in fillable.items() if key not in framework.cannot_fill}
    if framework.script_initializes:
        fillable = {}
    faults, assumed = list(config.faults), []

    def filled(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            if not is_known(list(value)):
                assumed.append(key)
            items = {name: filled(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items()}
            return {name: item for name, item in items.items() if item is not _DROP and is_known(name)}
        if value == "auto" and key not in fillable:
            faults.append(ConfigFault(ConfigFaultKind.AUTO_NOT_FILLED, key, config.at(key)))
            return value if framework.script_initializes else _DROP
        if not is_known(value) or (value == "auto" and values.get(key, "auto") == "auto"):
            assumed.append(key)
        value = fillable[key] if value == "auto" else value
        return _DROP if not is_known(value) or (value is None and key in fillable) else value

    data = filled(config.written, "")
    if framework.uses_accelerate:
        data.setdefault("gradient_accumulation_steps", 1)
        if "optimizer" not in data:
            data["zero_allow_untested_optimizer"] = True
        if precision in ("fp16", "bf16"):
            data.setdefault(precision, {"enabled": True})
    if framework.has_own_precision and precision in ("fp16", "bf16"):
        other = "fp16.enabled" if precision == "bf16" else "bf16.enabled"
        if lookup(config.written, other) is True:
            arguments = {other: Argument(f"mixed_precision: {precision}", False)}
            data[precision] = {"enabled": False}
    # The Trainer and accelerate add a block for the precision that their own settings ask for.
    if framework.is_known and not framework.script_initializes and precision not in ("fp16", "bf16", "no"):
        for key in ("fp16.enabled", "bf16.enabled"):
            if lookup(config.written, key) is None and getattr(arguments.get(key), "value", None) is not False:
                assumed.append(key)
    return replace(config, filled=data, faults=tuple(faults), arguments=arguments, assumed=tuple(assumed))
