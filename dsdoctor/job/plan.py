"""A job together with what it takes to examine or start it. Unlike `Job`, it never reaches a report."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypedDict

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
    """The JOB of the command line."""

    command: Sequence[str] | None  # With `script`, that script's arguments.
    script: StrPath | None
    config: StrPath | None
    ranks: int | None
    model: StrPath | None
    hostfile: StrPath | None
    slurm: bool | None  # Its nodes are those of the allocation that dsdoctor runs in.
    launch_json: StrPath | None
    name: str | None  # Of a configuration in `launch_json`.


@dataclass(frozen=True)
class Plan:
    job: Job
    target: Target
    env: dict[str, str]  # Of a rank.
    redactor: Redactor
    import_folders: list[str] = field(default_factory=list)  # First on the job's path. If none, its working folder.
    started: ResolvedLaunch | None = None
    wrapper: tuple[str, ...] = ()  # srun or mpirun, with its options.
    start: str = ""  # Where dsdoctor runs, from which the job's locations are given.
    assigned: dict[str, str] = field(default_factory=dict)  # By the script, exported or not.
    callers_env: dict[str, str] = field(default_factory=dict)  # Before the job's script changes it.


def names_in(given: str | Iterable[str]) -> list[str]:
    parts = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
    return list(dict.fromkeys(parts))


def job_for(ops: str | Iterable[str] | None) -> Job:
    names = names_in(ops or ())
    if isinstance(ops, str) and not names:
        raise UsageError("--ops names no op")
    return Job(tuple(name for name in names if name != "all"), all_ops="all" in names)


def make_plans(job: Job, options: JobOptions, python: StrPath | None, env: dict[str, str], cwd: str) -> list[Plan]:
    """One for each launch command."""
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
    return [plan_of(each, None if each.job.debugging else chosen, env) for each in readings]


def _as_command_line(job: Job, options: JobOptions, python: str | None) -> tuple[str, ...]:
    words = ["--python", python] if python else []
    if ops := [*job.ops, "all"] if job.all_ops else job.ops:
        words += ["--ops", ",".join(ops)]
    for name, value in options.items():
        if value is True:
            words.append(f"--{name}")
        elif value and name != "command":
            words += [f"--{name.replace('_', '-')}", str(value)]
    if command := options.get("command"):
        words += ["--", *map(str, command)]
    return tuple(words)


def plan_of(reading: Reading, chosen: Target | None, env: dict[str, str]) -> Plan:
    job, started, start = reading.job, reading.started, reading.start
    if started is None:
        return Plan(
            job,
            chosen or choose_target(None, env, start),
            env,
            Redactor(env, reading.named),
            start=start,
            callers_env=env,
        )
    if job.is_static and not chosen and started.python and is_in_project(started.python, start):
        target = choose_target(None, env, start)  # A gate for CI runs nothing that the checkout could have put there.
        target = replace(target, workdir=started.workdir)
    elif chosen:
        target = replace(chosen, workdir=started.workdir)
    elif started.python:
        target = Target(started.python, f"behind {os.path.basename(started.launch.program)}", started.workdir)
    else:
        target = choose_target(None, env if job.is_static else started.env, started.workdir)
    redactor, folders = Redactor(started.env, reading.named), started.import_folders(job.entry is not None)
    return Plan(
        job, target, started.rank_env, redactor, folders, started, started.wrapper, start, reading.assigned, env
    )
