"""What the usual small programs would do, where that follows from their arguments and input."""

from __future__ import annotations

import os
import re

from dsdoctor._util.unknowns import is_known, unknown, whole_number
from dsdoctor.job.shell.arithmetic import calculate
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams
from dsdoctor.job.shell.words import unescape

# These make none of the files that a job reads, and change nothing that it depends on.
HARMLESS = {
    ":", "awk", "basename", "bc", "cat", "chmod", "cut", "date", "df", "dirname", "dmesg", "ds_report", "du", "echo",
    "env", "expr", "false", "free", "getent", "grep", "head", "hash", "hostname", "id", "ifconfig", "ip", "kill",
    "lscpu", "ls", "mkdir", "nproc", "nvcc", "nvidia-smi", "pkill", "printenv", "printf", "ps", "pwd", "readlink",
    "realpath", "rm", "scontrol", "seq", "shopt", "shuf", "sinfo", "sleep", "sort", "squeue", "tail", "tee", "test",
    "tr", "trap", "true", "type", "ulimit", "umask", "uname", "uniq", "wait", "wandb", "wc", "which", "whoami",
}  # fmt: skip
STATUSES = {"true": True, ":": True, "false": False, "echo": True, "mkdir": True}
SILENT = ("true", ":", "false", "mkdir", "sleep")
LONGEST_SEQUENCE = 10_000
_CONVERSION = re.compile(r"%(-?\d{0,3}[sd]|.?)", re.S)


def run(words: list[str], state: State, streams: Streams) -> Truth:
    """The first word is the program's bare name."""
    name, operands = words[0], [word for word in words[1:] if not word.startswith("-")]
    if name == "mkdir":
        for folder in operands:
            state.make_folder(folder)
    if name == "tee":
        for file in operands:
            state.write(file, streams.peek() or unknown("text"), append="-a" in words)
    if streams.printed is not None and name not in SILENT:
        printed, given = _output(words, state), streams.peek()
        if printed is None and given is not None:
            printed = _filtered(words, given)
        streams.print(state.output_of(words, given) if printed is None else printed)
    return STATUSES.get(name)


def formatted(words: list[str]) -> str | None:
    """Returns the output of printf, if the format has one `%s` or `%d` for each value."""
    if not words or words[0].startswith("-") or not is_known(words[0]):
        return None
    form, *values = words
    pieces = _CONVERSION.split(unescape(form))
    if len(pieces) // 2 != len(values):
        return None
    for position, value in zip(range(1, len(pieces), 2), values, strict=True):
        conversion, number = f"%{pieces[position]}", whole_number(value)
        if conversion == "%s" or (conversion.endswith("s") and is_known(value)):
            pieces[position] = conversion % value
        elif conversion.endswith("d") and str(number) == value:
            pieces[position] = conversion % number
        else:
            return None
    return "".join(pieces)


def _output(words: list[str], state: State) -> str | None:
    match words:
        case ["echo", *rest]:
            flags = rest.pop(0) if rest and re.fullmatch("-[neE]+", rest[0]) else ""
            text = unescape(" ".join(rest)) if "e" in flags else " ".join(rest)
            return text if "n" in flags else text + "\n"
        case ["pwd", *_]:
            return state.cwd + "\n"
        case _ if not is_known(words):
            return None
        case ["dirname", path] | ["dirname", "--", path]:
            return (os.path.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")) + "\n"
        case ["basename", path, *suffix] if not path.startswith("-"):
            return os.path.basename(path.rstrip("/")).removesuffix("".join(suffix)) + "\n"
        case ["realpath", path] | ["readlink", "-f", path]:
            return os.path.realpath(os.path.join(state.cwd, path)) + "\n"
        case ["expr", *terms] if all(re.fullmatch(r"-?\d+|[-+*/%()]", term) for term in terms):
            result = calculate(" ".join(terms), state)
            return None if result is None else f"{result}\n"
        case ["seq", "-s", separator, *ends]:
            return _sequence(ends, separator)
        case ["seq", flag, *ends] if flag.startswith("-s"):
            return _sequence(ends, flag[2:])
        case ["seq", *ends]:
            return _sequence(ends, "\n")
    return None


def _sequence(ends: list[str], separator: str) -> str | None:
    if len(ends) not in (1, 2):
        return None
    first, last = [whole_number(end) for end in ("1", *ends)[-2:]]
    if first is None or last is None or last - first >= LONGEST_SEQUENCE:
        return None
    if first > last:
        return ""
    return separator.join(map(str, range(first, last + 1))) + "\n"


def _filtered(words: list[str], given: str) -> str | None:
    """Covers mainly the commands that scripts use to count the devices in CUDA_VISIBLE_DEVICES."""
    match words:
        case ["tr" | "wc" | "awk", *_] if not is_known([given, *words]):
            return None
        case ["cat"] | ["tee", *_]:
            return given
        case ["tr", old, new] if len(unescape(old)) == len(unescape(new)) == 1:
            return given.replace(unescape(old), unescape(new))
        case ["wc", "-l"]:
            return str(given.count("\n")) + "\n"
        case ["wc", "-w"]:
            return f"{len(given.split())}\n"
        case ["awk", *flags, program] if "".join(flags) == "-F," and program.replace(" ", "") == "{printNF}":
            return "".join(f"{line.count(',') + bool(line)}\n" for line in given.splitlines())
    return None
