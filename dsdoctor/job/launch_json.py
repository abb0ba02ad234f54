"""VS Code's launch.json, and the configurations in it."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

from dsdoctor._util.phrases import listing
from dsdoctor.errors import UsageError
from dsdoctor.job import jsonc
from dsdoctor.job.files import FileKind, Files, why_unreadable

# VS Code's own variables. It does not replace others, such as hydra's ${now:%Y}.
VARIABLE = re.compile(
    r"\$\{((?:env|config|command|input|extensionInstallFolder):[^}]*|workspace(?:Folder|Root)[^}]*|file[A-Za-z]*"
    r"|relativeFile\w*|userHome|cwd|lineNumber|columnNumber|selectedText|execPath|defaultBuildTask|pathSeparator|/)\}"
)


@dataclass(frozen=True)
class LaunchFile:
    name: str
    workspace: str
    text: str = ""
    root: jsonc.Node | None = None

    @classmethod
    def read(cls, name: str, cwd: str, may_be_absent: bool = False) -> LaunchFile:
        files, text = Files(cwd, cwd), ""
        try:
            text = files.read(name, FileKind.LAUNCH_JSON)
        except OSError as error:
            if not (may_be_absent and isinstance(error, FileNotFoundError)):
                raise UsageError(f"cannot read {name}: {why_unreadable(error)}") from None
        try:
            root = jsonc.parse(text)
            listed = root and root.members.get("configurations")
            if root and not isinstance(root.value, dict):
                raise jsonc.Malformed("expected an object", text, root.start)
            if listed and not isinstance(listed.value, list):
                raise jsonc.Malformed("expected a list of configurations", text, listed.start)
        except jsonc.Malformed as error:
            raise UsageError(f"{name} could not be parsed, and was not changed: {error}") from None
        above, folder = os.path.split(os.path.dirname(files.path(name)))
        return cls(name, above if folder == ".vscode" else cwd, text, root)

    @property
    def entries(self) -> list[jsonc.Node]:
        listed = self.root and self.root.members.get("configurations")
        return [entry for entry in listed.children if isinstance(entry.value, dict)] if listed else []

    @property
    def launches(self) -> list[jsonc.Node]:
        return list(filter(starts_python, self.entries))

    def launch_named(self, name: str | None) -> jsonc.Node:
        matching = [entry for entry in self.launches if name in (None, entry.value.get("name"))]
        if len(matching) == 1 or (matching and name):
            return matching[0]
        names = listing((repr(entry.value.get("name")) for entry in self.launches), 12)
        if not names:
            raise UsageError(f"{self.name} has no Python launch configuration")
        if name:
            problem = f"has no Python launch configuration named {name!r}"
        else:
            problem = "has several Python launch configurations"
        raise UsageError(f"{self.name} {problem}; choose among {names} with --name")

    def line_of(self, node: jsonc.Node) -> int:
        return bisect_left(self._line_ends, node.first) + 1

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]


def starts_python(entry: jsonc.Node) -> bool:
    settings = entry.value
    is_launch = settings.get("type") in ("debugpy", "python") and settings.get("request") == "launch"
    return is_launch and bool(settings.get("program") or settings.get("module"))
