"""Puts the readers together: from the JOB options to a plan for each launch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.job import Job, Reference, Remark
from dsdoctor.plan import JobOptions, Plan
from dsdoctor.reading import invocations
from dsdoctor.reading.files import Files
from dsdoctor.reading.hostfile import read_hostfile
from dsdoctor.reading.jsonc import Node
from dsdoctor.reading.launch import Started, read_launch
from dsdoctor.reading.launch_json import LaunchFile, configured
from dsdoctor.reading.options import Options
from dsdoctor.reading.shell.interpreter import Invocation
from dsdoctor.reading.training import with_training
from dsdoctor.redact import Redactor
from dsdoctor.target import Target, choose_target

MOST_RANKS = 1 << 20
MOST_LAUNCHES = 32


def read_plans(job: Job, options: JobOptions, python: str | None, env: dict[str, str], cwd: str) -> list[Plan]:
    here, ranks = Files(cwd, cwd), options.get("ranks")
    if ranks is not None and not 0 < ranks <= MOST_RANKS:
        raise UsageError(f"--ranks must be from 1 to {MOST_RANKS}, not {ranks}")
    if options.get("slurm") and (job.is_static or options.get("hostfile") is not None):
        raise UsageError("--slurm examines the allocation's nodes, so it cannot have --static or --hostfile")
    config, hostfile = (_existing(name, options.get(name), here) for name in ("config", "hostfile"))
    job = replace(job, is_described=True, ranks=ranks, model=_model(options.get("model"), here))
    job = replace(job, hostfile=read_hostfile(hostfile, here) if hostfile else None)
    command, script = options.get("command") or (), options.get("script")
    command = [command] if isinstance(command, str) else list(map(os.fspath, command))
    if (launch_json := options.get("launch_json")) is not None:
        if command or script is not None:
            raise UsageError("--launch-json is the job, so it cannot have --script or a launch command too")
        file = LaunchFile.read(os.fspath(launch_json), cwd)
        return plans_of_configurations(job, file, [file.launch_named(options.get("name"))], python, env, config)
    if options.get("name") is not None:
        raise UsageError("--name chooses a configuration of --launch-json")
    if script is None and not command:
        job = with_training(job, None, here, config)
        return [Plan(job, choose_target(python, env, cwd), env, Redactor(env, _config_values(job)), start=cwd)]
    if script is None:
        found, assigned = invocations.in_command(command, env, cwd, job.is_static)
    else:
        found, assigned = invocations.in_script(os.fspath(script), command, env, cwd, job.is_static)
    # An explicit interpreter is found from where dsdoctor runs, wherever the script goes.
    chosen = None if python is None else choose_target(python, env, cwd)
    distinct = {(*each.words, each.state.cwd, *sorted(each.state.environment().items())): each for each in found}
    launches = list(distinct.values())
    if left := launches[MOST_LAUNCHES:]:
        launches[0].state.note(Remark("launches", str(len(left)), left[0].location))
    plans = (_plan(job, each, cwd, config, chosen, [*env.items(), *assigned]) for each in launches[:MOST_LAUNCHES])
    return [replace(plan, assigned=dict(assigned)) for plan in plans]


def plans_of_configurations(
    job: Job,
    file: LaunchFile,
    entries: Iterable[Node],
    python: str | None,
    env: Mapping[str, str],
    config: str | None = None,
) -> list[Plan]:
    plans = []
    for entry in entries:
        meant = configured(file, entry, python, env)
        invocation = invocations.in_command(meant.words, meant.env, meant.cwd, job.is_static)[0][0]
        invocation = replace(invocation, location=meant.debugging.location)
        own = replace(job, is_described=True, debugging=meant.debugging)
        plan = _plan(own, invocation, file.workspace, config, None, [*env.items(), *meant.env.items()])
        plans.append(plan)
    return plans


def _existing(option: str, name: Any, here: Files) -> str | None:
    if name is None:
        return None
    path = here.path(os.path.expanduser(name))
    if not os.fspath(name) or os.path.isdir(path) or not os.access(path, os.R_OK):
        why = "is a folder" if os.path.isdir(path) else "cannot be read" if os.path.exists(path) else "does not exist"
        raise UsageError(f"--{option}: {path} {why}")
    return path


def _model(name: Any, here: Files) -> Reference | None:
    if name is None:
        return None
    name = os.path.expanduser(name)
    if name and here.exists(name):
        return Reference("--model", here.path(name))
    if not name or name.startswith((".", "/")) or name.count("/") > 1:
        raise UsageError(f"--model: {name!r} does not exist")
    return Reference("--model", name)


def _plan(
    job: Job,
    invocation: Invocation,
    start: str,
    config: str | None,
    chosen: Target | None,
    named: list[tuple[str, str]],
) -> Plan:
    state, allocation = invocation.state, invocation.wrapping.allocation
    files = Files(start, state.cwd, state.files)
    started = read_launch(invocation, files, job.hostfile)
    job = replace(job, launch=started.launch, hostfile=started.hostfile, gaps=tuple(started.gaps))
    job = replace(job, elsewhere=started.elsewhere, wants_gpus=bool(allocation and allocation.wants_gpus))
    job = with_training(job, started, files, config)
    workdir = files.cwd
    while not os.path.isdir(workdir):  # The script has yet to make it.
        workdir = os.path.dirname(workdir)
    if chosen:
        target = replace(chosen, workdir=workdir)
    elif started.python:
        target = Target(started.python, f"behind {os.path.basename(started.launch.program)}", workdir)
    else:
        target = choose_target(None, started.env, workdir)
    flags = [(name, value) for name, values in Options.of(invocation.words).values.items() for value in values[:1]]
    redactor = Redactor(started.env, [*named, *flags, *_config_values(job)])
    folders = _import_folders(started, job, files)
    return Plan(
        job,
        target,
        started.rank_env,
        redactor,
        folders,
        started,
        invocation.wrapping.words,
        start,
        written_files=tuple(state.files),
    )


def _import_folders(started: Started, job: Job, files: Files) -> list[str]:
    """A rank gets its script's folder. `python -m` gets the working folder, and the deepspeed launcher runs one."""
    launch = started.launch
    script = (
        [os.path.dirname(os.path.realpath(files.path(launch.script)))] if job.entry and not launch.is_module else []
    )
    uses_cwd = not script or launch.launcher in ("deepspeed", "accelerate") or "-m" in started.command.start
    return list(dict.fromkeys([*[os.path.realpath(files.cwd)] * uses_cwd, *filter(os.path.isdir, script)]))


def _config_values(job: Job) -> list[tuple[str, str]]:
    def texts(block: Any) -> Iterator[tuple[str, str]]:
        for name, value in block.items() if isinstance(block, dict) else ():
            for item in value if isinstance(value, list) else [value]:
                yield from [(name, item)] if isinstance(item, str) else texts(item)

    return list(texts(job.config and job.config.written))
