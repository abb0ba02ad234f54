"""The lines that a job prints as it trains. They are most of a log, and only show that it is running."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from dsdoctor.logs.excerpts import Excerpt

KEPT_STEPS = 12  # These stay at each end of a run, so that the lines around the run do not become neighbours.
_STEP = re.compile(r"(?i)loss['\"]?\s*[:= ]\s*['\"]?\d+\.\d|step=\d+, skipped|SamplesPerSec")


def is_step(text: str) -> bool:
    return bool(_STEP.search(text, 0, 500))


def wording(data: bytes) -> bytes:
    """What the repeats of a message have in common."""
    return data.translate(None, b"0123456789")


def without_runs_of_steps(parts: Iterable[Excerpt]) -> Iterator[Excerpt]:
    """A wording's first line always stays, as an error may be glued to it."""
    seen: dict[bytes, bool] = {}

    def is_repeated_step(line: bytes) -> bool:
        if (words := wording(line)) in seen:
            return seen[words]
        seen[words] = is_step(line.decode(errors="replace"))
        return False

    for part in parts:
        lines, start, end = part.data.split(b"\n"), 0, 0
        for are_steps, run in groupby(lines, is_repeated_step):
            first, end = end, end + len(list(run))
            if are_steps and end - first > 2 * KEPT_STEPS:
                yield Excerpt(part.first_line + start, b"\n".join(lines[start : first + KEPT_STEPS]) + b"\n")
                start = end - KEPT_STEPS
        yield Excerpt(part.first_line + start, b"\n".join(lines[start:]))
