"""Follows functions, builtins and other scripts. A program is only reported, and never started."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, takewhile

from dsdoctor._util.unknowns import is_known, unknown
from dsdoctor.facts.job import Location, NoteKind
from dsdoctor.job.files import Files, why_unreadable
from dsdoctor.job.shell import effects, environments, lexer, rewrites, slurm, utilities, wrappers
from dsdoctor.job.shell.assignments import DECLARATIONS, Assignments
from dsdoctor.job.shell.builtins import BUILTINS, with_option
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.control import Action, Control, Jump
from dsdoctor.job.shell.flow import Flow
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams, separate
from dsdoctor.job.shell.syntax import Script
from dsdoctor.job.shell.words import Expander

SHELLS = ("bash", "sh", "zsh", "dash", "sbatch")
BY_ITS_FIRST_LINE = "#!"
SCRIPT_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm")
OTHER_BUILTINS = {
    ":", "alias", "bg", "bind", "builtin", "caller", "compgen", "complete", "dirs", "disown", "echo", "enable", "false",
    "fg", "hash", "help", "history", "jobs", "kill", "pwd", "shopt", "times", "trap", "true", "type", "ulimit", "umask",
    "unalias", "wait", "coproc", "select", *DECLARATIONS,
}  # fmt: skip


@dataclass(frozen=True)
class Invocation:
    """A command that the script would start."""

    words: list[str]
    state: State
    wrapping: wrappers.Wrapping
    written: str
    is_certain: bool = True  # False if the script may not reach the command.

    def kept(self) -> Invocation:
        """Returns a copy with its own state, because the shell continues to change the reported state."""
        state = self.state.copy()
        if not self.is_certain:
            state.note(NoteKind.BRANCH, "whether the script reaches this command")
        return replace(self, state=state)


def shell_named_in(script: str) -> str:
    first = script.partition("\n")[0]
    named = [os.path.basename(word) for word in first[2:].split()] if first.startswith("#!") else ["bash"]
    return next((name for name in named if name in SHELLS), "")


class Shell:
    def __init__(
        self,
        state: State,
        on_program: Callable[[Invocation], None] | None = None,
        stops_at_exit: bool = True,
        line_end: str = "\n",
    ) -> None:
        """`line_end` is what CR LF is read as."""
        self.state, self._on_program, self._stops_at_exit = state, on_program, stops_at_exit
        self._streams, self._line_end = Streams(state), line_end
        self._control = Control(state, self._streams)
        self._expand = Expander(state, self._output_of, partial(self._control.stop, NoteKind.UNSET))
        self.assignments = Assignments(state, self._expand)
        self._wrapping = wrappers.Wrapping(slurm.current_allocation(state))
        self._start, self._written = state.cwd, ""
        self._substitutions = 0  # The depth of `$(...)` around the current command.

    @property
    def _files(self) -> Files:
        return Files(self._start, self.state.cwd, self.state.files)

    def run_words(self, words: Sequence[str]) -> Truth:
        """Runs the words of a command line, which a shell has already expanded."""
        self._written = shlex.join(words)
        return self._run(["env", *words] if lexer.ASSIGNMENT.fullmatch(words[0]) else list(words))

    def run_text(self, text: str, file: str = "", shell: str = "") -> Truth:
        self.state.budget.spend(1 + len(text) // 100)
        if shell:
            self.state.budget.spend(100)  # The syntax check starts a process.
        flow = Flow(Script(text, file), self.state, self._streams, self._control, self._expand, self._simple_command)
        outer = self.state.location
        try:
            return flow.run(text, shell)
        finally:
            self.state.location = outer

    def run_script(self, name: str, text: str, submitted: dict[str, str] | None = None, shell: str = "") -> Truth:
        """`submitted` holds the options of sbatch, if sbatch gets the script. A sourced script has no `shell`."""
        file = self._files.location(name).file
        if "\r\n" in text:
            line = text.count("\n", 0, text.index("\r\n")) + 1
            is_refused = submitted is not None or (shell == BY_ITS_FIRST_LINE and line == 1 and text.startswith("#!"))
            self.state.note(NoteKind.FATAL_LINE_ENDS if is_refused else NoteKind.LINE_ENDS, file, Location(file, line))
            text = text.replace("\r\n", self._line_end)
        if shell == BY_ITS_FIRST_LINE:
            shell = shell_named_in(text)
        if submitted is not None:
            self._submit(text, submitted)
        outer = self.state.variables.get("BASH_SOURCE")
        self.state.variables["BASH_SOURCE"] = [name]
        try:
            return self._control.until(Jump.RETURN, lambda: self.run_text(text, file, shell))
        finally:
            self.state.restore({"BASH_SOURCE": outer})

    def _submit(self, text: str, options: dict[str, str]) -> None:
        self._wrapping = wrappers.Wrapping(slurm.allocate(slurm.directives(text) | options, self.state))
        self.state.is_elsewhere = True

    def _output_of(self, text: str) -> str:
        self._substitutions += 1
        try:
            with self._streams.captured() as printed:
                self._control.subshell(lambda: self.run_text(text))
        finally:
            self._substitutions -= 1
        return "".join(printed).replace("\0", "")

    def _simple_command(self, text: str) -> Truth:
        succeeded: Truth = True
        for is_line_end, words in groupby(lexer.split(text), lambda word: word == "\n"):
            if not is_line_end:
                succeeded = self._command(*separate(words, self._expand))
        return succeeded

    def _command(self, words: list[str], redirections: dict[str, str]) -> Truth:
        leading = list(takewhile(lexer.ASSIGNMENT.fullmatch, words))
        rest = words[len(leading) :]
        if rest and rest[0] in DECLARATIONS:
            self.assignments.declare(rest[0], rest[1:])
            return True
        fields = [field for word in rest for field in self._expand.fields(word)]
        with ExitStack() as stack:
            if not fields:
                for word in leading:
                    self.assignments.assign(word)
            elif leading:
                stack.enter_context(self.assignments.for_one_command(leading))
            if redirections:
                stack.enter_context(self._streams.redirected(redirections))
            self._written = " ".join(words)
            return self._run(fields) if fields else True

    def _run(self, words: list[str]) -> Truth:
        self.state.budget.spend(len(words) // 10)
        name = os.path.basename(words[0])
        if words[0] in self.state.functions:
            return self._function(words)
        if words[0] == "exit" and not (self._stops_at_exit or self._control.doubts or self._substitutions):
            self.state.note_command(NoteKind.EXIT, words)
            return True
        if words[0] in BUILTINS:
            return BUILTINS[words[0]](words, self.state, self._streams)
        if words[0] in ("source", "."):
            return self._source(words)
        if words[0] == "eval":
            return self._eval(words)
        if name in environments.CONDAS and words[1:2] == ["activate"]:
            return self._activate_conda(words, "")
        if environments.is_changed_by([name, *words[1:]]):
            self.state.note_command(NoteKind.ENVIRONMENT, words)
            return None
        if effects.note_installation([name, *words[1:]], self.state):
            return None
        if wrappers.is_wrapper(words):
            return self._in_a_child(lambda: self._wrapped(words))
        if name in SHELLS or self._is_shell_script(words[0]):
            with self._control.tested(False):
                return self._in_a_child(lambda: self._new_shell(name, words))
        is_missing = "e" in self.state.options and self._is_missing(words[0])
        if name not in utilities.HARMLESS:
            self._program(words)
        if is_missing and name not in wrappers.STARTERS:  # A launcher has a check of its own.
            self._control.fail(f"`{words[0]}` is not on PATH")
        effects.note_cleanup([name, *words[1:]], self.state)
        return utilities.run([name, *words[1:]], self.state, self._streams)

    def _is_missing(self, program: str) -> bool:
        state, folders = self.state, self.state.value("PATH")
        if program in OTHER_BUILTINS or f"BASH_FUNC_{program}%%" in state.variables or not is_known([program, folders]):
            return False
        may_appear = state.is_elsewhere or state.may_have_other_files or state.has_installed
        if "/" in program:
            return not may_appear and state.surely_lacks(program)
        folders = ":".join(map(state.path, folders.split(":")))
        return not may_appear and "PATH" in state.variables and not shutil.which(program, os.F_OK, folders)

    def _program(self, words: list[str]) -> None:
        if self._on_program:
            self._on_program(Invocation(words, self.state, self._wrapping, self._written, not self._control.doubts))
        only_prints = self._substitutions and not any(word.endswith(".py") for word in words[1:3])
        if not only_prints and effects.may_make_files(words):
            self.state.note(NoteKind.FILES, os.path.basename(words[0]))
        for name in rewrites.files_at_risk(words, self._files):
            self.state.write(name, unknown("text"))

    def _function(self, words: list[str]) -> Truth:
        outer, self.state.arguments = self.state.arguments, [self.state.arguments[0], *words[1:]]
        try:
            with self.assignments.in_a_function():
                return self._control.until(Jump.RETURN, self.state.functions[words[0]])
        finally:
            self.state.arguments = outer

    def _in_a_child(self, action: Action) -> Truth:
        outer = self._wrapping
        try:
            return self._control.subshell(action)
        finally:
            self._wrapping = outer

    def _wrapped(self, words: list[str]) -> Truth:
        inner = wrappers.unwrap(words, self._wrapping, self.state)
        if inner is None or not inner.words:
            self._streams.print(self.state.output_of(words))
            return None
        self._wrapping = inner.wrapping
        self.state.is_elsewhere |= bool(inner.wrapping.allocation and not inner.wrapping.allocation.is_here)
        if inner.hides_environment:
            self.state.note(NoteKind.ENVIRONMENT, inner.hides_environment)
        return self._run(inner.words)

    def _is_shell_script(self, name: str) -> bool:
        return "/" in name and name.endswith(SCRIPT_ENDINGS) and self._files.exists(name)

    def _new_shell(self, shell: str, words: list[str]) -> Truth:
        """Follows a child shell that reads a file, the text after -c, or its standard input."""
        submitted, rest = None, words if self._is_shell_script(words[0]) else words[1:]
        if shell == "sbatch":
            submitted, rest = slurm.split_options(rest)
        flags, self.state.options = "", frozenset()
        while rest and rest[0].startswith(("-", "+")):
            flag = rest.pop(0)
            option_name = rest.pop(0) if flag.endswith("o") and rest else ""
            if not flag.startswith("--"):
                flags += flag
                self.state.options = with_option(self.state.options, flag, option_name)
        self.state.variables = {name: [value] for name, value in self.state.environment().items()}
        self.state.functions = {}
        if not rest:
            text = (submitted or {}).get("wrap") or self._streams.read() or ""
            if submitted is not None:
                self._submit(text, submitted)
            return self.run_text(text)
        if "c" in flags:
            self.state.arguments = rest[1:] or [shell]
            return self.run_text(rest[0])
        self.state.arguments = rest
        return self._run_file(
            rest[0], NoteKind.FILES, submitted, shell if shell in SHELLS and submitted is None else BY_ITS_FIRST_LINE
        )

    def _run_file(self, name: str, note: NoteKind, submitted: dict[str, str] | None = None, shell: str = "") -> Truth:
        try:
            text = self._files.script(name)
        except OSError as error:
            self.state.note(note, f"{name} ({why_unreadable(error)})")
            return None
        return self.run_script(name, text, submitted, shell)

    def _source(self, words: list[str]) -> Truth:
        name = "".join(words[1:2])
        path = self._files.path(name)
        if environments.only_defines_functions(name) or environments.activate_venv(path, self.state):
            return True
        on_path = [] if "/" in name else [f"{folder}/{name}" for folder in self.state.value("PATH").split(":")]
        if all(map(self.state.surely_lacks, [name, *on_path])) and name != "activate":
            self.state.note_command(NoteKind.FAILS, words)
            return False
        if os.path.basename(name) == "activate":
            return self._activate_conda(words, os.path.dirname(os.path.dirname(path)) if "/" in name else "")
        if not is_known(name) or not self._files.exists(name) or path.startswith("/etc/"):
            self.state.note_command(NoteKind.ENVIRONMENT, words)
            return None
        if not words[2:]:
            return self._run_file(name, NoteKind.ENVIRONMENT)
        outer, self.state.arguments = self.state.arguments, [self.state.arguments[0], *words[2:]]
        try:
            return self._run_file(name, NoteKind.ENVIRONMENT)
        finally:
            self.state.arguments = outer

    def _activate_conda(self, words: list[str], root: str) -> Truth:
        # The name follows `conda activate` and `source activate` alike.
        name = next((word for word in words[2:] if not word.startswith("-")), "base")
        if not environments.activate_conda(name, root, self.state):
            self.state.note_command(NoteKind.ENVIRONMENT, words)
        return True

    def _eval(self, words: list[str]) -> Truth:
        text = " ".join(words[1:])
        if environments.is_shell_hook(text):
            return True
        if not is_known(text.split()[:1]):
            self.state.note_command(NoteKind.ENVIRONMENT, words)
            return None
        return self.run_text(text)
