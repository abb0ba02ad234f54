"""The launch command: its program, its flags and its script."""

import difflib
from collections.abc import Iterator

from dsdoctor.facts import Facts, Job
from dsdoctor.findings import Finding, fail, fail_if, ok, problem
from dsdoctor.job import Entry, Launch
from dsdoctor.knowledge.huggingface import PACKAGES
from dsdoctor.knowledge.launchers import FLAGS, OFTEN_MISPLACED, RANK_VARIABLES
from dsdoctor.phrases import listing
from dsdoctor.plugins import check
from dsdoctor.ranks import world_size
from dsdoctor.unknowns import is_known
from dsdoctor.versions import between

from ._places import absence_is_final, led_by

NOT_INSTALLED = ("torch.missing", "deps.deepspeed-missing")


@check("launch.command", "launch.command-not-found", "launch.script-not-found")
def command(facts: Facts, job: Job) -> Iterator[Finding]:
    """The launcher and the entry script are where the command says."""
    launch, entry = job.launch, job.entry
    if not launch:
        return
    ranks, at = world_size(facts), launch.location
    counted = f", {ranks} rank{'s' * (ranks > 1)}" if ranks else ""
    nodes = f" on {launch.nodes} nodes" if (launch.nodes or 1) > 1 else ""
    yield ok(f"{launch.program if launch.launcher == 'other' else launch.launcher}{counted}{nodes}", [launch.written])
    if launch.found is False and not job.is_static and (not entry or launch.program != launch.script or entry.found):
        where = "is not a program" if "/" in launch.program else "is not on the job's PATH"
        summary = led_by(at, f"`{launch.program}` {where}.")
        status = fail_if("/" not in launch.program or absence_is_final(job, launch.program))
        values = {"program": launch.program}
        yield problem(
            status,
            "launch.command-not-found",
            summary,
            values=values,
            follows=NOT_INSTALLED,
            at=at,
            needs_environment=True,
        )
    if entry and entry.found is False and not launch.refusals and not _unknown_flags(facts, launch):
        summary = led_by(at, f"the entry script {entry.path} does not exist.")
        status = fail_if(absence_is_final(job, entry.path) and not job.is_static)
        yield problem(status, "launch.script-not-found", summary, values={"path": entry.path}, at=at)


