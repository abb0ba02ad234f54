"""`dsdoctor.smoke`, the function behind the `smoke` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from dsdoctor._util.defaults import DEFAULT_PATIENCE, DEFAULT_TIMEOUT
from dsdoctor.commands.check import validate_timeout
from dsdoctor.commands.smoke.running import Smoke
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Elsewhere, Job, NoteKind
from dsdoctor.job.plan import JobOptions, Plan, StrPath, make_plans
from dsdoctor.job.target import working_folder
from dsdoctor.probing.collect import Settings
from dsdoctor.probing.observe import observe

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dsdoctor.report import Report


def smoke(
    *,
    python: StrPath | None = None,
    timeout: float = DEFAULT_PATIENCE,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_stage: Callable[[str], None] | None = None,
    **job: Unpack[JobOptions],
) -> Report:
    """Train a tiny model through the job's launcher, config and ranks. It prints nothing.

    A stage that makes no progress for `timeout` seconds fails. If a script has several launches, only the first runs.
    """
    if sys.platform != "linux":
        raise UsageError("smoke works only on Linux")
    validate_timeout(timeout)
    plan = make_plans(Job(), job, python, dict(os.environ if env is None else env), working_folder(cwd))[0]
    _require_startable_here(plan)
    settings = Settings(DEFAULT_TIMEOUT, on_stage=on_stage)
    # Ranks that srun starts need the script on their nodes, whether or not --slurm was given.
    in_slurm = bool(job.get("slurm")) or _uses_our_allocation(plan)
    if plan.job.hostfile or in_slurm:
        from dsdoctor.commands.smoke.on_nodes import smoke_on_nodes

        if report := smoke_on_nodes(plan, in_slurm, settings, timeout):
            return report
    facts, registry = observe(Smoke(plan, settings, timeout))
    from dsdoctor.commands.smoke.result import judge_smoke

    return judge_smoke(facts, registry, plan.redactor)


def _uses_our_allocation(plan: Plan) -> bool:
    return bool(plan.job.launch and "srun" in plan.job.launch.wrappers and plan.env.get("SLURM_JOB_ID"))


def _require_startable_here(plan: Plan) -> None:
    job = plan.job
    if not job.launch:
        return
    is_in_allocation = job.elsewhere is Elsewhere.SLURM and _uses_our_allocation(plan)
    unfollowed = [note.text for note in job.script_notes if note.kind is NoteKind.ENVIRONMENT]
    if job.elsewhere and job.elsewhere is not Elsewhere.HOSTFILE and not is_in_allocation:
        reason = f"the job runs {job.elsewhere.phrase}"
    elif unfollowed:
        reason = f"the effect of `{unfollowed[0]}` could not be determined"
    else:
        return
    advice = f"Put this line in the job's script, just before the launch:\n  dsdoctor smoke -- {job.launch.written}"
    raise UsageError(plan.redactor.text(f"smoke cannot start the job from here: {reason}. {advice}"))
