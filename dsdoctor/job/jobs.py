"""Combines the readers: it turns the JOB options into one job for each launch command."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Job, Reference
from dsdoctor.job import invocations
from dsdoctor.job.config import ConfigDict
from dsdoctor.job.debug_configuration import Editor
from dsdoctor.job.files import Files
from dsdoctor.job.hostfile import read_hostfile
from dsdoctor.job.jsonc import Node
from dsdoctor.job.launch import ResolvedLaunch, read_launch
from dsdoctor.job.launch_json import LaunchFile
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.project import Projects
from dsdoctor.job.shell.interpreter import Invocation
from dsdoctor.job.training import with_training

MOST_RANKS = 1 << 20
Named = tuple[str, str]
PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Reading:
    job: Job
    start: str  # The job's locations are relative to this folder.
    named_values: Sequence[Named]  # All the values that were seen. The redactor looks for secrets among them.
    resolved: ResolvedLaunch | None = None
    assigned: dict[str, str] = field(default_factory=dict)  # The variables that the script sets, exported or not.


def read_jobs(
    job: Job,
    python: str | None,
    env: Mapping[str, str],
    cwd: str,
    *,
    command: Sequence[str] | None = None,
    script: PathName | None = None,
    config: PathName | Mapping[str, Any] | None = None,
    ranks: int | None = None,
    model: PathName | None = None,
    hostfile: PathName | None = None,
    slurm: bool | None = None,
    launch_json: PathName | None = None,
    name: str | None = None,
) -> list[Reading]:
    """`job` holds only the options of dsdoctor itself, such as --ops and --static."""
    words = [command] if command and isinstance(command, str) else list(map(os.fspath, command or ()))
    if ranks is not None and not 0 < ranks <= MOST_RANKS:
        raise UsageError(f"--ranks must be from 1 to {MOST_RANKS}, not {ranks}")
    if slurm and (job.is_static or hostfile is not None):
        raise UsageError("--slurm checks the nodes of the allocation, so it cannot be used with --static or --hostfile")
    if launch_json is not None and (words or script is not None):
        raise UsageError("--launch-json gives the job, so it cannot be used with --script or a launch command")
    if launch_json is None and name is not None:
        raise UsageError("--name chooses a configuration in launch.json, so it needs --launch-json")
    files = Files(cwd, cwd)
    given_config = ConfigDict.of(config) if isinstance(config, Mapping) else _existing("config", config, files)
    hostfile = _existing("hostfile", hostfile, files)
    hosts = read_hostfile(hostfile, files) if hostfile else None
    job = replace(job, is_described=True, ranks=ranks, model=_model(model, files), hostfile=hosts)
    if launch_json is not None:
        file = LaunchFile.read(os.fspath(launch_json), cwd)
        return read_configurations(job, Editor(file, python, env), [file.launch_named(name)], given_config)
    if script is not None:
        found = invocations.in_script(os.fspath(script), words, env, cwd, job.is_static)
    elif words:
        found = invocations.in_command(words, env, cwd, job.is_static)
    else:
        job = with_training(job, None, files, given_config, Projects())
        return [Reading(job, cwd, _config_values(job))]
    named, projects = [*env.items(), *found.secrets], Projects()
    readings = (_read(job, invocation, cwd, given_config, named, projects) for invocation in found.invocations)
    return [replace(reading, assigned=found.assigned) for reading in readings]


def read_configurations(
    job: Job, editor: Editor, entries: Iterable[Node], config: str | ConfigDict | None = None
) -> list[Reading]:
    readings, projects = [], Projects()
    for entry in entries:
        invocation, debugging = editor.start(entry, job.is_static)
        debugged_job = replace(job, is_described=True, debugging=debugging)
        named = [*editor.env.items(), *invocation.state.environment().items()]
        readings.append(_read(debugged_job, invocation, editor.file.workspace, config, named, projects))
    return readings


def port_of_configuration(editor: Editor, entry: Node) -> int | None:
    """Finds the port without reading the entry script and the config, which is slow."""
    return read_launch(editor.start(entry, is_open=True)[0], editor.file.workspace, None).launch.port


def _existing(option: str, name: PathName | None, files: Files) -> str | None:
    if name is None:
        return None
    path = files.path(os.path.expanduser(name))
    if os.path.isdir(path):
        raise UsageError(f"--{option}: {path} is a folder")
    if not os.path.exists(path):
        raise UsageError(f"--{option}: {path} does not exist")
    if not os.access(path, os.R_OK):
        raise UsageError(f"--{option}: {path} cannot be read")
    return path


def _model(given: PathName | None, files: Files) -> Reference | None:
    if given is None:
        return None
    name = os.path.expanduser(given)
    if name and files.exists(name):
        return Reference("--model", files.path(name))
    if not name or name.startswith((".", "/")) or name.count("/") > 1:
        raise UsageError(f"--model: {name!r} does not exist")
    return Reference("--model", name)


def _read(
    job: Job,
    invocation: Invocation,
    start: str,
    config: str | ConfigDict | None,
    named: Sequence[Named],
    projects: Projects,
) -> Reading:
    resolved, allocation = read_launch(invocation, start, job.hostfile), invocation.wrapping.allocation
    job = replace(job, launch=resolved.launch, hostfile=resolved.hostfile, script_notes=resolved.script_notes)
    job = replace(job, elsewhere=resolved.elsewhere, wants_gpus=bool(allocation and allocation.wants_gpus))
    job = with_training(job, resolved, resolved.files, config, projects)
    flags = [(name, values[0]) for name, values in ScriptOptions.of(invocation.words).values.items() if values]
    return Reading(job, start, [*named, *flags, *_config_values(job)], resolved)


def _config_values(job: Job) -> list[Named]:
    def texts(block: Any) -> Iterator[Named]:
        if not isinstance(block, dict):
            return
        for name, value in block.items():
            items = value if isinstance(value, list) else [value]
            for item in items:
                if isinstance(item, str):
                    yield name, item
                else:
                    yield from texts(item)

    return list(texts(job.config and job.config.written))
