"""The training itself: the entry script, its arguments and the config, which each say part of it."""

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
from dsdoctor.job.config import read_config
from dsdoctor.job.files import Files
from dsdoctor.job.frameworks import trainer
from dsdoctor.job.launch import ResolvedLaunch
from dsdoctor.job.options import Options
from dsdoctor.job.python.changes import ANYTHING, INSIDE
from dsdoctor.job.python.entry import read_entry
from dsdoctor.job.python.project import Projects, find_module
from dsdoctor.job.python.uses import Uses
from dsdoctor.job.python.values import UNKNOWN, Literal, Loaded
from dsdoctor.knowledge import config as meaning
from dsdoctor.knowledge.launchers import FRONT_ENDS


def with_training(
    job: Job, started: ResolvedLaunch | None, files: Files, given_config: str | None, projects: Projects
) -> Job:
    options = arguments.read_options(started.command.arguments if started else [], files)
    uses = _read_uses(started, options, files, projects)
    settings = started.settings if started and started.settings and started.settings.uses_deepspeed else None
    framework, is_front_end = uses.framework, started and os.path.basename(started.launch.program) in FRONT_ENDS
    if is_front_end:
        framework, uses.entry = trainer.FRAMEWORK, replace(uses.entry, passes_optimizer=False)
    if given_config:
        config = read_config(given_config, framework.config_reader, files, None)
    else:
        config = _find_config(uses, framework, options, settings, files, started.launch.location if started else None)
    known = trainer.from_options(options) if uses.trainer_arguments is None else uses.trainer_arguments
    if config:
        if not given_config:
            config = replace(config, doubt=config.doubt or uses.doubt)
        agreed = autofill.trainer_arguments(known, is_certain=uses.trainer_arguments is not None)
        may_be_the_trainer = framework.has_trainer_arguments or not framework.is_known
        filling = settings.values if settings else {}
        config = autofill.fill(config, framework, agreed if may_be_the_trainer else {}, filling)
    data = config.filled if config else None
    needed, possible = meaning.ops_for(data if config and _settles_the_ops(config) else None, uses.entry, framework)
    workers = known.get("dataloader_num_workers") if not framework.script_initializes else 0
    uses_cpu = [known.get(name) for name in ("use_cpu", "no_cuda")]
    model = arguments.first_of(arguments.MODEL, options) or (
        Reference("from_pretrained", uses.model) if uses.model else None
    )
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
        or bool(started and not uses.framework.is_known),
        quantizes=uses.quantizes or arguments.mentions(arguments.QUANTIZED, options),
        loader_workers=max(uses.loader_workers, whole_number(workers) or 0),
        trainer_uses_cpu=True if True in uses_cpu else None if None in uses_cpu else False,
        asks_for_tf32=known.get("tf32") is True,
        warmup_steps=autofill.warmup_steps(known),
        model=job.model or model,
        data=arguments.data_paths(options, files),
        output=output and replace(output, value=files.path(output.value)),
    )


def _with_ranks_of(launch: Launch | None, entry: Entry) -> Launch | None:
    """A program that may start its own ranks has as many as it likes."""
    if (
        launch
        and launch.launcher is Launcher.PYTHON
        and not launch.sets_rank_variables
        and (entry.may_spawn or entry.unread)
    ):
        return replace(launch, ranks=None)
    return launch


def _written(config: Config, key: str) -> Any:
    """A block that is not known stands for every key in it."""
    value: Any = config.written
    for name in key.split("."):
        value = value.get(name, value.get(UNKNOWN)) if isinstance(value, dict) else value
    return value


def _settles_the_ops(config: Config) -> bool:
    keys = ("optimizer.type", "zero_optimization.stage", f"{meaning.OFFLOADS[0]}.device")
    return not config.doubt and is_known([_written(config, key) for key in keys])


def _read_uses(started: ResolvedLaunch | None, options: Options, files: Files, projects: Projects) -> Uses:
    script = started.command.script if started else ""
    if not started or script in ("", "-", "-c") or not is_known(script) or "no_python" in started.command.flags:
        return Uses(Entry(""))
    extra = [files.path(each) for each in started.env.get("PYTHONPATH", "").split(":") if each]
    path = find_module(script, [files.cwd, *extra], "__main__") if started.command.is_module else files.path(script)
    if path is None:
        return Uses(Entry(script, found=None, unread="it is an installed module"))
    if not files.exists(path):
        return Uses(Entry(files.location(path).file, found=False, unread="it is not there"))
    # A project is often installed in place, so that its top folder is on the path too.
    uses = read_entry(path, [os.path.dirname(path), *extra, files.cwd], options, files, projects)
    uses.entry = replace(uses.entry, is_rewritten=path in files.written)
    return uses


def _find_config(
    uses: Uses,
    framework: Framework,
    options: Options,
    settings: accelerate.Settings | None,
    files: Files,
    at: Location | None,
) -> Config | None:
    named, own, reader = arguments.config_option(options), uses.config, framework.config_reader
    if isinstance(own, Literal):
        config: Config | None = Config(
            own.location, ConfigReader.PYTHON, written=copy.deepcopy(dict(own)), lines=own.lines
        )
    elif isinstance(own, Loaded):
        config = read_config(own.path, own.reader, files, uses.config_at)
    elif isinstance(own, str) and is_known(own):
        config = read_config(own, reader, files, uses.config_at)
    elif named:
        is_used = own is None and (not framework.script_initializes or uses.takes_config_argument is not False)
        config = read_config(named.value, reader if is_used else None, files, at)
        doubt = "" if is_used else f"{uses.config_at} makes the config itself, perhaps from this one"
        return config and replace(config, doubt=doubt)
    elif settings and settings.is_complete and not framework.script_initializes and own is None:
        return _config_of_accelerate(settings, files, at)
    elif own is None and uses.parsed_config is None and uses.takes_config_argument and uses.config_at:
        return Config(uses.config_at, faults=(ConfigFault(ConfigFaultKind.NOT_GIVEN, "", uses.config_at),))
    elif own is None and is_known(uses.parsed_config) and uses.parsed_config and uses.takes_config_argument:
        config = read_config(str(uses.parsed_config), reader, files, uses.config_at)
    else:
        return None
    if config and uses.takes_config_argument and named and named.option == "--deepspeed_config":
        config = replace(
            config, faults=(*config.faults, ConfigFault(ConfigFaultKind.GIVEN_TWICE, named.value, uses.config_at))
        )
    return config and _as_changed(config, uses)


def _config_of_accelerate(settings: accelerate.Settings, files: Files, at: Location | None) -> Config | None:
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
    """Keys that the script may assign are no longer known."""
    for change in uses.config_changes:
        *parents, last = change.removesuffix(INSIDE).split(".")
        block = lookup(config.written, ".".join(parents)) if parents else config.written
        if (
            isinstance(block, dict)
            and last
            and (not change.endswith(INSIDE) or isinstance(block.get(last), dict | list))
        ):
            block[last] = UNKNOWN
    return replace(config, doubt="the script may change it") if ANYTHING in uses.config_changes else config
