"""Decides whether CR LF line ends break a script, by comparing what was meant with what bash reads."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from dsdoctor.facts.job import NoteKind
from dsdoctor.job.shell.interpreter import Invocation

CR = "\u240d"  # A stand-in: tree-sitter reads a real CR as a space, but bash reads it as a letter.
KEPT = CR + "\n"


def judge(meant: Sequence[Invocation], real: Sequence[Invocation]) -> None:
    for number, launch in enumerate(meant):
        if number >= len(real) or _is_broken(launch, real[number]):
            script_notes = launch.state.script_notes
            launch.state.script_notes = tuple(
                replace(note, kind=NoteKind.FATAL_LINE_ENDS) if note.kind is NoteKind.LINE_ENDS else note
                for note in script_notes
            )


def _is_broken(meant: Invocation, real: Invocation) -> bool:
    """A CR after a number or a new name is harmless. It breaks a program, a flag or the name of an input file."""
    stops = [sum(note.kind is NoteKind.STOPS for note in invocation.state.script_notes) for invocation in (meant, real)]
    if len(meant.words) != len(real.words) or stops[1] > stops[0] or meant.words[0] != real.words[0]:
        return True
    return any(
        (word.startswith("--") and "=" not in word) or os.path.isfile(meant.state.path(word.rpartition("=")[2]))
        for word, as_read in zip(meant.words, real.words, strict=True)
        if CR in as_read
        or (meant.state.cwd != real.state.cwd and not os.path.exists(real.state.path(word)) and word[:1] != "-")
    )
