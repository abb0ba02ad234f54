"""A debugger configuration: what debugpy would do with it, as against what its writer meant."""

import json
import os
from collections.abc import Iterator

from dsdoctor.facts import Job
from dsdoctor.facts.job import Location
from dsdoctor.findings import Finding, Status, fail_if, problem
from dsdoctor.knowledge.launchers import MAIN_MODULES, PROGRAMS
from dsdoctor.plugins import check

PROBLEMS = (
    "debugger.joined-arguments", "debugger.module-wrong", "debugger.old-type", "debugger.other-environment",
    "debugger.path-missing", "debugger.port-clash", "debugger.subprocess-off", "debugger.tilde",
)  # fmt: skip


@check("launch.debugger", *PROBLEMS)
def debugger(job: Job) -> Iterator[Finding]:
    """debugpy can start the configuration, and follows its ranks."""
    settings, launch = job.debugging, job.launch
    if not settings or not launch:
        return

    def about(key: str, status: Status, id: str, sentence: str, **values: str) -> Finding:
        at = Location(settings.location.file, settings.lines.get(key.partition(".")[0], settings.location.line))
        return problem(status, id, f"{at}: in {settings.name!r}, {sentence}", values={"key": key, **values}, at=at)

    launcher = PROGRAMS.get(settings.module, launch.launcher)
    module = MAIN_MODULES.get(launcher, "")
    for words in settings.joined:
        word, parts = " ".join(words), json.dumps(words, ensure_ascii=False)[1:-1]
        yield about(
            "args", Status.FAIL, "debugger.joined-arguments", f"{word!r} is one argument, not several.", parts=parts
        )
    if settings.module in PROGRAMS:
        sentence = f"{settings.module} is a program, and there is no module of that name to run."
        yield about("module", Status.FAIL, "debugger.module-wrong", sentence, module=module)
    for key, written in settings.tildes.items():
        sentence = f"{key} has a ~, which debugpy does not expand: {written}"
        yield about(key, Status.WARN, "debugger.tilde", sentence, value=written.replace("~", "${userHome}", 1))
    for key, path in settings.missing.items():
        # With a ~ it is only our reading of the path that is missing, and that has been said.
        status = fail_if(key not in settings.tildes)
        yield about(
            key, status, "debugger.path-missing", f"{key} {path} does not exist.", module=module * (key == "program")
        )
    behind = settings.programs_python
    if module and behind and not settings.missing and os.path.dirname(behind) != os.path.dirname(settings.python):
        whose = "its python" if settings.names_python else "the active interpreter"
        sentence = f"program belongs to {behind}, and would be run by {whose}, {settings.python}."
        yield about("program", fail_if(settings.names_python), "debugger.other-environment", sentence, python=behind)
    if not settings.follows_children and module:
        sentence = "subProcess is off, so the ranks run and never stop at a breakpoint."
        yield about("subProcess", Status.FAIL, "debugger.subprocess-off", sentence)
    if settings.type == "python":
        yield about("type", Status.WARN, "debugger.old-type", 'the type "python" is deprecated.')
    if settings.shares_port_with:
        sentence = f"port {launch.port} is that of {settings.shares_port_with!r} too, so they cannot run together."
        yield about(
            "args", Status.WARN, "debugger.port-clash", sentence, launcher=launch.launcher, port=str(launch.port)
        )