@check("launch.flags", "launch.bad-arguments", "launch.include-visible-devices", "launch.accelerate-config")
def flags(facts: Facts, job: Job) -> Iterator[Finding]:
    """The launcher takes its flags, and accelerate its YAML."""
    launch = job.launch
    if not launch:
        return
    ids = {"arguments": "launch.bad-arguments", "filter": "launch.include-visible-devices"}
    for refusal in launch.refusals:
        at, id = refusal.location, ids.get(refusal.kind, "launch.accelerate-config")
        is_sure: object = refusal.kind != "accelerate-missing" or (at and absence_is_final(job, at.file))
        summary = led_by(at, f"{launch.launcher} will stop: {refusal.text}.")
        values = {"launcher": launch.launcher, "file": at.file if at else "", "line": str(at.line if at else "")}
        yield problem(fail_if(is_sure), id, summary, values=values, at=at, follows=["launch.hostfile-invalid"])
    installed = facts.premises.launcher_flags if facts.premises else ()
    for flag in () if launch.refusals else _unknown_flags(facts, launch):
        nearest = difflib.get_close_matches(flag, installed or list(FLAGS[launch.launcher]), 1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "The script's own flags go after its name."
        summary = led_by(launch.location, f"{'this ' * bool(installed)}{launch.launcher} has no flag {flag}. {hint}")
        # Without its source, only a flag of another launcher, or a wrong dash, is surely wrong.
        is_sure = installed or any(f"--{flag[2:].replace('-', '_')}" in known for known in FLAGS.values())
        values = {"launcher": launch.launcher}
        yield problem(
            fail_if(is_sure),
            "launch.bad-arguments",
            summary,
            values=values,
            at=launch.location,
            needs_environment=bool(installed),
        )


def _unknown_flags(facts: Facts, launch: Launch) -> list[str]:
    installed = facts.premises.launcher_flags if facts.premises else ()
    known = [*(installed or FLAGS.get(launch.launcher, ())), "--help"]
    # accelerate takes either dash. For torchrun that depends on the release.
    either_dash = launch.launcher == "accelerate" or (not installed and launch.launcher != "deepspeed")
    if not installed and launch.launcher == "accelerate":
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


@check("launch.arguments", "launch.local-rank-arg", "launch.flag-after-script", "launch.argument-unknown")
def arguments(facts: Facts, job: Job) -> Iterator[Finding]:
    """The entry script's parser takes the rank flag and the other arguments, and none of them is the launcher's."""
    launch, entry = job.launch, job.entry or Entry("")
    if not launch or launch.launcher == "other":
        return
    is_closed = entry.parser_kind == "argparse"
    if launch.rank_flag and entry.parser_kind:
        torch = facts.packages.version("torch") if facts.packages else ""
        has_dash = launch.launcher != "deepspeed" and not between(torch, before="2")
        flag = "--local-rank" if has_dash else "--local_rank"
        if not _accepts(entry, flag):
            summary = led_by(entry.parser, f"{launch.launcher} adds {flag}=N, which this parser does not take.")
            by_version = _accepts(entry, "--local_rank") or _accepts(entry, "--local-rank")
            status = fail_if(is_closed and (torch or not by_version or launch.launcher == "deepspeed"))
            values = {"launcher": launch.launcher}
            yield problem(
                status,
                "launch.local-rank-arg",
                summary,
                values=values,
                at=entry.parser,
                needs_environment=has_dash and by_version,
            )
    given = launch.arguments[: (*launch.arguments, "--").index("--")]
    strange = [
        word.partition("=")[0] for word in given if word.startswith("--") and " " not in word and is_known(word[:3])
    ]
    strange = [flag for flag in strange if is_known(flag) and not _accepts(entry, flag)]
    own = [f"--{name}" for name in OFTEN_MISPLACED if f"--{name}" in FLAGS.get(launch.launcher, ())]
    misplaced = [flag for flag in strange if "--" + flag[2:].replace("-", "_") in own]
    misplaced = [flag for flag in misplaced if is_closed or flag[2:].replace("-", "_") not in launch.flags]
    if misplaced:
        effect = "and the script's parser refuses it" if is_closed else "so the launcher never sees it"
        summary = led_by(launch.location, f"{listing(misplaced)} comes after {launch.script}, {effect}.")
        values = {"launcher": launch.launcher, "flags": " ".join(misplaced), "script": launch.script}
        yield problem(fail_if(is_closed), "launch.flag-after-script", summary, values=values, at=launch.location)
    if is_closed and (others := [flag for flag in strange if flag not in misplaced]):
        nearest = difflib.get_close_matches(others[0], entry.accepts, 1, 0.8)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        summary = led_by(launch.location, f"the parser at {entry.parser} does not take {listing(others)}.{hint}")
        yield fail(
            "launch.argument-unknown", summary, values={"script": launch.script}, at=launch.location or entry.parser
        )
    elif is_closed and entry.refusal and not strange:
        summary = led_by(launch.location, f"the parser at {entry.parser} will stop: {entry.refusal}.")
        yield fail(
            "launch.argument-unknown", summary, values={"script": launch.script}, at=launch.location or entry.parser
        )


def _accepts(entry: Entry, flag: str) -> bool:
    return flag in entry.accepts or (entry.abbreviates and any(each.startswith(flag) for each in entry.accepts))


@check("launch.rendezvous", "launch.mpi4py-missing")
def rendezvous(facts: Facts, job: Job) -> Iterator[Finding]:
    """A job with no launcher has some other way to learn its rank."""
    launch, entry = job.launch, job.entry
    if not launch or launch.sets_rank_variables or (entry and entry.starts_own_ranks):
        return
    is_sure = (job.framework == "script" and entry and not entry.may_do_without) or (
        job.framework in ("trainer", "accelerate") and job.config
    )
    has_mpi = facts.packages and facts.packages.version("mpi4py")
    if has_mpi or not (is_sure or job.config):
        return
    how = " ".join([*launch.wrappers, launch.launcher])
    summary = f"`{how}` does not set all of {listing(RANK_VARIABLES, 5)}, "
    summary += "so DeepSpeed turns to mpi4py, which is not installed."
    if job.is_static:
        summary = summary.replace("which is not installed", "and fails without it")
    status = fail_if(is_sure and not job.is_static and not job.has_gap("value"))
    values = {"script": launch.script, "mpi": "yes" * ("mpirun" in launch.wrappers)}
    yield problem(
        status,
        "launch.mpi4py-missing",
        led_by(launch.location, summary),
        values=values,
        at=launch.location,
        needs_environment=True,
    )


@check("launch.framework", "deps.package-missing")
def framework(facts: Facts, job: Job) -> Iterator[Finding]:
    """The Trainer or accelerate, where the entry script uses one, is installed behind the launcher."""
    needed = PACKAGES.get(job.framework, ())
    packages = facts.packages
    if not (job.entry and packages and packages.version("deepspeed")) or job.is_static:
        return
    for name in (name for name in needed if not packages.version(name)):
        summary = f"{job.entry.path} needs {name}, which is not installed for {facts.target.python}."
        # A checkout on PYTHONPATH has no record of being installed.
        status, values = fail_if("PYTHONPATH" not in facts.variables), {"package": name, "requirement": name}
        yield problem(status, "deps.package-missing", summary, values=values, needs_environment=True)
