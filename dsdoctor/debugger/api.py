"""`dsdoctor.vscode` and `dsdoctor.review_launch_json`, which the command `vscode` is a thin layer over."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dsdoctor import env_file
from dsdoctor.debugger import splicing
from dsdoctor.debugger.configuration import OURS, configuration_of
from dsdoctor.debugger.one_node import localized
from dsdoctor.debugger.portable import Portable
from dsdoctor.defaults import USUAL_LAUNCH_JSON
from dsdoctor.errors import UsageError
from dsdoctor.job import Job
from dsdoctor.phrases import listing
from dsdoctor.plan import Plan, StrPath, make_plans
from dsdoctor.reading import jsonc
from dsdoctor.reading.launch_json import LaunchFile
from dsdoctor.reading.plans import plans_of_configurations
from dsdoctor.saving import replace_text
from dsdoctor.target import working_folder

if TYPE_CHECKING:
    from dsdoctor.debugger.review import Review


@dataclass(frozen=True)
class DebugSetup:
    configurations: tuple[dict[str, Any], ...]
    notes: tuple[str, ...]  # What differs from the job, and what the user must still do.
    text: str  # The whole launch.json.
    file: str | None  # Where that was written.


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
    """Add a debugger configuration for each of the job's launches to `output`, or with None only return them."""
    if not command and script is None:
        raise UsageError("give --script FILE, or a launch command after --")
    shell, folder = dict(os.environ if env is None else env), working_folder(cwd)
    file = (
        LaunchFile("", folder, "", None)
        if output is None
        else LaunchFile.read(os.fspath(output), folder, may_be_absent=True)
    )
    plans = make_plans(
        Job(), {"command": command, "script": script, "ranks": ranks}, python, env_file.applied(shell, folder), folder
    )
    names = _names(plans, name or (script and os.path.relpath(os.path.join(folder, script), file.workspace)) or "")
    for entry in (each for each in file.entries if each.value.get("name") in names and each not in file.launches):
        raise UsageError(
            f"{file.name} has another kind of configuration named {entry.value['name']!r}; choose a --name"
        )
    others = [entry for entry in file.launches if entry.value.get("name") not in names]
    launches = (plan.job.launch for plan in plans_of_configurations(Job(is_static=True), file, others, None, shell))
    taken = {launch.port for launch in launches if launch and launch.port}
    configurations, notes = [], list[str]()
    for title, plan in zip(names, plans, strict=True):
        assert plan.started
        local = localized(plan.started, ranks, taken)
        taken.add(local.port or 0)
        portable = Portable(file.workspace, {**plan.assigned, **plan.started.env})
        configurations.append(configuration_of(title, plan, local, portable, shell))
        notes += (f"{title}: {plan.redactor.text(note)}" for note in (*local.notes, *_cautions(plan, portable)))
    text = splicing.merged(file.text, configurations, OURS)
    result = replace(file, text=text, root=jsonc.parse(text))
    if ranks or any(plan.job.launch and plan.job.launch.nodes != 1 for plan in plans):
        notes += _broken_arithmetic(result, names, shell)
    if output is not None and text != file.text:
        _save(os.path.join(folder, output), text)
    return DebugSetup(tuple(configurations), tuple(notes), text, None if output is None else os.fspath(output))


def review_launch_json(
    file: StrPath = USUAL_LAUNCH_JSON,
    *,
    name: str | None = None,
    python: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> Review:
    """Find the mistakes in its Python launch configurations, by reading alone."""
    from dsdoctor.debugger.review import review

    launch_file = LaunchFile.read(os.fspath(file), working_folder(cwd))
    return review(launch_file, name, None if python is None else os.fspath(python), os.environ if env is None else env)


def _names(plans: Sequence[Plan], given: str) -> list[str]:
    scripts = [os.path.basename(plan.job.launch.script or plan.job.launch.program) for plan in plans if plan.job.launch]
    if len(plans) == 1:
        return [given or scripts[0]]
    return [f"{given} {number}: {script}".strip() for number, script in enumerate(scripts, 1)]


def _cautions(plan: Plan, portable: Portable) -> Iterator[str]:
    job = plan.job
    if portable.secrets:
        yield f"Secrets were left out. Start the editor with {listing(portable.secrets, 9)} set."
    if portable.unknowns:
        yield f"{listing(portable.unknowns, 9)} cannot be known without running the script. Put in the values."
    if hidden := [f"`{gap.text}`" for gap in job.gaps if gap.kind == "environment"]:
        yield f"It lacks what {listing(hidden)} would change. Run that first, and then this again with --python."
    if job.has_gap("branch", "syntax"):
        yield "Part of the script could not be followed, so it may start another command."
    for gap in (gap for gap in job.gaps if gap.kind == "folder"):
        yield f"The script goes to {gap.text}, which is not a folder here. Correct cwd."
    if job.launch and job.launch.launcher == "python" and not job.launch.wrappers and (job.launch.ranks or 1) > 1:
        yield f"Its variables make it one of {job.launch.ranks} ranks, so it waits for the others; --ranks starts them."
    if job.has_gap("launches"):
        yield "The script has more launches than were read."
    if job.launch and job.launch.refusals:
        yield f"{job.launch.launcher} will stop: {job.launch.refusals[0].text}."
    if plan.written_files:
        yield f"The script writes {listing(plan.written_files)}, which must be there."


def _broken_arithmetic(file: LaunchFile, names: Sequence[str], shell: Mapping[str, str]) -> Iterator[str]:
    from dsdoctor.debugger.review import problems_of

    for name in names:
        plans = plans_of_configurations(Job(is_static=True), file, [file.launch_named(name)], None, shell)
        for finding in problems_of(plans, ["config.batch"]):
            cure = "".join(
                f" {fix.title}: {fix.commands[0]}" for fix in finding.fixes[:1] if finding.values.get("value")
            )
            yield f"{name}: With these ranks the batch arithmetic breaks. {finding.summary}{cure}"


def _save(path: str, text: str) -> None:
    path = os.path.realpath(path)
    try:
        if os.path.exists(path) and not (os.access(path, os.W_OK) and os.path.isfile(path)):
            raise UsageError(f"{path} is not a file that can be written")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_text(path, text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
