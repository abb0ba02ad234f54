"""Simple commands: assignments and builtins take effect, and every other command is noted, never started."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby

from dsdoctor.job import Location, Remark
from dsdoctor.reading import rewrites, slurm, wrappers
from dsdoctor.reading.files import Files, why_unreadable
from dsdoctor.reading.shell import conditions, environments, lexer, utilities
from dsdoctor.reading.shell.flow import Flow, Leave, Truth
from dsdoctor.reading.shell.state import State
from dsdoctor.unknowns import is_known, unknown, whole_number

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
CHANGES_ENVIRONMENT = re.compile(
    r"(module|ml|spack|deactivate|pyenv|workon|scl)\b(?! (list|avail|spider)\b)"
    r"|((python\S* -m |uv )?pip\S*|conda|mamba|micromamba|apt\S*|uv) (-\S+ )*(install|uninstall|sync|deactivate)"
)
ONLY_DEFINES_FUNCTIONS = re.compile(r"/(conda|mamba|micromamba|modules|lmod)\.sh$|/init/(ba)?sh$")


@dataclass(frozen=True)
class Invocation:
    """A command that the script would start."""

    words: list[str]
    state: State
    wrapping: wrappers.Wrapping
    written: str
    location: Location | None


class Shell(Flow):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.invocations: list[Invocation] = []
        self.assigned: list[tuple[str, str]] = []  # For redaction to choose from.
        self.wrapping = wrappers.Wrapping(slurm.current_allocation(state))
        self.stops_at_exit = True
        self._start, self.written = state.cwd, ""
        self._locals: list[dict[str, list[str] | None]] = []

    @property
    def files(self) -> Files:
        return Files(self._start, self.state.cwd, self.state.files)

    def note(self, kind: str, text: str) -> None:
        self.state.note(Remark(kind, text, self.location))

    def simple_command(self, text: str) -> Truth:
        succeeded: Truth = True
        for is_line_end, words in groupby(lexer.split(text), lambda word: word == "\n"):
            if not is_line_end:
                succeeded = self._command(list(words))
        return succeeded

    def _separate(self, written: Iterable[str]) -> tuple[list[str], dict[str, str]]:
        words, redirections, remaining = [], {}, iter(written)
        for word in remaining:
            if lexer.REDIRECTION.fullmatch(word):
                redirections[word.removeprefix("1")] = self.expand.text(next(remaining, ""))
            else:
                words.append(word)
        return words, redirections

    def redirected(self, redirections: str, action: Callable[[], Truth]) -> Truth:
        return self._redirected(self._separate(lexer.split(redirections))[1], action) if redirections else action()

    def _command(self, written: list[str]) -> Truth:
        words, redirections = self._separate(written)
        count = next((number for number, word in enumerate(words) if not lexer.ASSIGNMENT.fullmatch(word)), len(words))
        if count < len(words) and words[count] in DECLARATIONS:
            return self._declare(words[count], words[count + 1 :])
        fields = [field for word in words[count:] for field in self.expand.fields(word)]
        names = [lexer.ASSIGNMENT.findall(word)[0][0] for word in words[:count]] if fields else []
        before = {name: self.state.variables.get(name) for name in names}, self.state.exported.intersection(names)
        for word in words[:count]:
            self._assign(word, export=bool(fields))
        self.written = " ".join(words)
        try:
            return self._redirected(redirections, lambda: self.run_command(fields) if fields else True)
        finally:
            self._restore(before[0])
            self.state.exported -= set(names) - before[1]

    def _redirected(self, redirections: dict[str, str], action: Callable[[], Truth]) -> Truth:
        sign = next((each for each in (">", ">>", "&>", ">|") if each in redirections), None)
        outer = self.printed, self.given
        if "<<<" in redirections:
            self.given = redirections["<<<"] + "\n"
        if sign:
            self.printed = []
        try:
            return action()
        finally:
            if sign:
                self._write(redirections[sign], "".join(self.printed or ()), append=sign == ">>")
            self.printed, self.given = outer

    def _write(self, name: str, text: str, append: bool) -> None:
        path = self.files.path(name)
        if append:
            text = self.state.files.get(path, unknown("text") if os.path.exists(path) else "") + text
        self.state.budget.spend(len(text) // 1000)
        self.state.files[path] = text

    def _assign(self, word: str, export: bool = False) -> None:
        name, index, adds, written = lexer.ASSIGNMENT.findall(word)[0]
        old = self.state.variables.get(name, [])
        if written.startswith("("):
            items = [item for item in lexer.split(written[1:-1], redirections=False) if item != "\n"]
            new = [field for item in items for field in self.expand.fields(item)]
            values = [unknown(name)] if any(item.startswith("[") for item in items) else old * bool(adds) + new
        else:
            position = whole_number(self.expand.text(index)) if index else 0
            value = self.expand.text(written if index else re.sub(r":~(?=/)", ':"$HOME"', written))
            if name in self.state.integers:
                number = self.expand.number(f"{name}+({value})" if adds else value)
                values = [unknown(name) if number is None else str(number)]
            elif position is None or not 0 <= position <= len(old):
                values = [unknown(name)]
            else:
                values = [*old[:position], "".join(old[position:][:1] * bool(adds)) + value, *old[position + 1 :]]
            self.assigned.append((name, value))
        self.state.assign(name, *values, export=export)

    def _declare(self, builtin: str, words: list[str]) -> Truth:
        flags = "".join(word for word in words if word.startswith("-"))
        export = (builtin == "export" and "n" not in flags) or "x" in flags
        for word in (word for word in words if not word.startswith("-")):
            for each in [word] if lexer.ASSIGNMENT.fullmatch(word) else map(_quote_value, self.expand.fields(word)):
                name = re.split(r"[=+[]", each)[0]
                if builtin != "export" and self._locals and "g" not in flags and name not in self._locals[-1]:
                    self._locals[-1][name] = self.state.variables.get(name)
                    self._restore({} if "=" in each else {name: None})
                self.state.integers |= {name} if "i" in flags else set()
                if not is_known(name):
                    self.note("environment", self._brief([builtin, word]))
                elif lexer.ASSIGNMENT.fullmatch(each):
                    self._assign(each, export)
                elif export:
                    self.state.exported.add(name)
        return True

    def _restore(self, variables: dict[str, list[str] | None]) -> None:
        for name, values in variables.items():
            if values is None:
                self.state.variables.pop(name, None)
            else:
                self.state.variables[name] = values

    def run_command(self, words: list[str]) -> Truth:
        self.state.budget.spend(len(words) // 10)
        if words[0] in self.state.functions:
            return self._function(words)
        if builtin := _BUILTINS.get(words[0]):
            return builtin(self, words)
        name = os.path.basename(words[0])
        if name in environments.CONDAS and words[1:2] == ["activate"]:
            return self._activate_conda(words, "")
        if CHANGES_ENVIRONMENT.match(" ".join([name, *words[1:6]])):
            self.note("environment", self._brief(words))
            return None
        if wrappers.is_wrapper(name):
            return self._child(lambda: self._wrapped(words))
        if name in ("bash", "sh", "zsh", "dash", "sbatch") or self._is_shell_script(words[0]):
            return self._child(lambda: self._script(name, words))
        if self.printed is not None:
            printed = utilities.output([name, *words[1:]], self.given, self.state)
            self.printed.append(unknown(f"output-of-{name}") if printed is None else printed)
        if name == "mkdir":
            self.state.folders |= {self.files.path(word) for word in words[1:]}
        if name == "tee":
            for file in (word for word in words[1:] if not word.startswith("-")):
                self._write(file, self.given or unknown("text"), append="-a" in words)
        if name not in utilities.HARMLESS:
            self._start_program(words)
        return {"true": True, ":": True, "false": False, "echo": True, "mkdir": True}.get(name)

    def _start_program(self, words: list[str]) -> None:
        state = self.state.copy()
        if self.doubts:
            state.note(Remark("branch", "whether the script reaches this command", self.location))
        self.invocations.append(Invocation(words, state, self.wrapping, self.written, self.location))
        if not self.substitutions or any(word.endswith(".py") for word in words[1:3]):
            self.note("files", os.path.basename(words[0]))
        for name in rewrites.files_at_risk(words, self.files):
            self._write(name, unknown("text"), append=False)

    @staticmethod
    def _brief(words: list[str]) -> str:
        return " ".join(words[:4]) + " ..." * (len(words) > 4)

    def _child(self, action: Callable[[], Truth]) -> Truth:
        outer = self.wrapping
        try:
            return self.subshell(action)
        finally:
            self.wrapping = outer

    def _wrapped(self, words: list[str]) -> Truth:
        inner = wrappers.unwrap(words, self.wrapping, self.state)
        if inner is None or not inner.words:
            if self.printed is not None:
                self.printed.append(unknown(f"output-of-{os.path.basename(words[0])}"))
            return None
        self.wrapping = inner.wrapping
        if inner.hides_environment:
            self.note("environment", inner.hides_environment)
        return self.run_command(inner.words)

    def _is_shell_script(self, name: str) -> bool:
        return "/" in name and name.endswith((".sh", ".bash", ".sbatch", ".slurm")) and self.files.exists(name)

    def _script(self, shell: str, words: list[str]) -> Truth:
        """A new shell, for a file or for the text after -c."""
        if shell == "sbatch":
            options, rest = slurm.split_options(words[1:])
        else:
            options, rest = {}, words[not self._is_shell_script(words[0]) :]
        flags = ""
        while rest and rest[0].startswith(("-", "+")):
            flag = rest.pop(0)
            flags += flag * (not flag.startswith("--"))
            rest = rest[flag.endswith("o") :]
        self.state.variables = {name: [value] for name, value in self.state.environment().items()}
        self.state.functions = {}
        if not rest:
            if shell == "sbatch":
                text = options.get("wrap") or self.given or ""
                self.wrapping = wrappers.Wrapping(slurm.allocate(slurm.directives(text) | options, self.state))
            return self.run_text(options.get("wrap") or self.given or "")
        if "c" in flags:
            self.state.arguments = rest[1:] or [shell]
            return self.run_text(rest[0])
        self.state.arguments = rest
        return self._run_file(rest[0], "files", options if shell == "sbatch" else None)

    def _run_file(self, name: str, gap: str, submitted: dict[str, str] | None = None) -> Truth:
        try:
            text = self.files.read(name, "script").removeprefix("\ufeff")
        except OSError as error:
            self.note(gap, f"{name} ({why_unreadable(error)})")
            return None
        return self.run_script(name, text, submitted)

    def run_script(self, name: str, text: str, submitted: dict[str, str] | None = None) -> Truth:
        """`submitted` has sbatch's own options, if the script is given to sbatch."""
        file = self.files.location(name).file
        if "\r\n" in text:
            self.state.note(Remark("line-ends", file, Location(file, text.count("\n", 0, text.index("\r\n")) + 1)))
            text = text.replace("\r\n", "\n")
        if submitted is not None:
            self.wrapping = wrappers.Wrapping(slurm.allocate(slurm.directives(text) | submitted, self.state))
        outer = self.state.variables.get("BASH_SOURCE")
        self.state.variables["BASH_SOURCE"] = [name]
        try:
            return self.until("return", lambda: self.run_text(text, file))
        finally:
            self._restore({"BASH_SOURCE": outer})

    def _function(self, words: list[str]) -> Truth:
        outer, self.state.arguments = self.state.arguments, [self.state.arguments[0], *words[1:]]
        self._locals.append({})
        try:
            return self.until("return", lambda: self.call(words[0]))
        finally:
            self.state.arguments = outer
            self._restore(self._locals.pop())

    def _source(self, words: list[str]) -> Truth:
        name = "".join(words[1:2])
        path = self.files.path(name)
        if ONLY_DEFINES_FUNCTIONS.search(name) or environments.activate_venv(path, self.state):
            return True
        if os.path.basename(name) == "activate":
            return self._activate_conda(words, os.path.dirname(os.path.dirname(path)) if "/" in name else "")
        if not is_known(name) or not self.files.exists(name) or path.startswith("/etc/"):
            self.note("environment", self._brief(words))
            return None
        outer = self.state.arguments
        self.state.arguments = [outer[0], *words[2:]] if words[2:] else outer
        try:
            return self._run_file(name, "environment")
        finally:
            self.state.arguments = outer if words[2:] else self.state.arguments

    def _activate_conda(self, words: list[str], root: str) -> Truth:
        name = next((word for word in words[2:] if not word.startswith("-")), "base")
        if not environments.activate_conda(name, root, self.state):
            self.note("environment", self._brief(words))
        return True

    def _eval(self, words: list[str]) -> Truth:
        text = " ".join(words[1:])
        if text in (unknown(f"output-of-{name}") for name in environments.CONDAS):  # Its shell hook.
            return True
        if not is_known("".join(text.split()[:1])):
            self.note("environment", self._brief(words))
            return None
        return self.run_text(text)

    def _cd(self, words: list[str]) -> Truth:
        name = next((word for word in words[1:] if word not in ("--", "-P", "-L")), self.state.value("HOME"))
        stack = self.state.variables.get("DIRSTACK", [])
        if words[0] == "popd":
            name, self.state.variables["DIRSTACK"] = "".join(stack[-1:]), stack[:-1]
        elif words[0] == "pushd":
            self.state.variables["DIRSTACK"] = [*stack, self.state.cwd]
        return self.state.change_folder(self.state.value("OLDPWD") if name == "-" else name, self.location) or None

    def _set(self, words: list[str]) -> Truth:
        remaining = words[1:]
        while remaining and remaining[0].startswith(("-", "+")) and remaining[0] != "--":
            flag = remaining.pop(0)
            option = remaining.pop(0) if flag.endswith("o") and remaining else ""
            if "a" in flag or option == "allexport":
                self.state.exports_all = flag[0] == "-"
        if remaining:
            self.state.arguments = [self.state.arguments[0], *remaining[remaining[0] == "--" :]]
        return True

    def _shift(self, words: list[str]) -> Truth:
        count, (name, *arguments) = whole_number("".join(words[1:]) or 1), self.state.arguments
        if count is None or count > len(arguments):
            return None if count is None else False
        self.state.arguments = [name, *arguments[count:]]
        return True

    def _unset(self, words: list[str]) -> Truth:
        for name, bracket, _ in (word.partition("[") for word in words[1:]):
            self.state.assign(name, unknown(name)) if bracket else self.state.unset(name)
        return True

    def _read(self, words: list[str]) -> Truth:
        if words[0] == "getopts" and not self.state.arguments[1:]:
            return False
        for name in [*(word for word in words[1:] if word.isidentifier()), "OPTARG", "OPTIND"]:
            self.state.assign(name, unknown(name))
        return None

    def _test(self, words: list[str]) -> Truth:
        return conditions.holds(words[1:-1] if words[0] == "[" else words[1:], self.state)

    def _let(self, words: list[str]) -> Truth:
        results = [self.expand.number(word) for word in words[1:]]
        return None if not results or results[-1] is None else results[-1] != 0

    def _leave(self, words: list[str]) -> Truth:
        succeeded = whole_number(words[1]) == 0 if words[1:] and is_known(words[1]) else self.state.succeeded
        if words[0] == "exit" and not (self.stops_at_exit or self.doubts or self.substitutions):
            self.note("exit", self._brief(words))
            return True
        raise Leave(words[0], succeeded)


def _quote_value(field: str) -> str:
    name, equals, value = field.partition("=")
    return name + equals + ("'" + value.replace("'", "'\\''") + "'" if equals else "")


_BUILTINS: dict[str, Callable[[Shell, list[str]], Truth]] = {
    name: builtin
    for names, builtin in {
        "source .": Shell._source,
        "eval": Shell._eval,
        "cd pushd popd": Shell._cd,
        "set": Shell._set,
        "shift": Shell._shift,
        "unset": Shell._unset,
        "read readarray mapfile getopts": Shell._read,
        "test [": Shell._test,
        "let": Shell._let,
        "exit return break continue": Shell._leave,
    }.items()
    for name in names.split()
}
