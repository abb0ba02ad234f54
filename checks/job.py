"""How much of the job could be read, and what follows from the rest."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import Job
from dsdoctor.findings import Finding, Status, fail_if, ok, problem, warn
from dsdoctor.plugins import check

from ._locations import led_by


@check(
    "job.script",
    "job.not-judged",
    "job.value-unknown",
    "job.script-exits",
    "job.script-line-ends",
    "job.script-stops",
    "job.command-fails",
)
def script(job: Job) -> Iterator[Finding]:
    """The launch script could be followed up to its launch command."""
    if not job.launch:
        return
    gaps = {kind: [gap for gap in job.gaps if gap.kind == kind] for kind in {gap.kind for gap in job.gaps}}
    values = {"command": job.launch.written}
    if hidden := job.unseen_changes:
        named = listing(f"`{gap.text}`" for gap in hidden)
        summary = f"What {named} will do to the interpreter and toolchain cannot be known without running it."
        yield warn("job.not-judged", led_by(hidden[0].location, summary), values=values, at=hidden[0].location)
    elif job.elsewhere and not job.is_static:
        summary = f"The job runs {job.elsewhere}, so its hardware, port and /dev/shm can only be judged there."
        yield problem(
            Status.SKIP, "job.not-judged", led_by(job.launch.location, summary), values=values, at=job.launch.location
        )
    templates = {
        "value": "{} cannot be known without running the script, so what follows from it is not judged.",
        "folder": "the script goes to {}, which is not a folder here; paths are taken from where it was.",
        "launches": "from here on, {} more launches in the script were not judged.",
        "syntax": "dsdoctor cannot follow `{}`, so the launch command may differ from what it read.",
    }
    for kind, template in templates.items():
        if found := gaps.get(kind):
            summary = led_by(found[0].location, template.format(listing(gap.text for gap in found)))
            yield warn("job.value-unknown", summary, values=values, at=found[0].location)
    for gap in gaps.get("exit", [])[:1]:
        summary = led_by(gap.location, f"the script reaches `{gap.text}` before its launch command.")
        is_sure = not (job.is_static or job.elsewhere or job.has_gap("environment", "files", "folder"))
        yield problem(fail_if(is_sure), "job.script-exits", summary, at=gap.location)
    yield from _faults(job)


def _faults(job: Job) -> Iterator[Finding]:
    for gap in (gap for gap in job.gaps if gap.kind in ("line-ends", "fatal-line-ends")):
        summary = "lines end in CR LF. bash keeps each CR as part of a word, and sbatch refuses them."
        status = fail_if(gap.kind == "fatal-line-ends")
        yield problem(
            status, "job.script-line-ends", led_by(gap.location, summary), values={"file": gap.text}, at=gap.location
        )
    stops = [gap for gap in job.gaps if gap.kind in ("stops", "unset")][:1]
    for gap in stops:
        summary = led_by(gap.location, f"the script stops before its launch, because {gap.text}.")
        # Another machine may give it more variables.
        status = fail_if(gap.kind == "stops" or not job.elsewhere)
        values = {"file": gap.location.file if gap.location else ""}
        yield problem(status, "job.script-stops", summary, values=values, at=gap.location)
    for gap in (gap for gap in job.gaps if gap.kind == "fails" and not stops):
        summary = led_by(gap.location, f"`{gap.text}` fails, because that path does not exist.")
        yield warn("job.command-fails", summary, at=gap.location)


@check("job.ops", "job.optimizer-unknown")
def ops(job: Job) -> Iterator[Finding]:
    """The ops that the job needs follow from its config and its entry script."""
    if not job.possible_ops:
        yield ok(f"needs {listing(job.needed_ops)}" if job.needed_ops else "its optimizer needs no op")
        return
    if (job.config and job.config.written is None) or (job.launch and job.launch.refusals):
        return  # What is wrong with them is the thing to say.
    entry = job.entry
    if entry and entry.unread:
        why = f"{entry.path} was not read: {entry.unread}"
    else:
        why = "neither a config nor an entry script settles it"
    summary = f"The job's optimizer could not be learnt ({why}), so it may need {listing(job.possible_ops)}."
    yield warn("job.optimizer-unknown", summary)
