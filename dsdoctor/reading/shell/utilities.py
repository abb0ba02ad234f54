"""What the commands that only print would print, where that follows from their arguments."""

from __future__ import annotations

import os
import re

from dsdoctor.reading.shell.arithmetic import calculate
from dsdoctor.reading.shell.state import State
from dsdoctor.reading.shell.words import unescape
from dsdoctor.unknowns import is_known, whole_number

# These make none of the files that a job reads, and change nothing that it depends on.
HARMLESS = {
    ":", "awk", "basename", "bc", "cat", "chmod", "cut", "date", "df", "dirname", "dmesg", "ds_report", "du", "echo",
    "env", "expr", "false", "free", "getent", "grep", "head", "hash", "hostname", "id", "ifconfig", "ip", "kill",
    "lscpu", "ls", "mkdir", "nproc", "nvcc", "nvidia-smi", "pkill", "printenv", "printf", "ps", "pwd", "readlink",
    "realpath", "rm", "scontrol", "seq", "shopt", "shuf", "sinfo", "sleep", "sort", "squeue", "tail", "tee", "test",
    "tr", "trap", "true", "type", "ulimit", "umask", "uname", "uniq", "wait", "wandb", "wc", "which", "whoami",
}  # fmt: skip


def output(words: list[str], given: str | None, state: State) -> str | None:
    """`given` is its standard input."""
    match words:
        case ["echo", *rest]:
            flags = rest.pop(0) if rest and re.fullmatch("-[neE]+", rest[0]) else ""
            return (unescape if "e" in flags else str)(" ".join(rest)) + ("" if "n" in flags else "\n")
        case ["cat"] | ["tee", *_]:
            return given
        case ["pwd", *_]:
            return state.cwd
        case ["printf", "%s" | "%s\\n" as form, text]:
            return text + unescape(form[2:])
        case _ if not is_known(words):
            return None
        case ["dirname", path] | ["dirname", "--", path]:
            return os.path.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")
        case ["basename", path, *suffix] if not path.startswith("-"):
            return os.path.basename(path.rstrip("/")).removesuffix("".join(suffix))
        case ["realpath", path] | ["readlink", "-f", path]:
            return os.path.realpath(os.path.join(state.cwd, path))
        case ["expr", *terms] if all(re.fullmatch(r"-?\d+|[-+*/%()]", term) for term in terms):
            result = calculate(" ".join(terms), state)
            return None if result is None else str(result)
        case ["seq", *ends] if len(ends) in (1, 2):
            first, last = [whole_number(each) for each in ("1", *ends)[-2:]]
            if first is not None and last is not None and last - first < 10_000:
                return "\n".join(map(str, range(first, last + 1)))
    return None
