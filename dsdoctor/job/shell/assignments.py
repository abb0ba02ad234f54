"""Assignments and declarations, and how long each lasts."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dsdoctor._util.redact import is_secret_name
from dsdoctor._util.unknowns import is_known, unknown, whole_number
from dsdoctor.facts.job import NoteKind
from dsdoctor.job.shell import lexer
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.words import Expander

DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")


class Assignments:
    def __init__(self, state: State, expand: Expander) -> None:
        self._state, self._expand = state, expand
        self.latest: dict[str, str] = {}  # The last value of each variable, on any path through the script.
        self.secrets: set[tuple[str, str]] = set()  # It includes secrets that were overwritten.
        self._locals: list[dict[str, list[str] | None]] = []  # The hidden values, for each active function.

    def assign(self, word: str, export: bool = False) -> None:
        name, index, adds, written = lexer.ASSIGNMENT.findall(word)[0]
        if written.startswith("("):
            values = self._array(name, written[1:-1], bool(adds))
        else:
            value = self._expand.text(written if index else re.sub(r":~(?=/)", ':"$HOME"', written))
            values = self._with_item(name, index, value, bool(adds))
            self.latest[name] = value
            if is_secret_name(name):
                self.secrets.add((name, value))
        self._state.assign(name, *values, export=export)

    def _array(self, name: str, written: str, adds: bool) -> list[str]:
        items = [item for item in lexer.split(written, redirections=False) if item != "\n"]
        new = [field for item in items for field in self._expand.fields(item)]
        if any(item.startswith("[") for item in items):
            return [unknown(name)]
        return self._state.variables.get(name, []) + new if adds else new

    def _with_item(self, name: str, index: str, value: str, adds: bool) -> list[str]:
        if name in self._state.integers:
            number = self._expand.number(f"{name}+({value})" if adds else value)
            return [unknown(name) if number is None else str(number)]
        old, position = self._state.variables.get(name, []), whole_number(self._expand.text(index)) if index else 0
        if position is None or not 0 <= position <= len(old):
            return [unknown(name)]
        start = old[position] if adds and position < len(old) else ""
        return [*old[:position], start + value, *old[position + 1 :]]

    def declare(self, builtin: str, words: Sequence[str]) -> None:
        flags = "".join(word for word in words if word.startswith("-"))
        for word in words:
            if word.startswith("-"):
                continue
            operands = [word] if lexer.ASSIGNMENT.fullmatch(word) else map(_quote_value, self._expand.fields(word))
            for operand in operands:
                name = re.split(r"[=+[]", operand)[0]
                if is_known(name):
                    self._declare_one(builtin, flags, name, operand)
                else:
                    self._state.note(NoteKind.ENVIRONMENT, f"{builtin} {word}")

    def _declare_one(self, builtin: str, flags: str, name: str, word: str) -> None:
        state, export = self._state, (builtin == "export" and "n" not in flags) or "x" in flags
        if builtin != "export" and self._locals and "g" not in flags and name not in self._locals[-1]:
            self._locals[-1][name] = state.variables.get(name)
            if word == name:
                state.restore({name: None})
        if "i" in flags:
            state.integers |= {name}
        if lexer.ASSIGNMENT.fullmatch(word):
            self.assign(word, export)
        elif export:
            state.exported.add(name)
        if builtin == "export" and not export:
            state.exported.discard(name)

    @contextmanager
    def for_one_command(self, words: Sequence[str]) -> Iterator[None]:
        names = {lexer.ASSIGNMENT.findall(word)[0][0] for word in words}
        before, unexported = {name: self._state.variables.get(name) for name in names}, names - self._state.exported
        for word in words:
            self.assign(word, export=True)
        try:
            yield
        finally:
            self._state.restore(before)
            self._state.exported -= unexported

    @contextmanager
    def in_a_function(self) -> Iterator[None]:
        self._locals.append({})
        try:
            yield
        finally:
            self._state.restore(self._locals.pop())


def _quote_value(field: str) -> str:
    name, equals, value = field.partition("=")
    return f"{name}={shlex.quote(value)}" if equals else name
