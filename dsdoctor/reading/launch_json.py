"""VS Code's launch.json, and one of its configurations as the command that debugpy would start."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.job import Debugging, Location
from dsdoctor.phrases import listing
from dsdoctor.reading import jsonc
from dsdoctor.reading.files import Files, why_unreadable
from dsdoctor.reading.launchers import interpreter_behind
from dsdoctor.reading.options import is_flag
from dsdoctor.reading.wrappers import PYTHON
from dsdoctor.target import choose_target
from dsdoctor.unknowns import is_known, unknown

# Others, such as hydra's ${now:%Y}, VS Code leaves as they are.
VARIABLE = re.compile(
    r"\$\{((?:env|config|command|input|extensionInstallFolder):[^}]*|workspace(?:Folder|Root)[^}]*|file[A-Za-z]*"
    r"|relativeFile\w*|userHome|cwd|lineNumber|columnNumber|selectedText|execPath|defaultBuildTask|pathSeparator|/)\}"
)
_JOINED = re.compile(r"--?[A-Za-z][\w.-]* +\S|--?[A-Za-z][\w.-]*=\S* +--[A-Za-z]|\S+\.py +--")
_PATHS = ("python", "program", "cwd")
_DOTENV = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(["']?)(.*?)\2[ \t\r]*$""", re.M)


def workspace_of(path: str, cwd: str) -> str:
    folder = os.path.dirname(os.path.abspath(os.path.join(cwd, path)))
    return os.path.dirname(folder) if os.path.basename(folder) == ".vscode" else cwd


@dataclass(frozen=True)
class LaunchFile:
    name: str
    workspace: str
    text: str
    root: jsonc.Node | None

    @classmethod
    def read(cls, name: str, cwd: str, may_be_absent: bool = False) -> LaunchFile:
        text = ""
        try:
            text = Files(cwd, cwd).read(name, "launch.json")
        except OSError as error:
            if not (may_be_absent and isinstance(error, FileNotFoundError)):
                raise UsageError(f"cannot read {name}: {why_unreadable(error)}") from None
        try:
            root = jsonc.parse(text)
            listed = root and root.member("configurations")
            for node, kind, what in ((root, dict, "an object"), (listed, list, "a list of configurations")):
                if node and not isinstance(node.value, kind):
                    raise jsonc.Malformed(f"expected {what}", text, node.start)
        except jsonc.Malformed as error:
            raise UsageError(f"{name} does not parse, and was left alone: {error}") from None
        return cls(name, workspace_of(name, cwd), text, root)

    @property
    def entries(self) -> list[jsonc.Node]:
        listed = self.root and self.root.member("configurations")
        return [each for each in listed.children if isinstance(each.value, dict)] if listed else []

    @property
    def launches(self) -> list[jsonc.Node]:
        """Those that start a Python program."""
        return [
            each
            for each in self.entries
            if each.value.get("type") in ("debugpy", "python") and each.value.get("request") == "launch"
            if each.value.get("program") or each.value.get("module")
        ]

    def launch_named(self, name: str | None) -> jsonc.Node:
        fitting = [each for each in self.launches if name in (None, each.value.get("name"))]
        if len(fitting) == 1 or (fitting and name):
            return fitting[0]
        names = listing((repr(each.value.get("name")) for each in self.launches), 12)
        hint = f"choose among {names} with --name" if names else "it has none"
        raise UsageError(
            f"{self.name} has no Python launch configuration named {name!r}: {hint}"
            if name
            else f"which Python launch configuration of {self.name}? {hint[0].upper()}{hint[1:]}"
        )


@dataclass(frozen=True)
class Configured:
    words: list[str]  # As the user meant them: `debugging` has what debugpy would do otherwise.
    env: dict[str, str]
    cwd: str
    debugging: Debugging


