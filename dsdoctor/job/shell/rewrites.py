"""Which of the job's settings files a command before the launch may write."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Launcher
from dsdoctor.job.files import FileKind, Files
from dsdoctor.job.launchers import parse_command

SETTINGS = re.compile(r"(?<![\w./-])[\w./-]{1,200}(?:\.json|\.ya?ml|hostfile)\b")
MOST_FILES = 100


def files_at_risk(words: list[str], files: Files) -> Iterator[str]:
    command, name = parse_command(words), os.path.basename(words[0])
    if name in ("cp", "mv", "ln", "rsync", "scp"):
        if os.path.isdir(files.path(words[-1])):
            yield from (os.path.join(words[-1], os.path.basename(source)) for source in words[1:-1])
        else:
            yield words[-1]
    elif name in ("sed", "perl", "jq", "yq"):
        edits_in_place = any(re.match(r"-[a-z]*i|--in-place", word) for word in words)
        yield from (word for word in words[1:] if edits_in_place and os.path.isfile(files.path(word)))
    elif command.launcher is Launcher.PYTHON and not any(word.startswith(("--deepspeed", "--ds_")) for word in words):
        try:
            writes, named = _writes_and_names(files.read(command.script, FileKind.PYTHON))
        except (OSError, UsageError):
            writes, named = _writes_and_names(" ".join(words))
        if writes:
            yield from [*SETTINGS.findall(" ".join(words)), *named][:MOST_FILES]


@functools.lru_cache(4)  # A loop runs the same program many times.
def _writes_and_names(source: str) -> tuple[bool, list[str]]:
    writes = "dump(" in source or ".write" in source
    return writes, SETTINGS.findall(source)[:MOST_FILES] if writes else []
