"""Puts the readers together: from the JOB options to a job for each launch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Job, Reference
from dsdoctor.job import invocations
from dsdoctor.job.debug_configuration import Editor
from dsdoctor.job.files import Files
from dsdoctor.job.hostfile import read_hostfile
from dsdoctor.job.jsonc import Node
from dsdoctor.job.launch import ResolvedLaunch, read_launch
from dsdoctor.job.launch_json import LaunchFile
from dsdoctor.job.options import Options
from dsdoctor.job.python.project import Projects
from dsdoctor.job.shell.interpreter import Invocation
from dsdoctor.job.training import with_training

MOST_RANKS = 1 << 20
Named = tuple[str, str]
PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Reading:
    job: Job
    start: str  # The folder from which its locations are given.
    named: Sequence[Named]  # The values that were met, among which are the secrets.
    started: ResolvedLaunch | None = None
    assigned: dict[str, str] = field(default_factory=dict)  # By the script, exported or not.


def read_jobs(
    job: Job,
    python: str | None,
    env: Mapping[str, str],
    cwd: str,
    *,
    command: Sequence[str] | None = None,
    script: PathName | None = None,
    config: PathName | None = None,
    ranks: int | None = None,
    model: PathName | None = None,
    hostfile: PathName | None = None,
    slurm: bool | None = None,
    launch_json: PathName | None = None,
    name: str | None = None,
) -> list[Reading]:
    """`job` has what was asked of dsdoctor itself."""
    words = [command] if command and isinstance(command, str) else list(map(os.fspath, command or ()))
    if ranks is not None and not 0 < ranks <= MOST_RANKS:
        raise UsageError(f"--ranks must be from 1 to {MOST_RANKS}, not {ranks}")
    if slurm and (job.is_static or hostfile is not None):
        raise UsageError("--slurm examines the allocation's nodes, so it cannot have --static or --hostfile")
    if launch_json is not None and (words or script is not None):
        raise UsageError("--launch-json is the job, so it cannot have --script or a launch command too")
    if launch_json is None and name is not None:
        raise UsageError("--name chooses a configuration of --launch-json")
    here = Files(cwd, cwd)
    config, hostfile = _existing("config", config, here), _existing("hostfile", hostfile, here)
    hosts = read_hostfile(hostfile, here) if hostfile else None
    job = replace(job, is_described=True, ranks=ranks, model=_model(model, here), hostfile=hosts)
    if launch_json is not None:
        file = LaunchFile.read(os.fspath(launch_json), cwd)
        return read_configurations(job, Editor(file, python, env), [file.launch_named(name)], config)
    if script is not None:
        found = invocations.in_script(os.fspath(script), words, env, cwd, job.is_static)
    elif words:
        found = invocations.in_command(words, env, cwd, job.is_static)
    else:
        job = with_training(job, None, here, config, Projects())
        return [Reading(job, cwd, _config_values(job))]
    named, projects = [*env.items(), *found.secrets], Projects()
    readings = (_read(job, each, cwd, config, named, projects) for each in found.invocations)
    return [replace(each, assigned=found.assigned) for each in readings]


def read_configurations(job: Job, editor: Editor, entries: Iterable[Node], config: str | None = None) -> list[Reading]:
    readings, projects = [], Projects()
    for entry in entries:
        invocation, debugging = editor.start(entry, job.is_static)
        own = replace(job, is_described=True, debugging=debugging)
        named = [*editor.env.items(), *invocation.state.environment().items()]
        readings.append(_read(own, invocation, editor.file.workspace, config, named, projects))
    return readings


def port_of_configuration(editor: Editor, entry: Node) -> int | None:
    """Without the work of reading its entry script and config."""
    return read_launch(editor.start(entry, is_open=True)[0], editor.file.workspace, None).launch.port


def _existing(option: str, name: PathName | None, here: Files) -> str | None:
    if name is None:
        return None
    path = here.path(os.path.expanduser(name))
    if not os.fspath(name) or os.path.isdir(path) or not os.access(path, os.R_OK):
        why = "is a folder" if os.path.isdir(path) else "cannot be read" if os.path.exists(path) else "does not exist"
        raise UsageError(f"--{option}: {path} {why}")
    return path


def _model(given: PathName | None, here: Files) -> Reference | None:
    if given is None:
        return None
    name = os.path.expanduser(given)
    if name and here.exists(name):
        return Reference("--model", here.path(name))
    if not name or name.startswith((".", "/")) or name.count("/") > 1:
        raise UsageError(f"--model: {name!r} does not exist")
    return Reference("--model", name)


def _read(
    job: Job, invocation: Invocation, start: str, config: str | None, named: Sequence[Named], projects: Projects
) -> Reading:
    started, allocation = read_launch(invocation, start, job.hostfile), invocation.wrapping.allocation
    job = replace(job, launch=started.launch, hostfile=started.hostfile, script_notes=started.script_notes)
    job = replace(job, elsewhere=started.elsewhere, wants_gpus=bool(allocation and allocation.wants_gpus))
    job = with_training(job, started, started.files, config, projects)
    flags = [(name, values[0]) for name, values in Options.of(invocation.words).values.items() if values]
    return Reading(job, start, [*named, *flags, *_config_values(job)], started)


def _config_values(job: Job) -> list[Named]:
    def texts(block: Any) -> Iterator[Named]:
        for name, value in block.items() if isinstance(block, dict) else ():
            for item in value if isinstance(value, list) else [value]:
                yield from [(name, item)] if isinstance(item, str) else texts(item)

    return list(texts(job.config and job.config.written))
