"""Which launcher a command is, and where its own flags end and the script begins."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field

from dsdoctor.knowledge.launchers import FLAGS, MODULES, PROGRAMS, SHORT_FLAGS
from dsdoctor.reading.options import completions, is_flag, normalized
from dsdoctor.reading.wrappers import PYTHON
from dsdoctor.unknowns import is_known

PYTHON_FLAGS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


@dataclass
class Command:
    launcher: str
    start: list[str]  # The words that name the launcher.
    own: list[list[str]] = field(default_factory=list)  # Each of its flags as written, with any value.
    flags: dict[str, str] = field(default_factory=dict)
    script: str = ""
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    refusal: str = ""
    is_complete: bool = True  # No word that is not known could hold more flags.


def parse_command(words: list[str]) -> Command:
    name, rest = os.path.basename(words[0]), words[1:]
    launcher = PROGRAMS.get(name, "other")
    # `$PYTHON train.py`, where that variable is not known.
    if PYTHON.fullmatch(name) or (not is_known(name) and rest and (rest[0] == "-m" or rest[0].endswith(".py"))):
        while rest and rest[0].startswith("-") and rest[0] not in ("-m", "-c", "-"):
            if joined := re.fullmatch(r"(-[BbdEIiOqsSuv]*)m(.*)", rest[0]):  # -um MODULE, or -mMODULE
                apart = [*[joined[1]] * (joined[1] != "-"), "-m", *filter(None, [joined[2]])]
                return parse_command([*words[: len(words) - len(rest)], *apart, *rest[1:]])
            rest = rest[2 if rest[0] in PYTHON_FLAGS_WITH_VALUES else 1 :]
        is_module = rest[:1] == ["-m"]
        script = "".join(rest[is_module:][:1])
        launcher = MODULES.get(script) if is_module else _launcher_at(script)  # type: ignore[assignment]
        if launcher is None:
            start, arguments = words[: len(words) - len(rest)], rest[1 + is_module :]
            return Command("python", start, script=script, is_module=is_module, arguments=arguments)
        rest = rest[1 + is_module :]
    elif name.endswith(".py"):
        return Command("python", [], script=words[0], arguments=rest)
    if launcher == "accelerate" and rest[:1] == ["launch"]:
        rest = rest[1:]
    elif launcher == "other" or name == "accelerate":
        return Command("other", words[:1], arguments=rest)
    command = Command(launcher, words[: len(words) - len(rest)])
    _read_flags(command, rest)
    return command


def _launcher_at(path: str) -> str | None:
    in_package = (launcher for module, launcher in MODULES.items() if path.endswith(f"/{module.replace('.', '/')}.py"))
    return PROGRAMS.get(os.path.basename(path)) or next(in_package, None)


def _read_flags(command: Command, words: list[str]) -> None:
    known = FLAGS[command.launcher]
    position = 0
    while position < len(words) and not command.script:
        word, following = words[position], words[position + 1 :][:1]
        position += 1
        if not is_flag(word):
            if is_known(word[:1]) or word.endswith(".py") or not any(each.endswith(".py") for each in words[position:]):
                command.script = word or "''"
            else:
                command.is_complete = False
            continue
        if word == "--":
            continue
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") and flag[:2] in SHORT_FLAGS[command.launcher]:
            flag, value = SHORT_FLAGS[command.launcher][flag[:2]], value or flag[2:]
        fits = completions(f"--{normalized(flag)}", known)
        name = fits[0] if len(fits) == 1 else f"--{normalized(flag)}"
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
