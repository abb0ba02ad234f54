"""Pointing at the user's files."""

import json
import os
from typing import Any

from dsdoctor._util.phrases import shortened
from dsdoctor.facts import Job
from dsdoctor.facts.job import Elsewhere, Location, NoteKind


def with_location(location: Location | None, sentence: str) -> str:
    if location:
        return f"{location}: {sentence}"
    first, _, rest = sentence.partition(" ")
    return f"{first.capitalize()} {rest}" if first in ("the", "a", "no", "it", "its", "this", "there") else sentence


def as_written(value: Any) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), 80)


def absence_is_final(job: Job, path: str) -> bool:
    """A file that is not here now will not be there for the job either."""
    on_another_machine = (job.is_static or job.elsewhere) and os.path.isabs(path)
    return not (
        on_another_machine
        or job.has_note(NoteKind.FILES, NoteKind.FOLDER)
        or job.elsewhere is Elsewhere.CONTAINER_OR_HOST
    )
