"""What the user must know, or still do, before a configuration stands for the job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dsdoctor._util.phrases import listing
from dsdoctor.commands.vscode.portable import Portable
from dsdoctor.facts.job import Job, Launcher, NoteKind
from dsdoctor.job.debug_configuration import Editor
from dsdoctor.job.jobs import read_configurations
from dsdoctor.job.launch import ResolvedLaunch
from dsdoctor.job.plan import plan_of
from dsdoctor.plugins import Tag


def cautions(job: Job, started: ResolvedLaunch, portable: Portable) -> Iterator[str]:
    launch = started.launch
    if portable.secrets:
        yield f"Values that may be secret were left out. Start the editor with {listing(portable.secrets, 9)} set."
    if portable.unknowns:
        yield f"{listing(portable.unknowns, 9)} cannot be known without running the script. Put in the values."
    if hidden := [f"`{note.text}`" for note in job.unseen_changes]:
        yield f"It lacks what {listing(hidden)} would change. Run that first, and then this again with --python."
    if job.has_note(NoteKind.BRANCH, NoteKind.SYNTAX):
        yield "Part of the script could not be followed, so it may start another command."
    for note in (note for note in job.script_notes if note.kind is NoteKind.FOLDER):
        yield f"The script goes to {note.text}, which is not a folder here. Correct cwd."
    if launch.launcher is Launcher.PYTHON and not launch.wrappers and (launch.ranks or 1) > 1:
        yield f"Its variables make it one of {launch.ranks} ranks, so it waits for the others; --ranks starts them."
    if job.has_note(NoteKind.LAUNCHES):
        yield "The script has more launches than were read."
    if launch.refusals:
        yield f"{launch.launcher} will stop: {launch.refusals[0].text}."
    if launch.written.endswith("\\ "):
        yield "A space follows a backslash in the script, so the command ends there, with a blank argument."
    if started.files.written:
        yield f"The script writes {listing(started.files.written)}, which must be there."


def broken_arithmetic(editor: Editor, names: Sequence[str]) -> Iterator[str]:
    from dsdoctor.commands.vscode.review import problems_of

    readings = read_configurations(Job(is_static=True), editor, map(editor.file.launch_named, names))
    for name, reading in zip(names, readings, strict=True):
        for finding in problems_of([plan_of(reading, None, editor.env)], Tag.BATCH_ARITHMETIC):
            fix = finding.fixes[0] if finding.fixes and finding.details and finding.details.value else None
            cure = f" {fix.title}: {fix.commands[0]}" if fix else ""
            yield f"{name}: With these ranks the batch arithmetic breaks. {finding.summary}{cure}"
