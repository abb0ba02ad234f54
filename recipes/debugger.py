"""Debugger configurations. A fix shows the line of launch.json as it should be."""

import json
from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.knowledge.launchers import DEFAULT_PORT, MAIN_MODULES, port_flag
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes import manual

WRITE_IT = manual("Let dsdoctor write the configuration", "dsdoctor vscode --name NAME -- COMMAND")


def _setting(key: str, value: str) -> str:
    return f'"{key}": {json.dumps(value, ensure_ascii=False)}'


@recipe("debugger.joined-arguments")
def joined_arguments(here: Situation) -> Iterator[Fix]:
    """No shell splits `args`: each string reaches the program as one argument."""
    yield manual("Give each its own string", here["parts"] or '"--flag", "VALUE"')


@recipe("debugger.module-wrong")
def module_wrong(here: Situation) -> Iterator[Fix]:
    """The launchers' modules are not named as their programs are."""
    yield manual("Name the launcher's module", _setting("module", here["module"] or MAIN_MODULES["deepspeed"]))


@recipe("debugger.tilde")
def tilde(here: Situation) -> Iterator[Fix]:
    """A shell expands ~, and debugpy starts the program without one."""
    yield manual("Write it as", json.dumps(here["value"] or "${userHome}/PATH", ensure_ascii=False))


@recipe("debugger.path-missing")
def path_missing(here: Situation) -> Iterator[Fix]:
    """A path in the configuration is not there, as after an environment is moved or made again."""
    if here["module"]:
        yield manual("In place of program, name the module, which needs no path", _setting("module", here["module"]))
    yield WRITE_IT


@recipe("debugger.other-environment")
def other_environment(here: Situation) -> Iterator[Fix]:
    """debugpy runs `program` with the configuration's interpreter, whatever environment the program came from."""
    yield manual("Name that environment's interpreter", _setting("python", here.word("python")))


@recipe("debugger.subprocess-off")
def subprocess_off(here: Situation) -> Iterator[Fix]:
    """The ranks are children of the launcher, and the debugger attaches to them only with subProcess on."""
    yield manual("Turn it on", '"subProcess": true')


@recipe("debugger.old-type")
def old_type(here: Situation) -> Iterator[Fix]:
    """VS Code's Python Debugger extension has taken over from the type "python"."""
    yield manual("Rename it", _setting("type", "debugpy"))


@recipe("debugger.port-clash")
def port_clash(here: Situation) -> Iterator[Fix]:
    """Two jobs on one machine cannot meet on the same port."""
    flag = port_flag(here["launcher"])
    yield manual("Give it another, at the start of args", f'"{flag}", "{int(here["port"] or DEFAULT_PORT) + 1}"')
