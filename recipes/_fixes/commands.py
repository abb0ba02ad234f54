"""Single lines for a shell. Every value that came from the machine is quoted."""

import glob
import os
from collections.abc import Iterable
from shlex import join

from dsdoctor import actions
from dsdoctor.actions import Command
from dsdoctor.job import env_file
from dsdoctor.situation import Situation


def export(name: str, value: str) -> str:
    return Command(env_file.setting(name, value), actions.SetVariable(name, value))


def unset(*names: str) -> str:
    return Command(f"unset {join(names)}", *(actions.SetVariable(name, None) for name in names))


def prepend(name: str, folder: str, last: bool = False) -> str:
    return Command(env_file.addition(name, folder, last), actions.AddToPath(name, folder, last))


def without_folders(here: Situation, name: str, folders: Iterable[str]) -> str:
    unwanted = tuple(map(os.path.normpath, folders))
    kept = [each for each in here.variables.get(name, "").split(":") if each and os.path.normpath(each) not in unwanted]
    return Command(env_file.setting(name, ":".join(kept) or None), actions.DropFromPath(name, unwanted))


def remove(path: str, *flags: str) -> str:
    return Command(join(["rm", *flags, "--", path]), actions.Remove(path))


def link(path: str, target: str) -> list[str]:
    linking = Command(join(["ln", "-sfn", target, path]), actions.Link(path, (glob.escape(target),)))
    return [Command(join(["mkdir", "-p", os.path.dirname(path)])), linking]


def python(here: Situation, *arguments: str) -> str:
    return join([here.python, *arguments])


def recheck(here: Situation, *options: str) -> str:
    return join(
        ["dsdoctor", "check", "--python", here.python, *(["--ops", ",".join(here.ops)] if here.ops else []), *options]
    )


def as_root(here: Situation, command: str) -> str:
    return command if here.is_root else f"sudo {command}"
