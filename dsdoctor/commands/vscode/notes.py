"""Notes on how a configuration differs from the job, and on what the user must still do."""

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


def cautions(job: Job, resolved: ResolvedLaunch, portable: Portable) -> Iterator[str]:
    launch = resolved.launch
    if portable.secrets:
        yield f"Values that may be secret were left out. Start the editor with {listing(portable.secrets, 9)} set."
    if portable.unknowns:
        names = listing(portable.unknowns, 9)
        yield f"{names} cannot be known without running the script. Set the values in launch.json."
    if hidden := [f"`{note.text}`" for note in job.unseen_changes]:
        yield (
            f"The configuration lacks the changes that {listing(hidden)} would make. "
            "Run that first, and then run `dsdoctor vscode` again with --python."
        )
    if job.has_note(NoteKind.BRANCH, NoteKind.SYNTAX):
        yield "Part of the script could not be followed, so it may start another command."
    for note in job.notes_of(NoteKind.FOLDER):
        yield f"`cd {note.text}` could not be followed on this machine. Correct `cwd` in the configuration."
    if launch.launcher is Launcher.PYTHON and not launch.wrappers and (launch.ranks or 1) > 1:
        yield f"The script is one of {launch.ranks} ranks, so it waits for the others. Use --ranks to start them all."
    if job.has_note(NoteKind.LAUNCHES):
        yield "The script has too many launch commands, so only the first ones were read."
    if launch.refusals:
        yield f"{launch.launcher} will stop: {launch.refusals[0].text}."
    if launch.written.endswith("\\ "):
        yield "A space follows a backslash in the script, so the command ends there, with a blank argument."
    if resolved.files.written:
        written = listing(resolved.files.written)
        yield f"The script writes {written}, but the debugger does not. These files must exist before you debug."


def broken_arithmetic(editor: Editor, names: Sequence[str]) -> Iterator[str]:
    from dsdoctor.commands.vscode.review import problems_of

    readings = read_configurations(Job(is_static=True), editor, map(editor.file.launch_named, names))
    for name, reading in zip(names, readings, strict=True):
        for finding in problems_of([plan_of(reading, None, editor.env)], Tag.BATCH_ARITHMETIC):
            fix = finding.fixes[0] if finding.fixes and finding.details and finding.details.value else None
            advice = f" {fix.title}: {fix.commands[0]}" if fix else ""
            yield f"{name}: With these ranks the batch arithmetic breaks. {finding.summary}{advice}"
