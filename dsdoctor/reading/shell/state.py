"""What a shell remembers."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.job import Location, Remark
from dsdoctor.unknowns import unknown

LONGEST_VALUE = 1 << 20
MOST_STEPS = 200_000
SET_BY_BASH = re.compile(r"S?RANDOM|SECONDS|EPOCH\w+|BASH\w*|PPID|E?UID|HOSTNAME|OSTYPE|LINENO|PIPESTATUS|[$!_]")
# People add to these whether or not they are set.
OFTEN_UNSET = re.compile(r"\w*(PATH|FLAGS|PRELOAD)")


class Budget:
    """Bounds the work on a script, however its loops and expansions multiply."""

    def __init__(self) -> None:
        self._left = MOST_STEPS

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise UsageError(f"the script takes over {MOST_STEPS:,} steps to follow; give its launch command after --")


@dataclass
class State:
    cwd: str
    variables: dict[str, list[str]]  # A plain variable is an array of one.
    exported: set[str]
    arguments: list[str] = field(default_factory=lambda: ["bash"])
    functions: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # Written so far, by path.
    folders: frozenset[str] = frozenset()  # Made so far.
    integers: frozenset[str] = frozenset()  # Variables of `declare -i`.
    gaps: tuple[Remark, ...] = ()
    exports_all: bool = False
    is_open: bool = False  # The job may get variables that we have not seen.
    succeeded: bool | None = True  # The last command.
    budget: Budget = field(default_factory=Budget)

    def copy(self) -> State:
        self.budget.spend(1 + len(self.variables) // 100)
        copies = {name: getattr(self, name).copy() for name in ("variables", "exported", "functions", "files")}
        return replace(self, **copies)

    def become(self, other: State) -> None:
        vars(self).update(vars(other))

    def merge(self, other: State) -> None:
        """After a branch that may or may not be taken, only what both ways agree on is known."""
        for name in self.variables.keys() | other.variables.keys():
            if self.variables.get(name) != other.variables.get(name):
                self.variables[name] = [unknown(name)]
        for path in self.files.keys() | other.files.keys():
            if self.files.setdefault(path, other.files.get(path, "")) != other.files.get(path, self.files[path]):
                self.files[path] = unknown("text")
        self.exported |= other.exported
        self.functions = other.functions | self.functions
        self.gaps = tuple(dict.fromkeys(self.gaps + other.gaps))
        self.is_open |= other.is_open
        if self.arguments != other.arguments:
            self.arguments = [self.arguments[0], unknown("arguments")]
        if self.cwd != other.cwd:
            self.note(Remark("folder", other.cwd))

    def note(self, gap: Remark) -> None:
        if gap not in self.gaps and sum(each.kind == gap.kind for each in self.gaps) < 20:
            self.gaps += (gap,)
        self.is_open |= gap.kind == "environment"

    def values(self, name: str) -> list[str] | None:
        """None if it is not set."""
        if name in ("@", "*"):
            return self.arguments[1:]
        if name.isdecimal():
            return self.arguments[int(name) :][:1] or None
        if name == "?":
            return [{True: "0", False: "1", None: unknown("status")}[self.succeeded]]
        special = {"#": str(len(self.arguments) - 1), "-": "hB", "PWD": self.cwd}.get(name)
        if special is not None:
            return [special]
        if name not in self.variables and SET_BY_BASH.fullmatch(name):
            return [unknown(name)]
        return self.variables.get(name)

    def value(self, name: str) -> str:
        return (self.values(name) or [""])[0]

    def when_unset(self, name: str) -> str:
        return unknown(name) if self.is_open and name.isidentifier() and not OFTEN_UNSET.fullmatch(name) else ""

    def assign(self, name: str, *values: str, export: bool = False) -> None:
        if sum(map(len, values)) > LONGEST_VALUE:
            raise UsageError(f"the script makes ${name} longer than 1 MiB")
        self.variables[name] = list(values)
        if export or self.exports_all:
            self.exported.add(name)

    def unset(self, name: str) -> None:
        self.variables.pop(name, None)
        self.exported.discard(name)

    def change_folder(self, name: str, location: Location | None = None) -> bool:
        path = os.path.normpath(os.path.join(self.cwd, name))
        if not (os.path.isdir(path) or any(f"{made}/".startswith(f"{path}/") for made in self.folders)):
            self.note(Remark("folder", name, location))
            return False
        self.variables["OLDPWD"], self.cwd = [self.cwd], path
        return True

    def environment(self) -> dict[str, str]:
        return {name: self.variables[name][0] for name in self.exported if len(self.variables.get(name, ())) == 1}
