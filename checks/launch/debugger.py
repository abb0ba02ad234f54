"""A debugger configuration: what debugpy would do with it, as against what its writer meant."""

import json
import os
from collections.abc import Iterator

from dsdoctor.facts import Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Location
from dsdoctor.findings import Finding, Status, fail_if, problem
from dsdoctor.knowledge.launchers import MAIN_MODULES, PROGRAMS
from dsdoctor.plugins import Tag, check

PROBLEMS = (
    "debugger.joined-arguments", "debugger.module-wrong", "debugger.old-type", "debugger.other-environment",
    "debugger.path-missing", "debugger.port-clash", "debugger.subprocess-off", "debugger.tilde",
)  # fmt: skip


@check("launch.debugger", *PROBLEMS, tags=[Tag.DEBUG_CONFIGURATION])
def debugger(job: Job) -> Iterator[Finding]:
    """debugpy can start the configuration, and follows its ranks."""
    settings, launch = job.debugging, job.launch
    if not settings or not launch:
        return

    def about(key: str, status: Status, id: str, sentence: str, details: Details | None = None) -> Finding:
        at = Location(settings.location.file, settings.lines.get(key.partition(".")[0], settings.location.line))
        return problem(status, id, f"{at}: in {settings.name!r}, {sentence}", details=details, at=at)

    module = MAIN_MODULES.get(PROGRAMS.get(settings.module, launch.launcher), "")
    for words in settings.joined:
        sentence = f"{' '.join(words)!r} is one argument, not several."
        yield about("args", Status.FAIL, "debugger.joined-arguments", sentence, Details(words=words))
    if settings.module in PROGRAMS:
        sentence = f"{settings.module} is a program, and there is no module of that name to run."
        yield about("module", Status.FAIL, "debugger.module-wrong", sentence, Details(module=module))
    for key, written in settings.tildes.items():
        sentence = f"{key} has a ~, which debugpy does not expand: {written}"
        value = json.dumps(written.replace("~", "${userHome}", 1), ensure_ascii=False)
        yield about(key, Status.WARN, "debugger.tilde", sentence, Details(value=value))
    for key, path in settings.missing.items():
        status = fail_if(key not in settings.tildes)  # With a ~, only our reading of the path is missing.
        details = Details(key=key, path=path, module=module if key == "program" else "")
        yield about(key, status, "debugger.path-missing", f"{key} {path} does not exist.", details)
    behind = settings.programs_python
    if module and behind and not settings.missing and os.path.dirname(behind) != os.path.dirname(settings.python):
        whose = "the configuration's python" if settings.names_python else "the active interpreter"
        sentence = f"program belongs to {behind}, and would be run by {whose}, {settings.python}."
        status = fail_if(settings.names_python)
        yield about("program", status, "debugger.other-environment", sentence, Details(path=behind))
    if not settings.follows_children and module:
        sentence = "subProcess is off, so the ranks run and never stop at a breakpoint."
        yield about("subProcess", Status.FAIL, "debugger.subprocess-off", sentence)
    if settings.type == "python":
        yield about("type", Status.WARN, "debugger.old-type", 'the type "python" is deprecated.')
    if settings.shares_port_with:
        sentence = f"port {launch.port} is also used by {settings.shares_port_with!r}, so they cannot run together."
        details = Details(launcher=launch.launcher, port=launch.port)
        yield about("args", Status.WARN, "debugger.port-clash", sentence, details)
