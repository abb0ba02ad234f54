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
from dsdoctor.job.files import Files, why_unreadable

# VS Code's own variables. Others, such as hydra's ${now:%Y}, it leaves as they are.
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
            text = files.read(name, "launch.json")
        except OSError as error:
            if not (may_be_absent and isinstance(error, FileNotFoundError)):
                raise UsageError(f"cannot read {name}: {why_unreadable(error)}") from None
        try:
            root = jsonc.parse(text)
            listed = root and root.members.get("configurations")
            for node, kind, what in ((root, dict, "an object"), (listed, list, "a list of configurations")):
                if node and not isinstance(node.value, kind):
                    raise jsonc.Malformed(f"expected {what}", text, node.start)
        except jsonc.Malformed as error:
            raise UsageError(f"{name} does not parse, and was left alone: {error}") from None
        above, folder = os.path.split(os.path.dirname(files.path(name)))
        return cls(name, above if folder == ".vscode" else cwd, text, root)

    @property
    def entries(self) -> list[jsonc.Node]:
        listed = self.root and self.root.members.get("configurations")
        return [each for each in listed.children if isinstance(each.value, dict)] if listed else []

    @property
    def launches(self) -> list[jsonc.Node]:
        return list(filter(starts_python, self.entries))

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

    def line_of(self, node: jsonc.Node) -> int:
        return bisect_left(self._line_ends, node.first) + 1

    @cached_property
    def _line_ends(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]


def starts_python(entry: jsonc.Node) -> bool:
    settings = entry.value
    is_launch = settings.get("type") in ("debugpy", "python") and settings.get("request") == "launch"
    return is_launch and bool(settings.get("program") or settings.get("module"))
