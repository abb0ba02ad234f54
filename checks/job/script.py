"""How much of the job could be read, and what follows from the rest."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import NoteKind
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, Status, fail_if, ok, problem, warn
from dsdoctor.plugins import Tag, check

from .._locations import with_location

NOT_FOLLOWED = {
    NoteKind.VALUE: "{} cannot be determined without running the script, so what depends on it was not checked.",
    NoteKind.FOLDER: "`cd {}` cannot be followed here, so paths are resolved from the previous folder.",
    NoteKind.LAUNCHES: "{} more launch commands follow in the script, and they were not checked.",
    NoteKind.SYNTAX: "dsdoctor cannot follow `{}`, so the real launch command may differ from the one that it read.",
}


@check(
    "job.script",
    "job.not-judged",
    "job.value-unknown",
    "job.script-exits",
    "job.script-line-ends",
    "job.script-stops",
    "job.command-fails",
    tags=[Tag.AFTER_SMOKE],
)
def script(job: Job) -> Iterator[Finding]:
    """The launch script could be followed up to its launch command."""
    if not job.launch:
        return
    details, at = Details(command=job.launch.written), job.launch.location
    if hidden := job.unseen_changes:
        named, at = listing(f"`{note.text}`" for note in hidden), hidden[0].location
        summary = f"the effect of {named} on the interpreter and toolchain cannot be determined without running it."
        yield warn("job.not-judged", with_location(at, summary), details=details, at=at)
    elif job.elsewhere and not job.is_static:
        summary = f"the job runs {job.elsewhere.phrase}, so its hardware, port and /dev/shm can only be checked there."
        yield problem(Status.SKIP, "job.not-judged", with_location(at, summary), details=details, at=at)
    for kind, template in NOT_FOLLOWED.items():
        if found := job.notes_of(kind):
            summary = with_location(found[0].location, template.format(listing(note.text for note in found)))
            yield warn("job.value-unknown", summary, details=details, at=found[0].location)
    yield from _faults(job)


def _faults(job: Job) -> Iterator[Finding]:
    for note in job.notes_of(NoteKind.EXIT)[:1]:
        summary = with_location(note.location, f"the script reaches `{note.text}` before its launch command.")
        may_differ = (
            job.is_static or job.elsewhere or job.has_note(NoteKind.ENVIRONMENT, NoteKind.FILES, NoteKind.FOLDER)
        )
        details = Details(file=note.location.file if note.location else "")
        yield problem(fail_if(not may_differ), "job.script-exits", summary, details=details, at=note.location)
    for note in job.notes_of(NoteKind.LINE_ENDS, NoteKind.FATAL_LINE_ENDS):
        summary = "the lines end in CR LF. bash keeps each CR as part of a word, and sbatch rejects the file."
        status, at = fail_if(note.kind is NoteKind.FATAL_LINE_ENDS), note.location
        yield problem(
            status, "job.script-line-ends", with_location(at, summary), details=Details(file=note.text), at=at
        )
    if stops := job.notes_of(NoteKind.STOPS, NoteKind.UNSET):
        note = stops[0]
        summary = with_location(note.location, f"the script stops before its launch, because {note.text}.")
        status = fail_if(note.kind is NoteKind.STOPS or not job.elsewhere)  # Another machine may set more variables.
        yield problem(status, "job.script-stops", summary, at=note.location)
        return
    for note in job.notes_of(NoteKind.FAILS):
        summary = with_location(note.location, f"`{note.text}` fails, because that path does not exist.")
        yield warn("job.command-fails", summary, details=Details(command=note.text), at=note.location)


@check("job.ops", "job.optimizer-unknown")
def ops(facts: Facts, job: Job) -> Iterator[Finding]:
    """The ops that the job needs follow from its config and its entry script."""
    if not job.possible_ops:
        yield ok(f"needs {listing(job.needed_ops)}" if job.needed_ops else "its optimizer needs no op")
        return
    if (job.config and job.config.written is None) or (job.launch and job.launch.refusals):
        return  # What is wrong with them is the thing to say.
    if facts.ops is not None and not any(op.failures or op.source is OpSource.ABSENT for op in facts.ops):
        yield ok(f"may need {listing(job.possible_ops)}")  # Each of them works, so it does not matter which.
        return
    entry = job.entry
    if entry and entry.unread:
        why = f"{entry.path} was not read: {entry.unread}"
    else:
        why = "neither a config nor an entry script shows it"
    summary = f"The job's optimizer could not be determined ({why}), so it may need {listing(job.possible_ops)}."
    yield warn("job.optimizer-unknown", summary)