def configured(file: LaunchFile, entry: jsonc.Node, python: str | None, env: Mapping[str, str]) -> Configured:
    """`python` stands for the editor's choice, which a configuration without its own gets."""
    for_linux = entry.value.get("linux")
    settings: dict[str, Any] = entry.value | (for_linux if isinstance(for_linux, dict) else {})
    tildes: list[tuple[str, str]] = []

    def text(key: str, value: Any) -> str:
        resolved = VARIABLE.sub(lambda found: _variable(found[1], file.workspace, env, key in _PATHS), str(value))
        if not re.match(r"(--[\w.-]+=)?~/", resolved):
            return resolved
        tildes.append((key, str(value)))
        return resolved.replace("~", env.get("HOME", "~"), 1)

    def texts(key: str) -> list[str]:
        value = settings.get(key) or []
        return [text(key, each) for each in (value if isinstance(value, list) else _split(str(value)))]

    cwd = text("cwd", settings.get("cwd") or file.workspace)
    cwd = os.path.join(file.workspace, cwd) if is_known(cwd) else file.workspace
    own_python = [each for each in texts("python" if isinstance(settings.get("python"), list) else "") if each][:1]
    own_python = own_python or [
        text("python", each)
        for each in (settings.get("python"), settings.get("pythonPath"))
        if isinstance(each, str) and each
    ]
    named_python = own_python[0] if own_python and is_known(own_python[0]) else ""
    named_python = os.path.join(file.workspace, named_python) if "/" in named_python else named_python
    interpreter = named_python or choose_target(python, env, file.workspace).python
    module, program = text("module", settings.get("module") or ""), text("program", settings.get("program") or "")
    program = os.path.normpath(os.path.join(cwd, program)) if program and is_known(program) else program
    given = texts("args")
    # After a flag, it may be that flag's value.
    joined = {
        word: _split(word)
        for before, word in zip(["", *given], given, strict=False)
        if _JOINED.match(word) and not (is_flag(before) and "=" not in before)
    }
    arguments = [part for word in given for part in joined.get(word, [word])]
    variables = dict(env) | _in_env_file(text("envFile", settings.get("envFile") or ".env"), file.workspace)
    for name, value in settings["env"].items() if isinstance(settings.get("env"), dict) else ():
        variables.pop(name, None) if value is None else variables.update({name: text(f"env.{name}", value)})
    paths = {"python": named_python if "/" in named_python else "", "cwd": cwd, "program": program}
    debugging = Debugging(
        name=str(settings.get("name", "")),
        location=Location(file.name, jsonc.line_at(file.text, entry.start)),
        lines={each.key: jsonc.line_at(file.text, each.first) for each in entry.children},
        type=settings["type"],
        module=module,
        program=program,
        python=interpreter,
        names_python=bool(named_python),
        programs_python=interpreter_behind(program, None, cwd) or _python_that_has(program)
        if is_known(program)
        else "",
        missing={key: path for key, path in paths.items() if path and is_known(path) and not os.path.exists(path)},
        tildes=dict(tildes),
        joined=tuple(map(tuple, joined.values())),
        follows_children=settings.get("subProcess") is not False,
    )
    runner = interpreter if PYTHON.fullmatch(os.path.basename(interpreter)) else "python"  # It may be a wrapper.
    start = ["-m", module] if module else [program]
    return Configured(
        [runner, *texts("pythonArgs"), *start, *arguments],
        variables,
        cwd if os.path.isdir(cwd) else file.workspace,
        debugging,
    )


def _variable(name: str, workspace: str, env: Mapping[str, str], is_needed: bool) -> str:
    if name.startswith("env:"):  # The editor may have one that this shell lacks.
        return env.get(name[4:], unknown(name) if is_needed else "")
    known = dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), workspace) | {"pathSeparator": "/", "/": "/"}
    known.update(workspaceFolderBasename=os.path.basename(workspace), userHome=env.get("HOME", ""))
    return known.get(name) or unknown(name) + ".py" * (name in ("file", "relativeFile"))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _python_that_has(program: str) -> str:
    found = re.fullmatch(r"(.*)/lib/python[\d.]+/site-packages/.*", program)
    return f"{found[1]}/bin/python" if found else ""


def _in_env_file(name: str, workspace: str) -> dict[str, str]:
    try:
        text = Files(workspace, workspace).read(name, "script").removeprefix("\ufeff")
    except OSError:
        return {}
    return {name: value for name, _, value in _DOTENV.findall(text)}
