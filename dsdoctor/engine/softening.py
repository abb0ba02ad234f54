"""What may be held against a job, given where it runs and how much of it could be read."""

from __future__ import annotations

from dataclasses import replace

from dsdoctor.engine.earlier_commands import possible_cure
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Job
from dsdoctor.findings import Finding, Status
from dsdoctor.plugins import JOB_AREAS, Check

# About the machine, although the checks that find them are not.
HARDWARE_PROBLEMS = (
    "accelerator.no-gpu", "cuda.arch-list-missing", "deps.triton-no-driver", "driver.hangs", "ops.illegal-instruction",
)  # fmt: skip
BEFORE_ANY_COMMAND = ("job.script-stops", "job.script-line-ends")


def applies(check: Check, facts: Facts) -> bool:
    job = facts.job
    if check.area == "cluster":
        return facts.cluster is not None
    if check.area in JOB_AREAS and not job.is_described and not job.min_gpus:
        return False
    return not job.is_static or (check.area in JOB_AREAS and not check.on_node)


def skipped_elsewhere(check: Check, job: Job) -> Finding:
    return Finding(
        check.name, Status.SKIP, f"Not judged: the job runs {job.elsewhere}.", area=check.area, check=check.name
    )


def tempered(finding: Finding, facts: Facts) -> Finding:
    """A failure that may not be the job's becomes a warning, and says why."""
    job = facts.job
    if finding.status not in (Status.FAIL, Status.UNKNOWN, Status.WARN) or finding.area == "plugins":
        return finding
    if job.elsewhere and finding.id in HARDWARE_PROBLEMS:
        return replace(finding, status=Status.SKIP, summary=f"Not judged: the job runs {job.elsewhere}.")
    if finding.status is Status.WARN:
        return finding
    if cure := possible_cure(finding, facts):
        return _warning(finding, f"That may change with `{cure}`.")
    if job.has_gap("branch", "syntax") and finding.area in JOB_AREAS and finding.id not in BEFORE_ANY_COMMAND:
        return _warning(finding, "The script may start another command.")
    if finding.ops and set(finding.ops) <= set(job.possible_ops) - set(job.ops):
        return _warning(finding, "The job may not need that op.")
    return finding


def _warning(finding: Finding, reason: str) -> Finding:
    return replace(finding, status=Status.WARN, is_softened=True, summary=f"{finding.summary} {reason}")
