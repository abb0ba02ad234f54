"""The state of a shell: its folder, variables, functions and the files that it has written."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dsdoctor._util.unknowns import MARK, is_known, unknown
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Location, NoteKind, ScriptNote
from dsdoctor.job.files import joined

LONGEST_VALUE = 1 << 20
MOST_STEPS = 200_000
MOST_NOTES_OF_A_KIND = 20
SET_BY_BASH = re.compile(r"S?RANDOM|SECONDS|EPOCH\w+|BASH\w*|PPID|E?UID|HOSTNAME|OSTYPE|LINENO|PIPESTATUS|[$!_]")
# Other programs set these, so they are never reported as unset under `set -u`.
SET_BY_OTHERS = re.compile(
    r"IFS|PS4|OPT(IND|ERR|ARG)|SHELL(OPTS)?|SHLVL|(HOST|MACH)TYPE|GROUPS|FUNCNAME|TERM|PATH|DIRSTACK|REPLY|MAPFILE"
    r"|(SLURMD?|OMPI|PMIX?|CONDA|VIRTUAL)_\w+"
)
ENDS_THE_SHELL = (NoteKind.STOPS, NoteKind.UNSET)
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
    functions: dict[str, Callable[[], bool | None]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # Written so far, by path.
    integers: frozenset[str] = frozenset()  # Variables of `declare -i`.
    script_notes: tuple[ScriptNote, ...] = ()
    exports_all: bool = False
    is_open: bool = False  # The job may get variables that we have not seen.
    is_elsewhere: bool = False  # The shell runs on another machine.
    options: frozenset[str] = frozenset()  # "e" and "u", of `set`.
    succeeded: bool | None = True  # The result of the last command.
    location: Location | None = None  # The location of the current command.
    # Copies share these three.
    budget: Budget = field(default_factory=Budget)
    folders: set[str] = field(default_factory=set)  # The folders that the script may have created.
    origins: defaultdict[str, dict[object, int]] = field(default_factory=lambda: defaultdict(dict))  # By label.

    @classmethod
    def of(cls, cwd: str, env: Mapping[str, str], is_open: bool = False) -> State:
        return cls(cwd, {name: [value] for name, value in env.items()}, set(env), is_open=is_open)

    def copy(self) -> State:
        self.budget.spend(1 + (len(self.variables) + len(self.functions) + len(self.files)) // 100)
        copies = {name: getattr(self, name).copy() for name in ("variables", "exported", "functions", "files")}
        return replace(self, **copies)

    def handed_over(self) -> State:
        """A shallow copy. It is enough when this state is about to `become` another."""
        return replace(self)

    def become(self, other: State) -> None:
        vars(self).update(vars(other))

    def return_to(self, parent: State) -> None:
        """Ends a subshell. Only the files that it wrote and its notes remain."""
        parent.files = self.files
        if self.script_notes is not parent.script_notes:
            for note in self.script_notes:
                if note.kind not in (NoteKind.ENVIRONMENT, *ENDS_THE_SHELL):
                    parent.note(note.kind, note.text, note.location, note.about)
        self.become(parent)

    def merge(self, other: State) -> None:
        """After a branch that may or may not be taken, only what both ways agree on is known."""
        theirs = other.variables
        differing = [name for name, values in self.variables.items() if values != theirs.get(name)]
        for name in (*differing, *(theirs.keys() - self.variables.keys())):
            self.variables[name] = [unknown(name)]
        for path, text in other.files.items():
            if self.files.setdefault(path, text) != text:
                self.files[path] = unknown("text")
        self.exported |= other.exported
        self.functions = other.functions | self.functions
        if self.script_notes is not other.script_notes:
            self.script_notes = tuple(dict.fromkeys(self.script_notes + other.script_notes))
        self.is_open |= other.is_open
        self.options &= other.options
        if self.arguments != other.arguments:
            self.arguments = [self.arguments[0], unknown("arguments")]
        if self.cwd != other.cwd:
            self.note(NoteKind.FOLDER, other.cwd)

    def note(self, kind: NoteKind, text: str, location: Location | None = None, about: tuple[str, ...] = ()) -> None:
        alike = [earlier for earlier in self.script_notes if earlier.kind is kind]
        note = ScriptNote(kind, text, location or self.location, about)
        if len(alike) < MOST_NOTES_OF_A_KIND and note not in alike:
            self.script_notes += (note,)
        self.is_open |= kind is NoteKind.ENVIRONMENT

    def note_command(self, kind: NoteKind, words: Sequence[str], about: tuple[str, ...] = ()) -> None:
        text = " ".join(words[:4])
        if len(words) > 4:
            text += " ..."
        self.note(kind, text, about=about)

    @property
    def has_installed(self) -> bool:
        return any(note.kind is NoteKind.INSTALLS for note in self.script_notes)

    @property
    def may_have_other_files(self) -> bool:
        """Whether files may exist that are not on disk now, because a program ran or the folder is unknown."""
        return any(note.kind in (NoteKind.FILES, NoteKind.FOLDER) for note in self.script_notes)

    def surely_lacks(self, name: str) -> bool:
        """Whether that file or folder is certain not to exist when the job runs."""
        path = self.path(name)
        if not is_known(name) or os.path.exists(path) or path in self.files or path in self.folders:
            return False
        may_be_installed = "/site-packages/" in path and self.has_installed
        is_another_machines = self.is_elsewhere and os.path.isabs(name)
        return not (self.is_open or self.may_have_other_files or is_another_machines or may_be_installed)

    def unknown(self, label: str, source: str = "") -> str:
        """Returns a distinct mark for each line and source. Marks in the source are ignored, so that loops end."""
        numbers = self.origins[label]
        return unknown(label, numbers.setdefault((self.location, hash(MARK.sub("", source))), len(numbers) + 1))

    def output_of(self, words: Sequence[str], given: str | None = None) -> str:
        """The mark for what a program prints, with `given` as its standard input."""
        return self.unknown(f"output-of-{os.path.basename(words[0])}", repr((words, given)))

    def values(self, name: str) -> list[str] | None:
        """Returns None if the variable is not set."""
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
        self.budget.spend(len(values) // 100)
        if sum(map(len, values)) > LONGEST_VALUE:
            raise UsageError(f"the script makes ${name} longer than 1 MiB")
        self.variables[name] = list(values)
        if export or self.exports_all:
            self.exported.add(name)

    def unset(self, name: str) -> None:
        self.variables.pop(name, None)
        self.exported.discard(name)

    def restore(self, variables: Mapping[str, list[str] | None]) -> None:
        for name, values in variables.items():
            if values is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = values

    def path(self, name: str) -> str:
        return joined(self.cwd, name)

    def write(self, name: str, text: str, append: bool = False) -> None:
        path = self.path(name)
        if append:
            text = self.files.get(path, unknown("text") if os.path.exists(path) else "") + text
        self.budget.spend(len(text) // 1000)
        self.files[path] = text

    def make_folder(self, name: str) -> None:
        path = self.path(name)
        self.budget.spend(path.count("/") * len(path) // 1000)
        while path not in self.folders:
            self.folders.add(path)
            path = os.path.dirname(path)

    def change_folder(self, name: str) -> bool | None:
        """Returns None if it cannot be determined whether the folder exists."""
        logical = os.path.normpath(os.path.join(self.cwd, name))  # `cd ..` goes back the way it came, if it can.
        for path in (logical, self.path(name)):
            if path in self.folders or os.path.isdir(path):
                self.variables["OLDPWD"], self.cwd = [self.cwd], path
                return True
        if self.surely_lacks(name) and not self.value("CDPATH"):
            self.note(NoteKind.FAILS, f"cd {name}")
            return False
        self.note(NoteKind.FOLDER, name)
        return None

    def environment(self) -> dict[str, str]:
        return {name: self.variables[name][0] for name in self.exported if len(self.variables.get(name, ())) == 1}
