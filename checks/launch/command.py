"""The launch command: that its program and script exist, and that the launcher takes its flags."""

import difflib
from collections.abc import Iterator

from dsdoctor._util.phrases import plural
from dsdoctor._util.unknowns import is_known
from dsdoctor._util.versions import between, major_minor
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Launch, Launcher, Location, RefusalKind
from dsdoctor.findings import Finding, fail_if, ok, problem
from dsdoctor.knowledge.launchers import FLAGS
from dsdoctor.knowledge.ranks import world_size
from dsdoctor.plugins import Tag, check

from .._diagnosis.causes import NOT_INSTALLED
from .._locations import absence_is_final, with_location


@check(
    "launch.command",
    "launch.command-not-found",
    "launch.script-not-found",
    tags=[Tag.AFTER_SMOKE, Tag.DEBUG_CONFIGURATION],
)
def command(facts: Facts, job: Job) -> Iterator[Finding]:
    """The launcher and the entry script are where the command says."""
    launch, entry = job.launch, job.entry
    if not launch:
        return
    ranks, at = world_size(facts), launch.location
    counted = f", {plural(ranks, 'rank')}" if ranks else ""
    nodes = f" on {launch.nodes} nodes" if (launch.nodes or 1) > 1 else ""
    name = launch.program if launch.launcher is Launcher.OTHER else launch.launcher.value
    yield ok(f"{name}{counted}{nodes}", [launch.written])
    if launch.found is False and not job.is_static and (not entry or launch.program != launch.script or entry.found):
        where = "is not a program" if "/" in launch.program else "is not on the job's PATH"
        summary = with_location(at, f"`{launch.program}` {where}.")
        status = fail_if("/" not in launch.program or absence_is_final(job, launch.program))
        details = Details(program=launch.program)
        yield problem(
            status,
            "launch.command-not-found",
            summary,
            details=details,
            follows=NOT_INSTALLED,
            at=at,
            needs_environment=True,
        )
    if entry and entry.found is False and not launch.refusals and not _unknown_flags(facts, launch):
        summary = with_location(at, f"the entry script {entry.path} does not exist.")
        status = fail_if(absence_is_final(job, entry.path) and not job.is_static)
        yield problem(status, "launch.script-not-found", summary, details=Details(path=entry.path), at=at)


@check("launch.syntax", "launch.script-syntax")
def syntax(facts: Facts, job: Job) -> Iterator[Finding]:
    """The job's Python compiles the entry script."""
    fault, python = facts.syntax_fault, facts.python
    if not (fault and python and job.entry):
        return
    at = Location(job.entry.path, fault.line)
    summary = with_location(at, f"Python {major_minor(python.version)} cannot compile this line: {fault.message}.")
    # A runner's Python may be older than the job's, and 3.12 was the last to take much more.
    is_sure = fault.is_in_any_python or not job.is_static or between(python.version, "3.12")
    details, depends = Details(path=job.entry.path), not fault.is_in_any_python
    yield problem(fail_if(is_sure), "launch.script-syntax", summary, details=details, at=at, needs_environment=depends)


@check(
    "launch.flags",
    "launch.bad-arguments",
    "launch.include-visible-devices",
    "launch.accelerate-config",
    tags=[Tag.DEBUG_CONFIGURATION],
)
def flags(facts: Facts, job: Job) -> Iterator[Finding]:
    """The launcher takes its flags, and accelerate its YAML."""
    launch = job.launch
    if not launch:
        return
    ids = {RefusalKind.ARGUMENTS: "launch.bad-arguments", RefusalKind.FILTER: "launch.include-visible-devices"}
    for refusal in launch.refusals:
        at, id = refusal.location, ids.get(refusal.kind, "launch.accelerate-config")
        is_sure: object = refusal.kind is not RefusalKind.ACCELERATE_CONFIG_MISSING or (
            at and absence_is_final(job, at.file)
        )
        summary = with_location(at, f"{launch.launcher} will stop: {refusal.text}.")
        details = Details(launcher=launch.launcher, file=at.file if at else "", line=at.line if at else None)
        yield problem(fail_if(is_sure), id, summary, details=details, at=at, follows=["launch.hostfile-invalid"])
    installed = facts.launch_resources.launcher_flags if facts.launch_resources else ()
    for flag in () if launch.refusals else _unknown_flags(facts, launch):
        nearest = difflib.get_close_matches(flag, installed or list(FLAGS[launch.launcher]), 1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "The script's own flags go after its name."
        subject = f"this {launch.launcher}" if installed else launch.launcher.value
        summary = with_location(launch.location, f"{subject} has no flag {flag}. {hint}")
        # Without its source, only a flag of another launcher, or a wrong dash, is surely wrong.
        is_sure = installed or any(f"--{flag[2:].replace('-', '_')}" in known for known in FLAGS.values())
        details = Details(launcher=launch.launcher, rename="".join(nearest))
        yield problem(
            fail_if(is_sure),
            "launch.bad-arguments",
            summary,
            details=details,
            at=launch.location,
            needs_environment=bool(installed),
        )


def _unknown_flags(facts: Facts, launch: Launch) -> list[str]:
    installed = facts.launch_resources.launcher_flags if facts.launch_resources else ()
    known = [*(installed or FLAGS.get(launch.launcher, ())), "--help"]
    # accelerate takes either dash. For torchrun that depends on the release.
    either_dash = launch.launcher is Launcher.ACCELERATE or (
        not installed and launch.launcher is not Launcher.DEEPSPEED
    )
    if not installed and launch.launcher is Launcher.ACCELERATE:
        return []  # It has over a hundred, and we list few.
    return [
        flag
        for flag in launch.spellings
        if flag.startswith("--") and is_known(flag)
        if not any(
            each.startswith(flag) or (either_dash and each.startswith("--" + flag[2:].replace("-", "_")))
            for each in known
        )
    ]
