"""Reads a shell file that only sets variables."""

import os
from collections.abc import Mapping

from dsdoctor._util.unknowns import is_known
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import NoteKind
from dsdoctor.job.files import Files, why_unreadable
from dsdoctor.job.shell.control import Leave
from dsdoctor.job.shell.interpreter import Shell
from dsdoctor.job.shell.state import State


def after_sourcing(path: str, env: Mapping[str, str]) -> dict[str, str]:
    folder = os.path.dirname(path)
    shell = Shell(State.of(folder, env))
    try:
        text = Files(folder, folder).script(path)
        if "\0" in text:
            raise UsageError(f"cannot read {path}: it is not UTF-8 text")
        shell.run_script(path, text)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {why_unreadable(error)}") from None
    except (Leave, RecursionError):
        raise UsageError(f"{path} may only set and unset variables") from None
    unexpected = [note for note in shell.state.script_notes if note.kind not in (NoteKind.LINE_ENDS, NoteKind.LIMITS)]
    if unexpected:
        note = unexpected[0]
        raise UsageError(f"{note.location or path} may only set and unset variables, but has `{note.text}`")
    after = shell.state.environment()
    computed = [name for name, value in after.items() if value != env.get(name) and not is_known(value)]
    if computed:
        raise UsageError(f"{path} sets {computed[0]} from a command's output, but dsdoctor never runs that file")
    return after
