"""`dsdoctor.check`. The `check` command is a thin layer over it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dsdoctor._util.defaults import DEFAULT_TIMEOUT
from dsdoctor.engine.selection import Selection
from dsdoctor.errors import UsageError
from dsdoctor.job import env_file
from dsdoctor.job.plan import JobOptions, Plan, StrPath, job_for, make_plans, names_in
from dsdoctor.job.target import working_folder
from dsdoctor.probing.collect import Collection, Settings
from dsdoctor.probing.observe import observe

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dsdoctor.report import Report

LONGEST_TIMEOUT = 86_400


def check(
    ops: str | Iterable[str] | None = None,
    *,
    python: StrPath | None = None,
    deep: bool = False,
    static: bool = False,
    strict: bool = False,
    min_gpus: int = 0,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    cache: bool = True,
    nodes: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    raise_on_blocked: bool = False,
    on_stage: Callable[[str], None] | None = None,
    **job: Unpack[JobOptions],
) -> Report:
    """Check whether the job can start here, or whether `ops` build and load. It prints nothing.

    With no job and no `ops`, it checks whether this machine can train at all.
    The arguments are the options of `dsdoctor check`. `config` is a path or a dict; a dict is never changed.
    `env` and `cwd` are the job's variables and folder. They default to those of this process.
    With `nodes=False`, a job with several nodes is checked only on this machine.
    Raises `UsageError` for a wrong argument and, with `raise_on_blocked`, `NotReady` unless the verdict is `ready`.
    """
    validate_timeout(timeout)
    if static and (deep or ops):
        raise UsageError(f"--static does not check ops, so it cannot be used with --{'deep' if deep else 'ops'}")
    if min_gpus < 0:
        raise UsageError(f"--min-gpus must be 0 or more, not {min_gpus}")
    asked = replace(job_for(ops), is_static=static, min_gpus=min_gpus)
    env, cwd = dict(os.environ if env is None else env), working_folder(cwd)
    plans = [
        replace(plan, job=replace(plan.job, lacks_env_file=not static and env_file.is_pending(cwd, env, plan.env)))
        for plan in make_plans(asked, job, python, env, cwd)
    ]
    selection = Selection(frozenset(names_in(only)), frozenset(names_in(skip)))
    reports: list[Report] = []
    for plan in plans:
        settings = Settings(timeout, deep, cache, on_stage)
        if nodes and (plan.job.hostfile or job.get("slurm")):
            from dsdoctor.commands.check.nodes import check_nodes

            if on_nodes := check_nodes(plan, bool(job.get("slurm")), settings, selection, strict):
                reports.append(on_nodes)
                continue
        reports.append(check_here(plan, settings, selection, strict))
    report = reports[0].joined_with(reports[1:])
    if raise_on_blocked:
        report.raise_unless_ready()
    return report


def check_here(plan: Plan, settings: Settings, selection: Selection, strict: bool = False) -> Report:
    facts, registry = observe(Collection(plan, settings), selection)
    from dsdoctor.engine.verdict import judge

    return judge(facts, registry, plan.redactor, selection, strict)


def validate_timeout(timeout: float) -> None:
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise UsageError(f"--timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {timeout:g}")
