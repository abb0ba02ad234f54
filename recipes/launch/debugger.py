"""Debugger configurations. A fix shows the line of launch.json as it should be."""

import json

from dsdoctor.facts.job import Launcher
from dsdoctor.findings import manual
from dsdoctor.knowledge.launchers import DEFAULT_PORT, MAIN_MODULES, port_flag
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation


def _setting(key: str, value: str) -> str:
    return f'"{key}": {json.dumps(value, ensure_ascii=False)}'


@recipe("debugger.joined-arguments")
def joined_arguments(situation: Situation) -> Fixes:
    """One string in the `args` of launch.json holds several arguments.

    No shell splits them, so "--num_gpus 2" reaches the program as one argument.
    """
    words = situation.details.words or ("--num_gpus", "2")
    yield manual("Give each argument its own string", json.dumps(words, ensure_ascii=False)[1:-1])


@recipe("debugger.module-wrong")
def module_wrong(situation: Situation) -> Fixes:
    """The `module` in launch.json is the name of a launcher's program, which cannot be run as a module.

    The module of deepspeed is deepspeed.launcher.runner. The module of torchrun is torch.distributed.run.
    """
    module = situation.details.module or MAIN_MODULES[Launcher.DEEPSPEED]
    yield manual("Name the launcher's module", _setting("module", module))


@recipe("debugger.tilde")
def tilde(situation: Situation) -> Fixes:
    """A path in launch.json uses ~ for the home folder, and the ~ is not expanded.

    Only a shell expands it, and debugpy starts the program without a shell.
    """
    yield manual("Write the path as", situation.details.value or '"${userHome}/..."')


@recipe("debugger.path-missing")
def path_missing(situation: Situation) -> Fixes:
    """A path in launch.json does not exist, for example because an environment was moved or recreated."""
    details = situation.details
    if details.module:
        yield manual("Replace program with the module, which needs no path", _setting("module", details.module))
    yield manual("Correct this path", _setting(details.key or "program", details.path or "..."))


@recipe("debugger.other-environment")
def other_environment(situation: Situation) -> Fixes:
    """The `program` in launch.json belongs to one Python environment, and another environment's Python would run it.

    debugpy uses the configuration's `python`, or else the active interpreter. It ignores the program's #! line.
    """
    yield manual(
        "Name the interpreter of the program's environment", _setting("python", situation.details.path or "...")
    )


@recipe("debugger.subprocess-off")
def subprocess_off(situation: Situation) -> Fixes:
    """`subProcess` is off in launch.json, so the ranks never stop at a breakpoint.

    The ranks are child processes of the launcher, and the debugger attaches to them only when `subProcess` is on.
    """
    yield manual("Turn subProcess on", '"subProcess": true')


@recipe("debugger.old-type")
def old_type(situation: Situation) -> Fixes:
    """The configuration in launch.json has the deprecated type "python".

    VS Code's Python Debugger extension replaced it with "debugpy".
    """
    yield manual("Change the type", _setting("type", "debugpy"))


@recipe("debugger.port-clash")
def port_clash(situation: Situation) -> Fixes:
    """Two configurations in launch.json use the same port, so they cannot run at the same time.

    The ranks of a job connect through a port, and only one job on a machine can listen on it.
    """
    details = situation.details
    flag, port = port_flag(details.launcher or Launcher.DEEPSPEED), (details.port or DEFAULT_PORT) + 1
    yield manual("Use another port, at the start of args", f'"{flag}", "{port}"')
