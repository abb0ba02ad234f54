"""Finds the config, model and data among the entry script's arguments, by their usual names."""

from __future__ import annotations

import re

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Reference
from dsdoctor.job.accelerate import parse_settings
from dsdoctor.job.files import FileKind, Files, TooLarge
from dsdoctor.job.options import ScriptOptions

CONFIG = (
    "deepspeed_config", "deepspeed", "ds_config", "deepspeed_config_file", "deepspeed_config_path", "deepscale_config",
)  # fmt: skip
MODEL = (
    "model_name_or_path", "pretrained_model_name_or_path", "model_path", "base_model", "pretrain", "model_id",
    "model_name", "model",
)  # fmt: skip
OUTPUT = ("output_dir", "save_dir", "save_path", "checkpoint_dir", "save")
DATA = re.compile(
    r"(\w+_)?(data|dataset|train|eval|valid|validation|test|image)_(path|dir|file|folder|root)s?|(train_|eval_)?data(set)?"
)
PART = re.compile(r"lora|peft|freeze|frozen|adapter|tune_mm|finetuning_type|tuner|train_type|pre_seq_len")
QUANTIZED = re.compile(r"quantiz|(^|_)bits$|[48]bit|qlora")
PARALLEL = re.compile(r"(tensor|pipeline|pipe|model|sequence|context)_\w*parallel|(^|_)(tp|pp|sp|mp)(_size)?$")
_LOOKS_LIKE_A_CONFIG = re.compile(r"[./{⟪]|^ey")  # A path, JSON, an unknown value, or JSON in base64.
_LOOKS_LOCAL = re.compile(r"^[./~]|/.*/|\.(jsonl?|csv|txt|parquet|arrow)$")


def read_options(words: list[str], files: Files) -> ScriptOptions:
    """Reads the arguments, and adds the settings of a YAML or JSON file that replaces flags."""
    options = ScriptOptions.of(words)
    for name in [*options.positionals, options.text("config")]:
        if name.endswith((".yaml", ".yml", ".json")):
            try:
                settings = parse_settings(name, files.read(name, FileKind.YAML))[0]
            except (OSError, ValueError, TooLarge):
                settings = None
            if isinstance(settings, dict) and (name in options.positionals or "deepspeed" in settings):
                options.add_settings(settings)
    return options


def config_option(options: ScriptOptions) -> Reference | None:
    """Finds the option that names the config. `--deepspeed` may also be a flag with no value."""
    for name in CONFIG:
        value = options.text(name)
        is_boolean = value.lower() in ("true", "false", "none", "0", "1")
        if value and not is_boolean and (name != "deepspeed" or _LOOKS_LIKE_A_CONFIG.search(value)):
            return Reference(f"--{name}", value)
    return None


def first_of(names: tuple[str, ...], options: ScriptOptions) -> Reference | None:
    name = next((name for name in names if options.text(name)), None)
    return Reference(f"--{name}", options.text(name)) if name and is_known(options.text(name)) else None


def data_paths(options: ScriptOptions, files: Files) -> tuple[Reference, ...]:
    """Returns the local paths of data. Hub names, patterns, URLs and file prefixes are left out."""
    return tuple(
        Reference(f"--{name}", files.path(value))
        for name, values in options.values.items()
        if DATA.fullmatch(name) and not re.search("output|cache|save", name)
        for value in values[:20]
        if is_known(value) and not re.search(r"[*?{,]|://", value)
        if _LOOKS_LOCAL.search(value) or (name.endswith(("dir", "file", "folder", "root")) and value.lower() != "none")
    )


def mentions(pattern: re.Pattern[str], options: ScriptOptions) -> bool:
    """Whether an option with a matching name is given, and is not turned off."""
    off = ("false", "0", "1", "none", "full", "16", "32")
    return any(
        pattern.search(name)
        and ("".join(values[:1]).lower() not in off or (values == ["1"] and pattern is not PARALLEL))
        for name, values in options.values.items()
    )
