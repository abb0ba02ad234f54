"""Reads the examples in tests/data/symptoms, whose README describes the format."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

FOLDER = Path(__file__).parents[1] / "data/symptoms"
SITE = "/env/lib/python3.11/site-packages"
CACHE = "/home/ada/.cache/torch_extensions/py311_cu124"
HEADING = re.compile(r"## (?P<id>\S+)(?: \((?P<step>.+)\))?")
FRAME = re.compile(r"@ (?P<path>\S+) in (?P<function>\S+): (?P<source>.*)")
# What ninja prints before the output of a tool that failed.
BUILD_COMMANDS = {
    "compile": ["FAILED: op.o", "c++ -c op.cpp -o op.o"],
    "link": ["FAILED: op.so", "c++ op.o -shared -o op.so"],
}


class Example(NamedTuple):
    place: str  # The file and line.
    id: str
    step: str  # Where `check` can meet this text. Empty if only a job prints it.
    text: str


def expanded(lines, step):
    """The text as a program prints it, with whole paths and tracebacks."""
    printed, in_traceback = [], False
    if step in BUILD_COMMANDS and not lines[0].startswith("FAILED: "):
        printed += BUILD_COMMANDS[step]
    for line in lines:
        frame = FRAME.fullmatch(line)
        if frame and not in_traceback:
            printed.append("Traceback (most recent call last):")
        if frame:
            path = frame["path"] if re.match(r"/|C:", frame["path"]) else f"{SITE}/{frame['path']}"
            printed += [f'  File "{path}", line 42, in {frame["function"]}', f"    {frame['source']}"]
        else:
            printed.append(line)
        in_traceback = bool(frame)
    return "\n".join(printed).replace("$SITE", SITE).replace("$CACHE", CACHE) + "\n"


def examples_in(file):
    lines = []
    for number, line in enumerate([*file.read_text().splitlines(), ""], 1):
        if line.startswith("## "):
            heading = HEADING.fullmatch(line)
        elif line.startswith("# "):
            continue
        elif line:
            lines.append(line)
        elif lines:
            step = heading["step"] or ""
            yield Example(f"{file.name}:{number - len(lines)}", heading["id"], step, expanded(lines, step))
            lines = []


@pytest.fixture(scope="session")
def examples():
    """By the name of their module in recipes/symptoms."""
    return {file.stem: list(examples_in(file)) for file in sorted(FOLDER.glob("*.txt"))}
