"""Describes the training from the entry script, its arguments and the config. Each gives a part of it."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from typing import Any

from dsdoctor._util.unknowns import is_known, whole_number
from dsdoctor.facts.job import (
    Config,
    ConfigFault,
    ConfigFaultKind,
    ConfigReader,
    Entry,
    Framework,
    Job,
    Launch,
    Launcher,
    Location,
    Reference,
    lookup,
)
from dsdoctor.job import accelerate, arguments, autofill
from dsdoctor.job.config import ConfigDict, read_config, read_given_config
from dsdoctor.job.files import Files
from dsdoctor.job.frameworks import trainer
from dsdoctor.job.launch import ResolvedLaunch
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.changes import ANYTHING, INSIDE
from dsdoctor.job.python.entry import read_entry
from dsdoctor.job.python.project import Projects, find_module
from dsdoctor.job.python.uses import Uses
from dsdoctor.job.python.values import UNKNOWN, DictLiteral, LoadedFile
from dsdoctor.knowledge import config as meaning
from dsdoctor.knowledge.launchers import FRONT_ENDS


def with_training(
    job: Job, resolved: ResolvedLaunch | None, files: Files, given_config: str | ConfigDict | None, projects: Projects
) -> Job:
    options = arguments.read_options(resolved.command.arguments if resolved else [], files)
    uses = _read_uses(resolved, options, files, projects)
    settings = resolved.settings if resolved and resolved.settings and resolved.settings.uses_deepspeed else None
    framework = uses.framework
    if resolved and os.path.basename(resolved.launch.program) in FRONT_ENDS:
        framework, uses.entry = trainer.FRAMEWORK, replace(uses.entry, passes_optimizer=False)
    if given_config:
        config = read_given_config(given_config, framework.config_reader, files)
    else:
        config = _find_config(uses, framework, options, settings, files, resolved.launch.location if resolved else None)
    known_arguments = trainer.from_options(options) if uses.trainer_arguments is None else uses.trainer_arguments
    if config:
        if not given_config:
            config = replace(config, doubt=config.doubt or uses.doubt)
        agreed = autofill.trainer_arguments(known_arguments, is_certain=uses.trainer_arguments is not None)
        may_be_the_trainer = framework.has_trainer_arguments or not framework.is_known
        accelerate_values = settings.values if settings else {}
        config = autofill.fill(config, framework, agreed if may_be_the_trainer else {}, accelerate_values)
    data = config.filled if config else None
    needed, possible = meaning.ops_for(data if config and _settles_the_ops(config) else None, uses.entry, framework)
    workers = known_arguments.get("dataloader_num_workers") if not framework.script_initializes else 0
    model = arguments.first_of(arguments.MODEL, options)
    if model is None and uses.model:
        model = Reference("from_pretrained", uses.model)
    output = arguments.first_of(arguments.OUTPUT, options)
    return replace(
        job,
        launch=_with_ranks_of(job.launch, uses.entry),
        entry=uses.entry if uses.entry.path else None,
        framework=framework,
        config=config,
        needed_ops=tuple(needed),
        possible_ops=tuple(possible),
        splits_model=uses.splits_model
        or arguments.mentions(arguments.PARALLEL, options)
        or any(key in (data or ()) for key in meaning.SPLITS_MODEL),
        trains_part=uses.trains_part
        or arguments.mentions(arguments.PART, options)
        or bool(resolved and not uses.framework.is_known),
        quantizes=uses.quantizes or arguments.mentions(arguments.QUANTIZED, options),
        loader_workers=max(uses.loader_workers, whole_number(workers) or 0),
        trainer_uses_cpu=_trainer_uses_cpu(known_arguments),
        asks_for_tf32=known_arguments.get("tf32") is True,
        warmup_steps=autofill.warmup_steps(known_arguments),
        model=job.model or model,
        data=arguments.data_paths(options, files),
        output=output and replace(output, value=files.path(output.value)),
    )


def _trainer_uses_cpu(trainer_arguments: dict[str, Any]) -> bool | None:
    values = [trainer_arguments.get(name) for name in ("use_cpu", "no_cuda")]
    if True in values:
        return True
    return None if None in values else False


def _with_ranks_of(launch: Launch | None, entry: Entry) -> Launch | None:
    """The number of ranks is unknown for a program that may start ranks itself."""
    if (
        launch
        and launch.launcher is Launcher.PYTHON
        and not launch.sets_rank_variables
        and (entry.may_spawn or entry.unread)
    ):
        return replace(launch, ranks=None)
    return launch


def _written(config: Config, key: str) -> Any:
    """Returns the value as written. Every key inside an unknown block is unknown too."""
    value: Any = config.written
    for name in key.split("."):
        value = value.get(name, value.get(UNKNOWN)) if isinstance(value, dict) else value
    return value


def _settles_the_ops(config: Config) -> bool:
    keys = ("optimizer.type", "zero_optimization.stage", f"{meaning.OFFLOADS[0]}.device")
    return not config.doubt and is_known([_written(config, key) for key in keys])


def _read_uses(resolved: ResolvedLaunch | None, options: ScriptOptions, files: Files, projects: Projects) -> Uses:
    script = resolved.command.script if resolved else ""
    if not resolved or script in ("", "-", "-c") or not is_known(script) or "no_python" in resolved.command.flags:
        return Uses(Entry(""))
    extra = [files.path(folder) for folder in resolved.env.get("PYTHONPATH", "").split(":") if folder]
    path = find_module(script, [files.cwd, *extra], "__main__") if resolved.command.is_module else files.path(script)
    if path is None:
        return Uses(Entry(script, found=None, unread="it is an installed module"))
    if not files.exists(path):
        return Uses(Entry(files.location(path).file, found=False, unread="the file does not exist"))
    # A project is often installed in place, so that its top folder is on the path too.
    uses = read_entry(path, [os.path.dirname(path), *extra, files.cwd], options, files, projects)
    uses.entry = replace(uses.entry, is_rewritten=path in files.written)
    return uses


def _find_config(
    uses: Uses,
    framework: Framework,
    options: ScriptOptions,
    settings: accelerate.AccelerateSettings | None,
    files: Files,
    at: Location | None,
) -> Config | None:
    named, in_script, reader = arguments.config_option(options), uses.config, framework.config_reader
    if isinstance(in_script, DictLiteral):
        config: Config | None = Config(
            in_script.location, ConfigReader.PYTHON, written=copy.deepcopy(dict(in_script)), lines=in_script.lines
        )
    elif isinstance(in_script, LoadedFile):
        config = read_config(in_script.path, in_script.reader, files, uses.config_at)
    elif isinstance(in_script, str) and is_known(in_script):
        config = read_config(in_script, reader, files, uses.config_at)
    elif named:
        is_used = in_script is None and (not framework.script_initializes or uses.takes_config_argument is not False)
        config = read_config(named.value, reader if is_used else None, files, at)
        doubt = "" if is_used else f"{uses.config_at} builds the config in code, possibly from this file"
        return config and replace(config, doubt=doubt)
    elif settings and settings.is_complete and not framework.script_initializes and in_script is None:
        return _config_of_accelerate(settings, files, at)
    elif in_script is None and uses.parsed_config is None and uses.takes_config_argument and uses.config_at:
        return Config(uses.config_at, faults=(ConfigFault(ConfigFaultKind.NOT_GIVEN, "", uses.config_at),))
    elif in_script is None and is_known(uses.parsed_config) and uses.parsed_config and uses.takes_config_argument:
        config = read_config(str(uses.parsed_config), reader, files, uses.config_at)
    else:
        return None
    if config and uses.takes_config_argument and named and named.option == "--deepspeed_config":
        config = replace(
            config, faults=(*config.faults, ConfigFault(ConfigFaultKind.GIVEN_TWICE, named.value, uses.config_at))
        )
    return config and _as_changed(config, uses)


def _config_of_accelerate(settings: accelerate.AccelerateSettings, files: Files, at: Location | None) -> Config | None:
    if name := settings.values.get("deepspeed_config_file"):
        line = settings.lines.get("deepspeed_config_file")
        return read_config(
            str(name),
            ConfigReader.STRICT_JSON,
            files,
            replace(settings.location, line=line) if settings.location and line else at,
        )
    written, lines = accelerate.config_from(settings)
    return Config(settings.location or at or Location("the command"), ConfigReader.PYTHON, written=written, lines=lines)


def _as_changed(config: Config, uses: Uses) -> Config:
    """Marks the keys that the script may assign as unknown."""
    for change in uses.config_changes:
        *parents, last = change.removesuffix(INSIDE).split(".")
        block = lookup(config.written, ".".join(parents)) if parents else config.written
        if (
            isinstance(block, dict)
            and last
            and (not change.endswith(INSIDE) or isinstance(block.get(last), dict | list))
        ):
            block[last] = UNKNOWN
    return replace(config, doubt="the script may change the config") if ANYTHING in uses.config_changes else config
