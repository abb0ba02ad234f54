"""What the entry script needs of its launch: arguments that it takes, a rank, and its framework."""

import difflib
from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor._util.unknowns import is_known
from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Entry, Launch, Launcher, NoteKind, ParserKind
from dsdoctor.findings import Finding, fail, fail_if, problem
from dsdoctor.knowledge.launchers import DASHES_RANK_FLAG_FROM, FLAGS, OFTEN_MISPLACED, RANK_VARIABLES
from dsdoctor.plugins import Tag, check

from .._locations import with_location


@check(
    "launch.arguments",
    "launch.local-rank-arg",
    "launch.flag-after-script",
    "launch.argument-unknown",
    tags=[Tag.AFTER_SMOKE, Tag.DEBUG_CONFIGURATION],
)
def arguments(facts: Facts, job: Job) -> Iterator[Finding]:
    """The entry script's parser takes the rank flag and the other arguments, and none of them is the launcher's."""
    launch, entry = job.launch, job.entry or Entry("")
    if not launch or launch.launcher is Launcher.OTHER:
        return
    if launch.rank_flag and entry.parser_kind:
        yield from _rank_flag(facts, launch, entry)
    yield from _given_arguments(launch, entry)


def _rank_flag(facts: Facts, launch: Launch, entry: Entry) -> Iterator[Finding]:
    torch = facts.packages.version("torch") if facts.packages else ""
    has_dash = launch.launcher is not Launcher.DEEPSPEED and not between(torch, before=DASHES_RANK_FLAG_FROM)
    flag = "--local-rank" if has_dash else "--local_rank"
    if not _accepts(entry, flag):
        summary = with_location(entry.parser, f"{launch.launcher} adds {flag}=N, which this parser does not accept.")
        by_version = _accepts(entry, "--local_rank") or _accepts(entry, "--local-rank")
        status = fail_if(
            entry.parser_kind is ParserKind.ARGPARSE
            and (torch or not by_version or launch.launcher is Launcher.DEEPSPEED)
        )
        details = Details(launcher=launch.launcher)
        yield problem(
            status,
            "launch.local-rank-arg",
            summary,
            details=details,
            at=entry.parser,
            needs_environment=has_dash and by_version,
        )


def _given_arguments(launch: Launch, entry: Entry) -> Iterator[Finding]:
    is_closed = entry.parser_kind is ParserKind.ARGPARSE
    given = launch.arguments[: (*launch.arguments, "--").index("--")]
    strange = [
        word.partition("=")[0] for word in given if word.startswith("--") and " " not in word and is_known(word[:3])
    ]
    strange = [flag for flag in strange if is_known(flag) and not _accepts(entry, flag)]
    own = [f"--{name}" for name in OFTEN_MISPLACED if f"--{name}" in FLAGS.get(launch.launcher, ())]
    misplaced = [flag for flag in strange if "--" + flag[2:].replace("-", "_") in own]
    misplaced = [flag for flag in misplaced if is_closed or flag[2:].replace("-", "_") not in launch.flags]
    if misplaced:
        effect = "and the script's parser rejects it" if is_closed else "so the launcher never sees it"
        summary = with_location(launch.location, f"{listing(misplaced)} comes after {launch.script}, {effect}.")
        details = Details(launcher=launch.launcher, words=_with_values(misplaced, given), script=launch.script)
        yield problem(fail_if(is_closed), "launch.flag-after-script", summary, details=details, at=launch.location)
    if is_closed and (others := [flag for flag in strange if flag not in misplaced]):
        nearest = difflib.get_close_matches(others[0], entry.accepts, 1, 0.8)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        summary = with_location(
            launch.location, f"the parser at {entry.parser} does not accept {listing(others)}.{hint}"
        )
        yield fail(
            "launch.argument-unknown",
            summary,
            details=Details(script=launch.script, rename="".join(nearest)),
            at=launch.location or entry.parser,
        )
    elif is_closed and entry.refusal and not strange:
        summary = with_location(launch.location, f"the parser at {entry.parser} will stop: {entry.refusal}.")
        yield fail(
            "launch.argument-unknown",
            summary,
            details=Details(script=launch.script),
            at=launch.location or entry.parser,
        )


def _with_values(flags: list[str], words: tuple[str, ...]) -> tuple[str, ...]:
    """Those flags as the user wrote them."""
    found = []
    for word, following in zip(words, (*words[1:], "--"), strict=True):
        if word.partition("=")[0] in flags:
            has_its_value = "=" in word or following.startswith("--")
            found += [word] if has_its_value else [word, following]
    return tuple(filter(is_known, found))


def _accepts(entry: Entry, flag: str) -> bool:
    return flag in entry.accepts or (entry.abbreviates and any(each.startswith(flag) for each in entry.accepts))


@check("launch.rendezvous", "launch.mpi4py-missing")
def rendezvous(facts: Facts, job: Job) -> Iterator[Finding]:
    """A job with no launcher has some other way to learn its rank."""
    launch, entry = job.launch, job.entry
    if not launch or launch.sets_rank_variables or (entry and entry.starts_own_ranks):
        return
    is_sure = (job.framework.script_initializes and entry and not entry.may_do_without) or (
        job.framework.uses_accelerate and job.config
    )
    has_mpi = facts.packages and facts.packages.version("mpi4py")
    if has_mpi or not (is_sure or job.config):
        return
    how = " ".join([*launch.wrappers, launch.launcher.value])
    effect = "and fails without it" if job.is_static else "which is not installed"
    summary = f"`{how}` does not set all of {listing(RANK_VARIABLES, 5)}, so DeepSpeed imports mpi4py, {effect}."
    status = fail_if(is_sure and not job.is_static and not job.has_note(NoteKind.VALUE))
    details = Details(script=launch.script, uses_mpi="mpirun" in launch.wrappers)
    yield problem(
        status,
        "launch.mpi4py-missing",
        with_location(launch.location, summary),
        details=details,
        at=launch.location,
        needs_environment=True,
    )


@check("launch.framework", "deps.package-missing")
def framework(facts: Facts, job: Job) -> Iterator[Finding]:
    """The Trainer or accelerate, where the entry script uses one, is installed behind the launcher."""
    needed = job.framework.packages
    packages = facts.packages
    if not (job.entry and packages and packages.version("deepspeed")) or job.is_static:
        return
    for name in (name for name in needed if not packages.version(name)):
        summary = f"{job.entry.path} needs {name}, which is not installed for {facts.target.python}."
        # A checkout on PYTHONPATH has no record of being installed.
        status, details = fail_if("PYTHONPATH" not in facts.variables), Details(package=name, requirement=name)
        yield problem(status, "deps.package-missing", summary, details=details, needs_environment=True)
