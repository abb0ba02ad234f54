"""Which launcher a command is, and where its own flags end and the script begins."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Launcher
from dsdoctor.job.options import completions, is_flag, normalized
from dsdoctor.knowledge.launchers import FLAGS, MODULES, PROGRAMS, SHORT_FLAGS

PYTHON = re.compile(r"python[\d.]*")
PYTHON_FLAGS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


@dataclass
class Command:
    launcher: Launcher
    start: list[str]  # The words that name the launcher.
    own: list[list[str]] = field(default_factory=list)  # Each of its flags as written, with any value.
    flags: dict[str, str] = field(default_factory=dict)
    script: str = ""
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    refusal: str = ""
    is_complete: bool = True  # No word that is not known could hold more flags.


def parse_command(words: list[str]) -> Command:
    name, second = os.path.basename(words[0]), "".join(words[1:2])
    # The second: `$PYTHON train.py`, where that variable is not known.
    if PYTHON.fullmatch(name) or (not is_known(name) and (second == "-m" or second.endswith(".py"))):
        return _of_python(words)
    if name.endswith(".py"):
        return Command(Launcher.PYTHON, [], script=words[0], arguments=words[1:])
    if name not in PROGRAMS or (name == "accelerate" and second != "launch"):
        return Command(Launcher.OTHER, words[:1], arguments=words[1:])
    return _of_launcher(PROGRAMS[name], words, 1)


def _of_python(words: list[str]) -> Command:
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "-c", "-"):
        if joined := re.fullmatch(r"(-[BbdEIiOqsSuv]*)m(.*)", words[at]):  # -um MODULE, or -mMODULE
            apart = [word for word in (joined[1], "-m", joined[2]) if word not in ("-", "")]
            return _of_python([*words[:at], *apart, *words[at + 1 :]])
        at += 2 if words[at] in PYTHON_FLAGS_WITH_VALUES else 1
    is_module = words[at : at + 1] == ["-m"]
    end = at + is_module + 1
    script = "".join(words[end - 1 : end])
    if launcher := MODULES.get(script) if is_module else _launcher_at(script):
        return _of_launcher(launcher, words, end)
    return Command(Launcher.PYTHON, words[:at], script=script, is_module=is_module, arguments=words[end:])


def _of_launcher(launcher: Launcher, words: list[str], named_by: int) -> Command:
    """The first `named_by` words start it."""
    named_by += launcher is Launcher.ACCELERATE and words[named_by : named_by + 1] == ["launch"]
    command = Command(launcher, words[:named_by])
    _read_flags(command, words[named_by:])
    return command


def _launcher_at(path: str) -> Launcher | None:
    in_package = (launcher for module, launcher in MODULES.items() if path.endswith(f"/{module.replace('.', '/')}.py"))
    return PROGRAMS.get(os.path.basename(path)) or next(in_package, None)


def full_flag(launcher: Launcher, written: str) -> str:
    """With underscores, and neither short nor abbreviated."""
    flag = SHORT_FLAGS[launcher].get(written[:2]) or f"--{normalized(written)}"
    fitting = completions(flag, FLAGS[launcher])
    return fitting[0] if len(fitting) == 1 else flag


def _read_flags(command: Command, words: list[str]) -> None:
    known = FLAGS[command.launcher]
    position, last_python_file = 0, max((at for at, word in enumerate(words) if word.endswith(".py")), default=0)
    while position < len(words) and not command.script:
        word, following = words[position], words[position + 1 : position + 2]
        position += 1
        if not is_flag(word):
            if is_known(word[:1]) or word.endswith(".py") or position > last_python_file:
                command.script = word or "''"
            else:
                command.is_complete = False
            continue
        if word == "--":
            continue
        flag, equals, value = word.partition("=")
        name = full_flag(command.launcher, flag)
        if flag[:2] in SHORT_FLAGS[command.launcher]:
            flag, value = name, value or flag[2:]
        is_value = bool(following) and not is_flag(following[0])
        # Of a flag that we do not know, only the look of the next word tells.
        takes_value = known.get(name, is_value and not following[0].endswith(".py"))
        command.own.append([word])
        if takes_value and not (equals or value):
            if not is_value:
                command.refusal = command.refusal or f"{flag} has no value"
                continue
            value, position = following[0], position + 1
            command.own[-1].append(value)
        command.flags[name[2:]] = value
    command.arguments, command.is_module = words[position:], "module" in command.flags
    if not command.script and command.is_complete:
        last = " ".join(command.own[-1]) if command.own else ""
        command.refusal = command.refusal or "no script is named" + (f" after `{last}`" if last else "")
    elif command.script.isspace():
        command.refusal = command.refusal or "a space follows a backslash, so the command ends before its script"


def find_program(name: str, path: str | None, cwd: str) -> str | None:
    folders = os.pathsep.join(os.path.join(cwd, each) for each in (os.defpath if path is None else path).split(":"))
    found = shutil.which(os.path.join(cwd, name) if "/" in name else name, path=folders)
    return found and os.path.abspath(found)


def interpreter_behind(program: str, path: str | None, cwd: str) -> str | None:
    """By the first lines of a script that pip, uv or conda wrote."""
    if PYTHON.fullmatch(os.path.basename(program)):
        return program
    try:
        with open(program, encoding="utf-8", errors="surrogateescape") as stream:
            first, second = stream.readline(4096), stream.readline(4096)
        words = shlex.split(second)[1:2] if second.startswith("'''exec'") else first[2:].split()
    except (OSError, ValueError):
        return None
    for word in words if first.startswith("#!") else ():
        if PYTHON.fullmatch(os.path.basename(word)) and "$" not in word:
            return word if os.path.isabs(word) else find_program(word, path, cwd)
    # A shim, or a script that finds its interpreter beside itself.
    return find_program("python", os.path.dirname(program), cwd) if first.startswith("#!") else None
