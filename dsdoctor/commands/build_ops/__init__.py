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

    from dsdoctor.commands.build_ops.result import BuildReport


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
) -> BuildReport:
    """Build `ops` and install them as prebuilt, or put them in a wheel in the folder `wheel`. It prints nothing.

    The arguments are the options of `dsdoctor build-ops`. Raises `UsageError` for a wrong argument, and when it is not
    clear which machine the ops are for.
    """
    plan = _plan(job_for(ops), job, python, env, cwd, timeout)
    folder = None if wheel is None else os.path.abspath(os.path.join(working_folder(cwd), os.path.expanduser(wheel)))
    options = Options(jobs, arch, cpu, folder, stock)
    settings = Settings(timeout, use_cache=cache, on_stage=on_stage, on_progress=on_progress)
    return _report(Building(replace(plan, env=plan.env | options.variables()), settings, options), plan)


def remove_ops(
    ops: str | Iterable[str] | None = None,
    *,
    python: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> BuildReport:
    """Remove `ops`, which `build_ops` installed. Without `ops`, restore DeepSpeed as it was before `build_ops`.

    Nothing is changed if someone else has changed those files since. Raises `UsageError` if a prebuilt op that would
    stay needs one of `ops`.
    """
    job = job_for(ops)
    if ops is not None and not (job.ops or job.all_ops):
        raise UsageError("--ops names no op")  # An empty list must not remove everything.
    plan = _plan(job, {}, python, env, cwd, timeout)
    return _report(Removal(plan, Settings(timeout)), plan)


def _plan(
    job: Job,
    options: JobOptions,
    python: StrPath | None,
    env: Mapping[str, str] | None,
    cwd: StrPath | None,
    timeout: float,
) -> Plan:
    """Returns the plan for the first launch command, with the ops that all the launch commands need."""
    if sys.platform != "linux":
        raise UsageError("build-ops works only on Linux")
    validate_timeout(timeout)
    plans = make_plans(job, options, python, dict(os.environ if env is None else env), working_folder(cwd))
    first = plans[0]
    note = next((note for note in first.job.script_notes if note.kind is NoteKind.ENVIRONMENT), None)
    if note and python is None:
        message = f"`{note.text}` may change the environment that the ops are for. Run it first, then give --python"
        raise UsageError(first.redactor.text(message))
    config = first.job.config
    if config and config.written is None and config.faults:
        message = f"the ops could not be determined from {config.location}: {config.faults[0].text}"
        raise UsageError(first.redactor.text(message))
    needed = dict.fromkeys(name for plan in plans for name in (*plan.job.needed_ops, *plan.job.possible_ops))
    return replace(first, job=replace(first.job, needed_ops=tuple(needed), possible_ops=(), script_notes=()))


def _report(work: Collection, plan: Plan) -> BuildReport:
    facts, registry = observe(work)
    from dsdoctor.commands.build_ops.result import judge_build

    return judge_build(facts, registry, plan.redactor)
