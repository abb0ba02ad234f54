"""Standard input and output, and the files that redirections write."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from dsdoctor.job.shell import lexer
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.words import Expander

TO_A_FILE = (">", ">>", "&>", "&>>", ">|")


def separate(written: Iterable[str], expand: Expander) -> tuple[list[str], dict[str, str]]:
    """A command's words, and the target of each of its redirections by operator."""
    words, targets, remaining = [], {}, iter(written)
    for word in remaining:
        if lexer.REDIRECTION.fullmatch(word):
            with expand.lenient():
                targets[word.removeprefix("1")] = expand.text(next(remaining, ""))
        else:
            words.append(word)
    return words, targets


class Streams:
    def __init__(self, state: State) -> None:
        self._state = state
        self.printed: list[str] | None = None  # None if nothing reads the output.
        self.input: io.StringIO | None = None  # None if the input is unknown.

    def print(self, text: str) -> None:
        if self.printed is not None:
            self.printed.append(text)

    def read(self) -> str | None:
        return self.input.read() if self.input else None

    def peek(self) -> str | None:
        """Returns the input without consuming it, for a program that may or may not read it."""
        return self.input.getvalue()[self.input.tell() :] if self.input else None

    @contextmanager
    def captured(self) -> Iterator[list[str]]:
        outer, self.printed = self.printed, []
        try:
            yield self.printed
        finally:
            self.printed = outer

    @contextmanager
    def fed(self, text: str | None) -> Iterator[None]:
        outer, self.input = self.input, None if text is None else io.StringIO(text)
        try:
            yield
        finally:
            self.input = outer

    @contextmanager
    def redirected(self, targets: Mapping[str, str]) -> Iterator[None]:
        with ExitStack() as stack:
            if "<<<" in targets:
                stack.enter_context(self.fed(targets["<<<"] + "\n"))
            elif "<" in targets:
                stack.enter_context(self.fed(None))
            if sign := next((operator for operator in TO_A_FILE if operator in targets), None):
                printed = stack.enter_context(self.captured())
                stack.callback(lambda: self._state.write(targets[sign], "".join(printed), sign.endswith(">>")))
            yield
