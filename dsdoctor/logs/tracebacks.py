"""The exceptions in a log, from Python's tracebacks and rich's boxed ones, with the ranks' lines interleaved."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dsdoctor.logs.lines import Line, Stream

PLAIN_BUGS = (
    "KeyError", "IndexError", "NameError", "TypeError", "AttributeError", "ZeroDivisionError", "UnboundLocalError",
)  # fmt: skip
# The usual classes are named, so that one rank's bug is still found after a flood of other errors.
ANCHORS = ("Traceback", "Error", "Exception", "ValueError", "AssertionError", "FileNotFoundError", *PLAIN_BUGS)
MOST_FRAMES = 200
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+),?(?: in (?P<function>[\w<>]+))?')
_NOTEBOOK_FRAME = re.compile(r"\s*File (?P<path>\S+\.py):(?P<line>\d+), in (?P<function>[\w.<>]+)")
_BOXED_FRAME = re.compile(r"(?P<path>.+?):(?P<line>\d+) ?in ?(?P<function>[\w<>]+)$")
_SOURCE_IN_A_BOX = re.compile(r"\s*│\s*(❱)?\s*\d+(?: |$)")
_NOTEBOOK_SOURCE = re.compile(r"(-+> +| +)\d+ ")
_NAME = r"(?:[A-Za-z_]\w*\.)*"
# A decimal after the name makes it a metric.
_EXCEPTION = re.compile(rf"\s*({_NAME}(?:[A-Z]\w*)?(?:Error|Exception|Interrupt))(?::(?! *\d*\.\d+$)|$)")
# Once there are frames, less is needed: the class may have any name, or a prefix that we do not know.
_EXCEPTION_AFTER_FRAMES = re.compile(
    rf"^({_NAME}(?:[A-Z][a-z]+){{2,}}|(?:[a-z_]\w*\.)+(?:[A-Z]+[a-z]\w*|\w*error|timeout))(?::|$)"
    rf"|(?<![\w.])({_NAME}(?:[A-Z]\w*)?[a-zA-Z](?:Error|Exception)|Exception): "
)
_ONE_WORD_EXCEPTION = re.compile(r"(?!Warning|Note)[A-Z][a-z]+: ")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]([\w-]+)")
_PYTHONS_OWN = re.compile(r"/lib(?:64)?/python[\d.]*/|\\[Ll]ib\\|^<(?!ipython|stdin)|/bin/[\w-]+$")


class Frame(NamedTuple):
    path: str
    line: str
    function: str
    source: str = ""

    def __str__(self) -> str:
        path = self.path.replace("\\", "/")
        return f"{path} in {self.function}: {self.source}"

    @property
    def package(self) -> str:
        """Empty for the user's own code."""
        if found := _PACKAGE.search(self.path):
            return found[1]
        return "Python" if _PYTHONS_OWN.search(self.path) else ""


class Raised(NamedTuple):
    at: int  # The index of its line.
    frames: tuple[Frame, ...]
    chain: int  # The index of the first exception among those that caused each other.
    is_ignored: bool  # Python said so: it came from a destructor, or at exit.

    @property
    def is_uncaught(self) -> bool:
        """A traceback that is only logged starts where it was caught."""
        return bool(self.frames) and self.frames[0].function in ("<module>", "_run_module_as_main")


class Tracebacks(NamedTuple):
    raised: dict[int, Raised]
    quoted: set[int]  # Frames and source code, which show messages that were not printed.


@dataclass
class _Reading:
    """How far one rank's traceback has come."""

    frames: list[Frame] = field(default_factory=list)
    indent: int | None = None  # Of the frame whose source may follow.
    boxed: str = ""  # The start of a frame that the box wrapped.
    last: Raised | None = None
    is_chained: bool = False
    is_ignored: bool = False


def tracebacks(lines: Sequence[Line]) -> Tracebacks:
    found = Tracebacks({}, set())
    streams = collections.defaultdict[Stream, _Reading](_Reading)
    for index, line in enumerate(lines):
        stream = streams[line.stream]
        text, follows_a_frame = line.text[:1000], stream.indent is not None
        if _is_quoted(text, stream):
            found.quoted.add(index)
        elif "Exception ignored" in text or "Error in atexit" in text or "--- Logging error" in text:
            stream.is_ignored = True
        elif "the above exception" in text.lower():
            stream.is_chained = True
        elif "Traceback" in text and "most recent call" in text:
            stream.frames = []
        elif (
            _EXCEPTION.match(text)
            or (follows_a_frame and _ONE_WORD_EXCEPTION.match(text))
            or (stream.frames and _EXCEPTION_AFTER_FRAMES.search(text))
        ):
            found.raised[index] = stream.last = _raised(index, lines, stream)
            stream.frames, stream.is_chained, stream.is_ignored = [], False, False
    return found


def _raised(index: int, lines: Sequence[Line], stream: _Reading) -> Raised:
    last = stream.last
    if last and not stream.frames and lines[last.at].text == lines[index].text:
        return last._replace(at=index)  # Ranks without a prefix: the first took the frames of all.
    if last and stream.is_chained:
        return Raised(index, tuple(stream.frames), last.chain, last.is_ignored or stream.is_ignored)
    return Raised(index, tuple(stream.frames), index, stream.is_ignored)


def _is_quoted(text: str, stream: _Reading) -> bool:
    content = text.lstrip()
    if content.startswith("│") and content.endswith("│"):
        _read_box(text, stream)
        return True
    if "File " in text and (frame := _FRAME.search(text) or _NOTEBOOK_FRAME.match(text)):
        _add(frame, stream)
        stream.indent = len(text) - len(content)
        return not _EXCEPTION_AFTER_FRAMES.search(text, frame.end())
    if stream.indent is None:
        return False
    is_deeper = len(text) - len(content) > stream.indent or _NOTEBOOK_SOURCE.match(text)
    if not (is_deeper or content.startswith(("raise ", "assert "))) or _EXCEPTION.match(text):
        stream.indent = None
        return False
    if stream.frames and len(stream.frames[-1].source) < 300:
        stream.frames[-1] = stream.frames[-1]._replace(source=stream.frames[-1].source + content)
    return True


def _read_box(text: str, stream: _Reading) -> None:
    inside = text.strip().strip("│").strip()
    if (source := _SOURCE_IN_A_BOX.match(text)) or not inside:
        stream.boxed = ""
        if source and source[1] and stream.frames:
            stream.frames[-1] = stream.frames[-1]._replace(source=text[source.end() :].strip("│ "))
    elif frame := _BOXED_FRAME.match(stream.boxed + inside):
        _add(frame, stream)
        stream.boxed = ""
    else:
        stream.boxed = (stream.boxed + inside)[-500:]


def _add(frame: re.Match[str], stream: _Reading) -> None:
    stream.frames.append(Frame(frame["path"], frame["line"], frame["function"] or ""))
    del stream.frames[1 : -MOST_FRAMES + 1]
