"""Debugger configurations. A fix shows the line of launch.json as it should be."""

import json
from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.knowledge.launchers import DEFAULT_PORT, MAIN_MODULES, port_flag
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.grades import manual

WRITE_IT = manual("Let dsdoctor write the configuration", "dsdoctor vscode --name NAME -- COMMAND")


def _setting(key: str, value: str) -> str:
    return f'"{key}": {json.dumps(value, ensure_ascii=False)}'


@recipe("debugger.joined-arguments")
def joined_arguments(here: Situation) -> Iterator[Fix]:
    """One string in the `args` of launch.json holds several arguments.

    No shell splits them, so "--num_gpus 2" reaches the program as one argument.
    """
    yield manual("Give each its own string", here["parts"] or '"--flag", "VALUE"')


@recipe("debugger.module-wrong")
def module_wrong(here: Situation) -> Iterator[Fix]:
    """The `module` in launch.json is the name of a launcher's program, which cannot be run as a module.

    The module behind deepspeed is deepspeed.launcher.runner, and that behind torchrun is torch.distributed.run.
    """
    yield manual("Name the launcher's module", _setting("module", here["module"] or MAIN_MODULES["deepspeed"]))


@recipe("debugger.tilde")
def tilde(here: Situation) -> Iterator[Fix]:
    """A path in launch.json has a ~ for the home folder, which stays a literal ~.

    A shell expands it, and debugpy starts the program without one.
    """
    yield manual("Write it as", json.dumps(here["value"] or "${userHome}/PATH", ensure_ascii=False))


@recipe("debugger.path-missing")
def path_missing(here: Situation) -> Iterator[Fix]:
    """A path in launch.json does not exist, as after an environment is moved or made again."""
    if here["module"]:
        yield manual("In place of program, name the module, which needs no path", _setting("module", here["module"]))
    yield WRITE_IT


@recipe("debugger.other-environment")
def other_environment(here: Situation) -> Iterator[Fix]:
    """The `program` in launch.json belongs to one Python environment, and would be run by another's interpreter.

    debugpy uses the configuration's `python`, or else the active interpreter, and ignores the program's #! line.
    """
    yield manual("Name that environment's interpreter", _setting("python", here.word("python")))


@recipe("debugger.subprocess-off")
def subprocess_off(here: Situation) -> Iterator[Fix]:
    """`subProcess` is off in launch.json, so the ranks never stop at a breakpoint.

    They are children of the launcher, and the debugger attaches to children only when it is on.
    """
    yield manual("Turn it on", '"subProcess": true')


@recipe("debugger.old-type")
def old_type(here: Situation) -> Iterator[Fix]:
    """The configuration in launch.json has the deprecated type "python".

    VS Code's Python Debugger extension has replaced it with "debugpy".
    """
    yield manual("Rename it", _setting("type", "debugpy"))


@recipe("debugger.port-clash")
def port_clash(here: Situation) -> Iterator[Fix]:
    """Two configurations in launch.json use the same port, so they cannot run at the same time.

    The ranks of a job meet on a port, which only one job on a machine can listen on.
    """
    flag = port_flag(here["launcher"])
    yield manual("Give it another, at the start of args", f'"{flag}", "{int(here["port"] or DEFAULT_PORT) + 1}"')
