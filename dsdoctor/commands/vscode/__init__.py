"""`dsdoctor.vscode` and `dsdoctor.review_launch_json`. The `vscode` command is a thin layer over them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dsdoctor._util.defaults import USUAL_LAUNCH_JSON
from dsdoctor._util.saving import make_folders, one_writer_in, replace_text
from dsdoctor.commands.vscode import splicing
from dsdoctor.commands.vscode.configuration import OURS, configuration_of, is_written_by_us
from dsdoctor.commands.vscode.notes import broken_arithmetic, cautions
from dsdoctor.commands.vscode.one_node import localized
from dsdoctor.commands.vscode.portable import Portable, References
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Job
from dsdoctor.job import env_file, jsonc
from dsdoctor.job.debug_configuration import Editor
from dsdoctor.job.jobs import port_of_configuration
from dsdoctor.job.launch_json import LaunchFile, starts_python
from dsdoctor.job.plan import JobOptions, Plan, StrPath, make_plans
from dsdoctor.job.target import working_folder

if TYPE_CHECKING:
    from dsdoctor.commands.vscode.review import Review


@dataclass(frozen=True)
class DebugSetup:
    configurations: tuple[dict[str, Any], ...]
    notes: tuple[str, ...]  # What differs from the job, and what the user must still do.
    text: str  # The whole launch.json.
    file: str | None  # The file that the text was written to.


def vscode(
    *,
    command: Sequence[str] | None = None,
    script: StrPath | None = None,
    name: str | None = None,
    ranks: int | None = None,
    output: StrPath | None = USUAL_LAUNCH_JSON,
    python: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> DebugSetup:
    """Add a debugger configuration to `output` for each launch command. With `output=None`, only return them."""
    if not command and script is None:
        raise UsageError("give --script FILE, or a launch command after --")
    shell, folder = dict(os.environ if env is None else env), working_folder(cwd)

    def read() -> LaunchFile:
        if output is None:
            return LaunchFile("", folder)
        return LaunchFile.read(os.fspath(output), folder, may_be_absent=True)

    file, options = read(), JobOptions(command=command, script=script, ranks=ranks)
    plans = make_plans(Job(), options, python, env_file.applied(shell, folder), folder)
    names = _names(plans, name or (script and os.path.relpath(os.path.join(folder, script), file.workspace)) or "")
    setup = _added_to(file, plans, names, bool(name), ranks, shell)
    if output is None:
        return setup
    if setup.text != file.text:
        with _writing(os.path.join(folder, output)) as path:
            if (latest := read()).text != file.text:  # Another run, or the editor, has saved it meanwhile.
                setup = _added_to(latest, plans, names, bool(name), ranks, shell)
            replace_text(path, setup.text)
    return replace(setup, file=os.fspath(output))


def _added_to(
    file: LaunchFile,
    plans: Sequence[Plan],
    names: list[str],
    are_chosen: bool,
    ranks: int | None,
    shell: dict[str, str],
) -> DebugSetup:
    if not are_chosen:
        names = [_not_the_users(name, file) for name in names]
    taken, references = _ports_of_others(Editor(file, None, shell), names), References()
    configurations, notes = [], list[str]()
    for title, plan in zip(names, plans, strict=True):
        assert plan.started
        local = localized(plan.started, ranks, taken)
        taken.add(local.port)
        portable = Portable(file.workspace, plan.target.workdir, {**plan.assigned, **plan.started.env}, references)
        configurations.append(configuration_of(title, plan, local, portable, shell))
        own_notes = (*local.notes, *cautions(plan.job, plan.started, portable))
        notes += (f"{title}: {plan.redactor.text(note)}" for note in own_notes)
    text = splicing.merged(file.text, configurations, OURS)
    if ranks or any(plan.job.launch and plan.job.launch.nodes != 1 for plan in plans):
        notes += broken_arithmetic(Editor(replace(file, text=text, root=jsonc.parse(text)), None, shell), names)
    return DebugSetup(tuple(configurations), tuple(notes), text, None)


def _not_the_users(name: str, file: LaunchFile) -> str:
    """Changes a default name, so that it never replaces a configuration that the user wrote."""
    while any(entry.value.get("name") == name and not is_written_by_us(entry.value) for entry in file.entries):
        name += " (dsdoctor)"
    return name


def review_launch_json(
    file: StrPath = USUAL_LAUNCH_JSON,
    *,
    name: str | None = None,
    python: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> Review:
    """Find mistakes in the Python launch configurations of `file`. Nothing is run."""
    from dsdoctor.commands.vscode.review import review

    launch_file = LaunchFile.read(os.fspath(file), working_folder(cwd))
    editor = Editor(launch_file, None if python is None else os.fspath(python), os.environ if env is None else env)
    return review(editor, name)


def _names(plans: Sequence[Plan], given: str) -> list[str]:
    scripts = [os.path.basename(plan.job.launch.script or plan.job.launch.program) for plan in plans if plan.job.launch]
    if len(plans) == 1:
        return [given or scripts[0]]
    return [f"{given} {number}: {script}".strip() for number, script in enumerate(scripts, 1)]


def _ports_of_others(editor: Editor, names: Sequence[str]) -> set[int | None]:
    """Returns the ports of the configurations that will not be replaced."""
    file = editor.file
    for entry in file.entries:
        if (name := entry.value.get("name")) in names and not starts_python(entry):
            raise UsageError(
                f"{file.name} has another kind of configuration named {name!r}; choose a different name with --name"
            )
    return {port_of_configuration(editor, entry) for entry in file.launches if entry.value.get("name") not in names}


@contextlib.contextmanager
def _writing(path: str) -> Iterator[str]:
    """Yields the real path, and holds a lock so that no other run writes in its folder."""
    path = os.path.realpath(path)
    try:
        if os.path.exists(path) and not (os.access(path, os.W_OK) and os.path.isfile(path)):
            raise UsageError(f"{path} is not a writable file")
        make_folders(os.path.dirname(path))
        with one_writer_in(os.path.dirname(path)):
            yield path
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
