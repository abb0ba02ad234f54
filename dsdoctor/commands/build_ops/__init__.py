"""`dsdoctor.build_ops` and `dsdoctor.remove_ops`, which the command `build-ops` is a thin layer over."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dsdoctor._util.defaults import DEFAULT_TIMEOUT
from dsdoctor.commands.build_ops.collect import Building, Removal
from dsdoctor.commands.build_ops.options import Options
from dsdoctor.commands.check import validate_timeout
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Job, NoteKind
from dsdoctor.job.plan import JobOptions, Plan, StrPath, job_for, make_plans
from dsdoctor.job.target import working_folder
from dsdoctor.probing.collect import Collection, Settings
from dsdoctor.probing.observe import observe

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dsdoctor.report import Report


def build_ops(
    ops: str | Iterable[str] | None = None,
    *,
    python: StrPath | None = None,
    jobs: int | None = None,
    arch: str | None = None,
    cpu: str | None = None,
    wheel: StrPath | None = None,
    stock: bool = False,
    cache: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_stage: Callable[[str], None] | None = None,
    on_progress: Callable[[str, int, int], None] | None = None,
    **job: Unpack[JobOptions],
) -> Report:
    """Build `ops` and install them as prebuilt, or put them in a wheel in the folder `wheel`. It prints nothing.

    The arguments are the options of `dsdoctor build-ops`. Raises `UsageError` for a wrong one, and when it is not clear
    which machine is meant.
    """
    plan = _plan(job_for(ops), job, python, env, cwd, timeout)
    folder = None if wheel is None else os.path.abspath(os.path.join(working_folder(cwd), os.path.expanduser(wheel)))
    options = Options(jobs, arch, cpu, folder, stock)
    settings = Settings(timeout, use_cache=cache, on_stage=on_stage, on_progress=on_progress)
    return _report(Building(replace(plan, env=plan.env | options.variables()), settings, options), plan)


def remove_ops(
    *,
    python: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> Report:
    """Put DeepSpeed back as it was before `build_ops`, unless someone else has changed those files since."""
    plan = _plan(Job(), {}, python, env, cwd, timeout)
    return _report(Removal(plan, Settings(timeout)), plan)


def _plan(
    job: Job,
    options: JobOptions,
    python: StrPath | None,
    env: Mapping[str, str] | None,
    cwd: StrPath | None,
    timeout: float,
) -> Plan:
    """Of a script's launches, the first, with the ops of them all."""
    if sys.platform != "linux":
        raise UsageError("build-ops works only on Linux")
    validate_timeout(timeout)
    plans = make_plans(job, options, python, dict(os.environ if env is None else env), working_folder(cwd))
    first = plans[0]
    for note in (note for note in first.job.script_notes if note.kind is NoteKind.ENVIRONMENT and python is None):
        raise UsageError(
            first.redactor.text(
                f"`{note.text}` may change the environment that the ops are for; load it, and give --python"
            )
        )
    for fault in first.job.config.faults if first.job.config and first.job.config.written is None else ():
        raise UsageError(first.redactor.text(f"cannot learn the ops from {first.job.config.location}: {fault.text}"))  # type: ignore[union-attr]
    needed = dict.fromkeys(name for plan in plans for name in (*plan.job.needed_ops, *plan.job.possible_ops))
    return replace(first, job=replace(first.job, needed_ops=tuple(needed), possible_ops=(), script_notes=()))


def _report(work: Collection, plan: Plan) -> Report:
    facts, registry = observe(work)
    from dsdoctor.commands.build_ops.result import judge_build

    return judge_build(facts, registry, plan.redactor)
