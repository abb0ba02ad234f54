"""A job together with what it takes to examine or start it. Unlike `Job`, it never reaches a report."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypedDict

from dsdoctor._util.redact import Redactor
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.job.target import choose_target, is_in_project

if TYPE_CHECKING:
    from dsdoctor.job.jobs import Reading
    from dsdoctor.job.launch import ResolvedLaunch

StrPath = str | os.PathLike[str]


class JobOptions(TypedDict, total=False):
    """The options that describe a job. They match the JOB options of the command line."""

    command: Sequence[str] | None  # With `script`, these are the arguments of that script.
    script: StrPath | None
    config: StrPath | Mapping[str, Any] | None  # A path, or the config itself.
    ranks: int | None
    model: StrPath | None
    hostfile: StrPath | None
    slurm: bool | None  # The job uses the nodes of the allocation that dsdoctor runs in.
    launch_json: StrPath | None
    name: str | None  # The name of a configuration in `launch_json`.


@dataclass(frozen=True)
class Plan:
    job: Job
    target: Target
    env: dict[str, str]  # The variables that a rank gets.
    redactor: Redactor
    import_folders: list[str] = field(default_factory=list)  # They lead sys.path. Empty means the working folder.
    started: ResolvedLaunch | None = None
    wrapper: tuple[str, ...] = ()  # srun or mpirun, with its options.
    start: str = ""  # The folder where dsdoctor runs. The job's locations are relative to it.
    assigned: dict[str, str] = field(default_factory=dict)  # The variables that the script sets, exported or not.
    callers_env: dict[str, str] = field(default_factory=dict)  # The variables before the script changes them.


def names_in(given: str | Iterable[str]) -> list[str]:
    parts = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
    return list(dict.fromkeys(parts))


def job_for(ops: str | Iterable[str] | None) -> Job:
    names = names_in(ops or ())
    if isinstance(ops, str) and not names:
        raise UsageError("--ops names no op")
    return Job(tuple(name for name in names if name != "all"), all_ops="all" in names)


def make_plans(job: Job, options: JobOptions, python: StrPath | None, env: dict[str, str], cwd: str) -> list[Plan]:
    """Returns one plan for each launch command."""
    if unknown := options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    python = None if python is None else os.fspath(python)
    job = replace(job, options=_as_command_line(job, options, python))
    if all(value in (None, [], ()) or value is False for value in options.values()):
        if job.is_static:
            raise UsageError("--static needs a job: give --config, --script, or a launch command after --")
        return [Plan(job, choose_target(python, env, cwd), env, Redactor(env))]
    from dsdoctor.job.jobs import read_jobs

    readings = read_jobs(job, python, env, cwd, **options)
    # An explicit interpreter is found from where dsdoctor runs, wherever the script goes.
    chosen = None if python is None else choose_target(python, env, cwd)
    return [plan_of(reading, None if reading.job.debugging else chosen, env) for reading in readings]


def _as_command_line(job: Job, options: JobOptions, python: str | None) -> tuple[str, ...]:
    """Returns the words that give this job to another command. A config dict has no such form, and is left out."""
    words = ["--python", python] if python else []
    ops = [*job.ops, "all"] if job.all_ops else job.ops
    if ops:
        words += ["--ops", ",".join(ops)]
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif value and name != "command" and not isinstance(value, Mapping):
            words += [f"--{name.replace('_', '-')}", str(value)]
    if command := options.get("command"):
        words += ["--", command] if isinstance(command, str) else ["--", *map(str, command)]
    return tuple(words)


def plan_of(reading: Reading, chosen: Target | None, env: dict[str, str]) -> Plan:
    job, resolved, start = reading.job, reading.resolved, reading.start
    if resolved is None:
        return Plan(
            job,
            chosen or choose_target(None, env, start),
            env,
            Redactor(env, reading.named_values),
            start=start,
            callers_env=env,
        )
    if job.is_static and not chosen and resolved.python and is_in_project(resolved.python, start):
        # A static check in CI must not run an interpreter that the checkout could have supplied.
        target = choose_target(None, env, start)
        target = replace(target, workdir=resolved.workdir)
    elif chosen:
        target = replace(chosen, workdir=resolved.workdir)
    elif resolved.python:
        target = Target(resolved.python, f"behind {os.path.basename(resolved.launch.program)}", resolved.workdir)
    else:
        target = choose_target(None, env if job.is_static else resolved.env, resolved.workdir)
    redactor, folders = Redactor(resolved.env, reading.named_values), resolved.import_folders(job.entry is not None)
    return Plan(
        job, target, resolved.rank_env, redactor, folders, resolved, resolved.wrapper, start, reading.assigned, env
    )
