"""Failures that may not be the job's become warnings, and say why."""

from dataclasses import replace

from dsdoctor.facts import Facts
from dsdoctor.facts.job import NoteKind
from dsdoctor.findings import Finding, Status
from dsdoctor.plugins import JOB_AREAS, softener

from ._earlier_commands import command_that_may_fix

# These are about the machine, although the checks that find them are not.
HARDWARE_PROBLEMS = (
    "accelerator.no-gpu", "cuda.arch-list-missing", "deps.triton-no-driver", "driver.hangs", "ops.illegal-instruction",
)  # fmt: skip
BEFORE_ANY_COMMAND = ("job.script-stops", "job.script-line-ends")


@softener
def soften(finding: Finding, facts: Facts) -> Finding:
    job = facts.job
    if job.elsewhere and finding.id in HARDWARE_PROBLEMS:
        return replace(finding, status=Status.SKIP, summary=f"Not judged: the job runs {job.elsewhere.phrase}.")
    if finding.status is Status.WARN:
        return finding
    if command := command_that_may_fix(finding, facts):
        finding = _warning(finding, f"The job's `{command}` may change this.")
    elif _may_be_another_launch(finding, facts):
        finding = _warning(finding, "The script may start a different command.")
    elif finding.ops and set(finding.ops) <= set(job.possible_ops) - set(job.ops):
        finding = _warning(finding, "The job may not need that op.")
    else:
        return finding
    may_need_the_op = bool(set(finding.ops) & set(job.possible_ops))
    return replace(finding, is_worth_fixing=may_need_the_op and not job.unseen_changes)


def _may_be_another_launch(finding: Finding, facts: Facts) -> bool:
    is_about_the_launch = finding.area in JOB_AREAS and finding.id not in BEFORE_ANY_COMMAND
    return is_about_the_launch and facts.job.has_note(NoteKind.BRANCH, NoteKind.SYNTAX)


def _warning(finding: Finding, reason: str) -> Finding:
    return replace(finding, status=Status.WARN, summary=f"{finding.summary} {reason}")
