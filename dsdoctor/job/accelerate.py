"""Reads the settings of `accelerate launch`. Its flags override its YAML file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor._util.phrases import listing
from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Location, Refusal, RefusalKind, lookup
from dsdoctor.job.config import key_lines
from dsdoctor.job.files import FileKind, Files, why_unreadable
from dsdoctor.job.options import as_number
from dsdoctor.knowledge.accelerate import BELONG_IN_THE_CONFIG, KINDS, ONLY_UNDER_DEEPSPEED_CONFIG, PRECISIONS


@dataclass
class AccelerateSettings:
    """The top-level keys of the YAML file, the keys under `deepspeed_config` and the flags, merged."""

    values: dict[str, Any] = field(default_factory=dict)
    location: Location | None = None
    lines: dict[str, int] = field(default_factory=dict)
    faults: list[Refusal] = field(default_factory=list)
    is_complete: bool = True

    @property
    def uses_deepspeed(self) -> bool:
        return self.values.get("distributed_type") == "DEEPSPEED"

    def fault(self, text: str, key: str = "", kind: RefusalKind = RefusalKind.ACCELERATE_CONFIG) -> None:
        self.faults.append(Refusal(kind, text, self.location and replace(self.location, line=self.lines.get(key, 0))))


def read_yaml(text: str) -> tuple[Any, dict[str, int]]:
    """Returns the data and the line of each key in the first two levels. Raises ValueError(message, line)."""
    import yaml

    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        data = root and loader.construct_document(root)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        raise ValueError(problem or str(error).partition("\n")[0], mark.line + 1 if mark else 0) from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    inner = [
        pair
        for key, value in pairs
        if key.value == "deepspeed_config" and value.id == "mapping"
        for pair in value.value
    ]
    return data, {str(key.value): key.start_mark.line + 1 for key, _ in [*pairs, *inner]}


def parse_settings(name: str, text: str) -> tuple[Any, dict[str, int]]:
    """Works like `read_yaml`, but reads a .json file as JSON, which may be indented with tabs."""
    if not name.endswith(".json"):
        return read_yaml(text)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(getattr(error, "msg", str(error)), getattr(error, "lineno", 0)) from None
    return data, dict(key_lines(text))


def read_settings(flags: Mapping[str, str], env: Mapping[str, str], files: Files) -> AccelerateSettings:
    cache = env.get("XDG_CACHE_HOME") or os.path.join(env.get("HOME", ""), ".cache")
    default = os.path.join(env.get("HF_HOME") or os.path.join(cache, "huggingface"), "accelerate/default_config.yaml")
    name = flags.get("config_file", default if files.exists(default) and "cpu" not in flags else None)
    settings = AccelerateSettings()
    if name is not None:
        _read_file(name, files, settings, flags)
    settings.values.update(flags)
    for flag in KINDS.keys() & flags.keys():
        settings.values["distributed_type"] = KINDS[flag]
    if len(chosen := sorted(KINDS.keys() & flags.keys())) > 1:
        settings.faults.append(
            Refusal(RefusalKind.ARGUMENTS, f"--{chosen[0]} and --{chosen[1]} cannot be used together")
        )
    if settings.uses_deepspeed and settings.values.get("deepspeed_config_file"):
        misplaced = [key for key in BELONG_IN_THE_CONFIG if key in settings.lines]
        if settings.values.get("mixed_precision") is not None and "mixed_precision" not in flags:
            misplaced.append("mixed_precision")
        for key in misplaced:
            settings.fault(f"{key} cannot be used with deepspeed_config_file; set it in that file instead", key)
    is_counted = "num_processes" in settings.values or settings.values.get("distributed_type") == "NO"
    if name is not None and settings.is_complete and not is_counted:
        settings.fault("num_processes is not set in the accelerate config or in the command")
    return settings


def _read_file(name: str, files: Files, settings: AccelerateSettings, flags: Mapping[str, str]) -> None:
    settings.location, settings.is_complete = files.location(name), False
    try:
        text = files.read(name, FileKind.YAML) if is_known(name) else name
        if not is_known(text):
            return
        data, settings.lines = parse_settings(name, text)
    except (OSError, UnicodeError) as error:
        return settings.fault(why_unreadable(error), kind=RefusalKind.ACCELERATE_CONFIG_MISSING)
    except ValueError as error:
        settings.lines = {"": error.args[1]}
        return settings.fault(f"the file is not valid {'JSON' if name.endswith('.json') else 'YAML'}: {error.args[0]}")
    if not isinstance(data, dict):
        return settings.fault("the file is not a mapping of settings")
    inner = data.get("deepspeed_config") or {}
    if not isinstance(inner, dict):
        return settings.fault("deepspeed_config is not a mapping")
    if "distributed_type" not in data:
        return settings.fault("the file has no distributed_type")
    merged = {**data, **inner}
    settings.values = {str(key): value for key, value in merged.items() if isinstance(value, str | int | float | None)}
    if settings.values.get("distributed_type") is False:  # YAML reads NO as false.
        settings.values["distributed_type"] = "NO"
    if isinstance(precision := settings.values.get("mixed_precision"), str):
        settings.values["mixed_precision"] = precision.lower()
    for key, text in _wrong_settings(data, flags):
        settings.fault(text, key)
    settings.is_complete = True


def _wrong_settings(data: Mapping[Any, Any], flags: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields a key and a message for each mistake that is common in a file written by hand."""
    kind, precision, devices = (data.get(key) for key in ("distributed_type", "mixed_precision", "gpu_ids"))
    if isinstance(kind, str) and not re.fullmatch(r"[A-Z_]+", kind):
        yield "distributed_type", f"distributed_type is {kind!r}, not a name in capitals such as DEEPSPEED"
    for key in ONLY_UNDER_DEEPSPEED_CONFIG:
        if key in data:
            yield key, f"{key} must be indented under deepspeed_config"
    if kind != "DEEPSPEED":
        return
    is_used = "mixed_precision" not in flags and not lookup(data, "deepspeed_config.deepspeed_config_file")
    if is_used and precision is False:
        yield "mixed_precision", "YAML reads the value of mixed_precision as false; write 'no', with the quotes"
    elif is_used and precision is not None and str(precision).lower() not in PRECISIONS:
        yield "mixed_precision", f"mixed_precision is not one of {listing(PRECISIONS)}"
    if "gpu_ids" not in flags and not isinstance(devices, str | None):
        yield "gpu_ids", "gpu_ids must be text, such as '0' or '0,1', with the quotes"


def config_from(settings: AccelerateSettings) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns the config that accelerate builds when it gets no config file, and the YAML line of each key."""
    keys = {
        "gradient_accumulation_steps": ("gradient_accumulation_steps", "auto"),
        "gradient_clipping": ("gradient_clipping", "auto"),
        "zero_optimization.stage": ("zero_stage", 2),
    }
    for part in ("optimizer", "param"):
        keys[f"zero_optimization.offload_{part}.device"] = (f"offload_{part}_device", "none")
        keys[f"zero_optimization.offload_{part}.nvme_path"] = (f"offload_{part}_nvme_path", None)
    config: dict[str, Any] = {"train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto"}
    for key, (name, default) in keys.items():
        *parents, last = key.split(".")
        block, value = config, as_number(settings.values.get(name))
        for parent in parents:
            block = block.setdefault(parent, {})
        if value == "CPU":
            value = "cpu"
        block[last] = default if value is None else value
    return config, {key: settings.lines[name] for key, (name, _) in keys.items() if name in settings.lines}
