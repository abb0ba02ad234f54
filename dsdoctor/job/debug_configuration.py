"""Turns a configuration in launch.json into the command that debugpy would start."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from dsdoctor._util.unknowns import is_known, unknown
from dsdoctor.facts.job import Debugging, Location
from dsdoctor.job.files import Files
from dsdoctor.job.invocations import without_a_shell
from dsdoctor.job.jsonc import Node
from dsdoctor.job.launch_json import VARIABLE, LaunchFile
from dsdoctor.job.launchers import PYTHON, interpreter_behind
from dsdoctor.job.options import is_flag
from dsdoctor.job.shell.interpreter import Invocation
from dsdoctor.job.target import choose_target

PATH_KEYS = ("python", "program", "cwd")
_JOINED = re.compile(r"--?[A-Za-z][\w.-]* +\S|--?[A-Za-z][\w.-]*=\S* +--[A-Za-z]|\S+\.py +--")
_DOTENV = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(["']?)(.*?)\2[ \t\r]*$""", re.M)


class Editor:
    def __init__(self, file: LaunchFile, python: str | None, env: Mapping[str, str]) -> None:
        """`python` is the interpreter selected in the editor. A configuration that names none uses it."""
        self.file, self.env = file, dict(env)
        self._python = choose_target(python, env, file.workspace).python

    def start(self, entry: Node, is_open: bool) -> tuple[Invocation, Debugging]:
        """Returns the command that the user meant, and the details that may make debugpy do something else."""
        settings = _Settings(entry.value, self.file.workspace, self.env)
        cwd, own_python, module = settings.cwd(), settings.python(), settings.text("module")
        python, program = own_python or self._python, settings.program(cwd)
        given = settings.texts("args")
        joined, variables = _joined_arguments(given), settings.variables()
        paths = {"python": own_python if "/" in own_python else "", "cwd": cwd, "program": program}
        debugging = Debugging(
            name=str(entry.value.get("name", "")),
            location=Location(self.file.name, self.file.line_of(entry)),
            lines={member.key: self.file.line_of(member) for member in entry.children},
            type=entry.value["type"],
            module=module,
            program=program,
            python=python,
            names_python=bool(own_python),
            programs_python=_python_of(program, cwd),
            missing={key: path for key, path in paths.items() if path and is_known(path) and not os.path.exists(path)},
            tildes=dict(settings.tildes),
            joined=tuple(map(tuple, joined.values())),
            follows_children=settings.values.get("subProcess") is not False,
        )
        words = [
            python if PYTHON.fullmatch(os.path.basename(python)) else "python",  # It may be a wrapper.
            *settings.texts("pythonArgs"),
            *(["-m", module] if module else [program]),
            *(part for word in given for part in joined.get(word, [word])),
        ]
        folder = cwd if os.path.isdir(cwd) else self.file.workspace
        return without_a_shell(words, variables, folder, is_open, debugging.location), debugging


class _Settings:
    """The values of a configuration, with VS Code's variables replaced."""

    def __init__(self, written: dict[str, Any], workspace: str, env: dict[str, str]) -> None:
        for_linux = written.get("linux")
        self.values = written | (for_linux if isinstance(for_linux, dict) else {})
        self.tildes: dict[str, str] = {}  # The values read so far that start with `~`, by key.
        self._workspace, self._env = workspace, env

    def text(self, key: str) -> str:
        return self._resolved(key, self.values.get(key) or "")

    def texts(self, key: str) -> list[str]:
        value = self.values.get(key) or []
        words = value if isinstance(value, list) else _split(str(value))
        return [self._resolved(key, word) for word in words]

    def cwd(self) -> str:
        folder = self.text("cwd")
        return os.path.normpath(os.path.join(self._workspace, folder if is_known(folder) else ""))

    def python(self) -> str:
        """Returns an empty string unless the configuration names an interpreter that can be determined."""
        given = self.values.get("python")
        choices = [*(given if isinstance(given, list) else [given]), self.values.get("pythonPath")]
        name = self._resolved("python", next((choice for choice in choices if choice and isinstance(choice, str)), ""))
        if not is_known(name):
            return ""
        return os.path.join(self._workspace, name) if "/" in name else name

    def program(self, cwd: str) -> str:
        name = self.text("program")
        return os.path.normpath(os.path.join(cwd, name)) if name and is_known(name) else name

    def variables(self) -> dict[str, str]:
        variables, overrides = self._env | self._in_env_file(), self.values.get("env")
        if not isinstance(overrides, dict):
            return variables
        for name, value in overrides.items():
            if value is None:
                variables.pop(name, None)
            else:
                variables[name] = self._resolved(f"env.{name}", value)
        return variables

    def _in_env_file(self) -> dict[str, str]:
        try:
            text = Files(self._workspace, self._workspace).script(self.text("envFile") or ".env")
        except OSError:
            return {}
        return {name: value for name, _, value in _DOTENV.findall(text)}

    def _resolved(self, key: str, value: Any) -> str:
        text = VARIABLE.sub(lambda found: self._variable(found[1], key in PATH_KEYS), str(value))
        if not re.match(r"(--[\w.-]+=)?~/", text):
            return text
        self.tildes[key] = str(value)
        return text.replace("~", self._env.get("HOME", "~"), 1)

    def _variable(self, name: str, is_needed: bool) -> str:
        match name:
            case _ if name.startswith("env:"):  # The editor may have a variable that this shell lacks.
                return self._env.get(name[4:], unknown(name) if is_needed else "")
            case "workspaceFolder" | "workspaceRoot" | "cwd":
                return self._workspace
            case "workspaceFolderBasename":
                return os.path.basename(self._workspace)
            case "userHome":
                return self._env.get("HOME") or unknown(name)
            case "pathSeparator" | "/":
                return "/"
            case "file" | "relativeFile":
                return unknown(name) + ".py"
        return unknown(name)


def _joined_arguments(words: list[str]) -> dict[str, list[str]]:
    """Splits the words that hold several arguments. A word after a flag is skipped, as it may be a value."""
    return {
        word: _split(word)
        for before, word in pairwise(["", *words])
        if _JOINED.match(word) and not (is_flag(before) and "=" not in before)
    }


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _python_of(program: str, cwd: str) -> str:
    """Returns the interpreter of the environment that the program is installed in."""
    if not program or not is_known(program):
        return ""
    installed = re.fullmatch(r"(.*)/lib/python[\d.]+/site-packages/.*", program)
    return interpreter_behind(program, None, cwd) or (f"{installed[1]}/bin/python" if installed else "")
