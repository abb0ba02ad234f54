"""`dsdoctor.fix` and `dsdoctor.undo`, which the command `fix` is a thin layer over."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from dsdoctor._util.defaults import DEFAULT_TIMEOUT
from dsdoctor.errors import UsageError
from dsdoctor.job import env_file
from dsdoctor.job.plan import JobOptions, StrPath, job_for, make_plans
from dsdoctor.job.target import working_folder

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dsdoctor.commands.fix.result import FixReport
    from dsdoctor.commands.fix.session import Agree
    from dsdoctor.report import Report


def refuse_other_systems(command: str) -> None:
    if sys.platform != "linux":
        raise UsageError(f"{command} works only on Linux")


def fix(
    ops: str | Iterable[str] | None = None,
    *,
    python: StrPath | None = None,
    agree: bool | Agree = False,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_output: Callable[[str], None] | None = None,
    **job: Unpack[JobOptions],
) -> FixReport:
    """Fix what blocks the job. It prints nothing, and by default only plans.

    `agree` is True, or a function that is given the steps of each plan and returns whether to apply them.
    `on_output` is given the title of each step, and each line of the installers' output.
    """
    refuse_other_systems("fix")
    from dsdoctor.changes.processes import Runner
    from dsdoctor.commands.check import check, validate_timeout
    from dsdoctor.commands.fix.result import FixReport
    from dsdoctor.commands.fix.session import Session
    from dsdoctor.findings import Status
    from dsdoctor.report import Verdict

    validate_timeout(timeout)
    ops = ops if ops is None or isinstance(ops, str) else list(ops)
    runner = Runner(dict(os.environ if env is None else env), working_folder(cwd), on_output)
    target = make_plans(job_for(ops), job, python, env_file.applied(runner.env, runner.cwd), runner.cwd)[0].target

    def examine(variables: Mapping[str, str], nodes: bool = False) -> Report:
        return check(ops, python=python, timeout=timeout, env=variables, cwd=runner.cwd, nodes=nodes, **job)

    with Session(target.python, runner, agree if callable(agree) else lambda _: bool(agree)) as session:
        if session.recover(works_now=lambda: not examine(session.env).cause):
            report = session.apply_fixes(examine)
            # The fixes made on this node must also work on the other nodes.
            if not report.cause and (report.facts.job.hostfile or job.get("slurm")):
                report = session.apply_fixes(partial(examine, nodes=True))
            return FixReport.of(report, session)
        report = examine(session.env)
        summary = "An earlier run was interrupted. Finish it with --yes, or undo it with --undo."
        if any(finding.status is Status.FAIL for finding in report.findings):
            summary = f"{report.headline} {summary}"
        return FixReport.of(replace(report, verdict=Verdict.BLOCKED), session, summary)


def undo(
    *,
    python: StrPath | None = None,
    dry_run: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_moved: Callable[[str], None] | None = None,
    **job: Unpack[JobOptions],
) -> list[str]:
    """Undo the target's last `fix` or `install`, offline. Returns the titles of the steps, last first.

    Raises `Changed`, and changes nothing, if that would overwrite a later change. After a step that was killed,
    a file that may be the user's is moved aside, and `on_moved` is called with its new path.
    """
    refuse_other_systems("fix")
    from dsdoctor.changes import journal, signals
    from dsdoctor.changes.errors import explained
    from dsdoctor.errors import Changed

    folder, variables = working_folder(cwd), dict(os.environ if env is None else env)
    if python is not None and os.path.dirname(python) and not os.path.isdir(path := os.path.join(folder, python)):
        targets = [path]  # The interpreter may be gone, or its venv may be incomplete.
    else:
        # dsdoctor.env may put another interpreter first on PATH.
        targets = [
            make_plans(job_for(None), job, python, job_env, folder)[0].target.python
            for job_env in (variables, env_file.applied(variables, folder))
        ]
    target = next(filter(journal.Journal.latest, targets), None)
    if target is None:
        return []
    with journal.exclusive():
        record = journal.Journal.latest(target)
        if record is None:
            return []
        if changed := record.changed_since():
            raise Changed(changed)
        titles = [step["title"] for step in reversed(record.steps)]
        try:
            with signals.held_back():
                while record.steps and not dry_run:
                    record.roll_back()
        except OSError as error:
            raise UsageError(f"the undo did not finish: {explained(error)}. Fix that, then run it again") from None
        finally:
            if on_moved:
                for moved in record.moved_aside:
                    on_moved(moved)
    return titles
