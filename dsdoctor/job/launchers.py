"""Finds the launcher of a command, and where the launcher's flags end and the script begins."""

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
class ParsedCommand:
    launcher: Launcher
    start: list[str]  # The words that name the launcher.
    own: list[list[str]] = field(default_factory=list)  # Each launcher flag as written, with its value.
    flags: dict[str, str] = field(default_factory=dict)
    script: str = ""
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    refusal: str = ""
    is_complete: bool = True  # False if an unknown word could hold more flags.


def parse_command(words: list[str]) -> ParsedCommand:
    name, second = os.path.basename(words[0]), "".join(words[1:2])
    # The second condition covers `$PYTHON train.py` when that variable is unknown.
    if PYTHON.fullmatch(name) or (not is_known(name) and (second == "-m" or second.endswith(".py"))):
        return _of_python(words)
    if name.endswith(".py"):
        return ParsedCommand(Launcher.PYTHON, [], script=words[0], arguments=words[1:])
    if name not in PROGRAMS or (name == "accelerate" and second != "launch"):
        return ParsedCommand(Launcher.OTHER, words[:1], arguments=words[1:])
    return _of_launcher(PROGRAMS[name], words, 1)


def _of_python(words: list[str]) -> ParsedCommand:
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "-c", "-"):
        if joined := re.fullmatch(r"(-[BbdEIiOqsSuv]*)m(.*)", words[at]):  # -um MODULE, or -mMODULE
            apart = [word for word in (joined[1], "-m", joined[2]) if word not in ("-", "")]
            return _of_python([*words[:at], *apart, *words[at + 1 :]])
        at += 2 if words[at] in PYTHON_FLAGS_WITH_VALUES else 1
    is_module = words[at : at + 1] == ["-m"]
    end = at + 2 if is_module else at + 1
    script = "".join(words[end - 1 : end])
    launcher = MODULES.get(script) if is_module else _launcher_at(script)
    if launcher:
        return _of_launcher(launcher, words, end)
    return ParsedCommand(Launcher.PYTHON, words[:at], script=script, is_module=is_module, arguments=words[end:])


def _of_launcher(launcher: Launcher, words: list[str], named_by: int) -> ParsedCommand:
    """The first `named_by` words name the launcher, for example `python -m deepspeed.launcher.runner`."""
    if launcher is Launcher.ACCELERATE and words[named_by : named_by + 1] == ["launch"]:
        named_by += 1
    command = ParsedCommand(launcher, words[:named_by])
    _read_flags(command, words[named_by:])
    return command


def _launcher_at(path: str) -> Launcher | None:
    in_package = (launcher for module, launcher in MODULES.items() if path.endswith(f"/{module.replace('.', '/')}.py"))
    return PROGRAMS.get(os.path.basename(path)) or next(in_package, None)


def full_flag(launcher: Launcher, written: str) -> str:
    """Returns the long form of a short or abbreviated flag, with underscores."""
    flag = SHORT_FLAGS[launcher].get(written[:2]) or f"--{normalized(written)}"
    fitting = completions(flag, FLAGS[launcher])
    return fitting[0] if len(fitting) == 1 else flag


def _read_flags(command: ParsedCommand, words: list[str]) -> None:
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
        # For an unknown flag, guess from the next word whether it takes a value.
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
        message = "no script is given"
        if command.own:
            message += f" after `{' '.join(command.own[-1])}`"
        command.refusal = command.refusal or message
    elif command.script.isspace():
        command.refusal = command.refusal or "a space follows a backslash, so the command ends before its script"


def find_program(name: str, path: str | None, cwd: str) -> str | None:
    folders = os.pathsep.join(os.path.join(cwd, folder) for folder in (os.defpath if path is None else path).split(":"))
    found = shutil.which(os.path.join(cwd, name) if "/" in name else name, path=folders)
    return found and os.path.abspath(found)


def interpreter_behind(program: str, path: str | None, cwd: str) -> str | None:
    """Finds the interpreter from the first lines of a script that pip, uv or conda wrote."""
    if PYTHON.fullmatch(os.path.basename(program)):
        return program
    try:
        with open(program, encoding="utf-8", errors="surrogateescape") as stream:
            first, second = stream.readline(4096), stream.readline(4096)
        words = shlex.split(second)[1:2] if second.startswith("'''exec'") else first[2:].split()
    except (OSError, ValueError):
        return None
    if not first.startswith("#!"):
        return None
    for word in words:
        if PYTHON.fullmatch(os.path.basename(word)) and "$" not in word:
            return word if os.path.isabs(word) else find_program(word, path, cwd)
    # The program is a shim, or a script that finds its interpreter in its own folder.
    return find_program("python", os.path.dirname(program), cwd)
