"""A rich console that takes every string as plain text."""

import os
from typing import TextIO

from rich.console import Console

PIPE_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which means "blocked".


def make_console(stream: TextIO) -> Console:
    is_terminal = stream.isatty()
    return _Console(
        file=stream,
        markup=False,
        highlight=False,
        emoji=False,
        color_system="auto" if is_terminal and not os.environ.get("NO_COLOR") else None,
        width=None if is_terminal or "COLUMNS" in os.environ else PIPE_WIDTH,
    )
