"""Turns excerpts into the lines that the programs printed, without prefixes or wrapping."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from dsdoctor.logs.excerpts import Excerpt
from dsdoctor.logs.plain import plain_text
from dsdoctor.logs.steps import wording

Stream = tuple[str, str]  # A host and a rank.
UNLABELLED: Stream = ("", "")


class Line(NamedTuple):
    number: int
    text: str
    host: str
    rank: str

    @property
    def stream(self) -> Stream:
        return self.host, self.rank


class Bar(NamedTuple):
    """A progress bar that has advanced since it was last drawn."""

    at: int  # The index of the line after it.
    label: str


class Output(NamedTuple):
    lines: list[Line]
    bars: list[Bar]


_PREFIX = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)\s(?:std(?:out|err) [FP] )?"  # Kubernetes, CI
    r"|\[pod/(?P<pod>[^/\]]+)/[^\]]*\] "
    r"|(?P<service>[a-z][\w.-]*[-_]\d+) +\| "  # docker compose
    r"|\([\w.]+ pid=\d+(?:, ip=(?P<ip>[\d.]+))?\) "  # Ray
    r"|\[\d+,(?:mpirank:)?(?P<mpi>\d{1,7}\b)[^\]]*\]<std(?:out|err)>: ?"
    r"| *\[(?:rank|default) ?(?P<rank>\d{1,7})\]: ?"
    r"| {0,3}(?P<task>\d{1,4}):(?: |$)"  # srun --label
    r"|\d{4}-\d\d-\d\d [\d:,.]+ \| \w+ +\| std(?:out|err) \| "  # A logger that took over the streams.
    r"|> "
)
_HOST = re.compile(r"([\w.-]+):(?: |$)")
# `node1: ` looks like `ninja: ` or `KeyError: `, so a host is a name that is seen where only a host can be.
_HOST_SIGNS = re.compile(
    r"\n(?:(?:pdsh@\S+ )?([\w.-]+): +(?:\[(?:20\d\d-|rank\d|WARNING\]|[WE]\d* )|Traceback \(|File \"|ssh[: ]|bash: |\1:\d+:)"
    r"|(\d+(?:\.\d+){3}): )"
)
_WORKERS = re.compile(r"following workers: (\S+)")
_NOT_A_HOST = re.compile(r"Error|Exception|^\d+$|^(ba)?sh$")
_WARNING = re.compile(r"^(?:\S+:\d+: )?\w*Warning: |\bWARNING\b|^\[?W(?:\d{4})? |^[Ww]arning\b|: warning\b|NCCL INFO")
_EXCEPTION = r"(?:torch\.[\w.]{0,40}|Runtime|Value|Key|Index|Type|Attribute|Assertion|Name|Import|ModuleNotFound|FileNotFound|Permission|OS|ZeroDivision|NotImplemented)Error: "
# A logger's own format may hold a rank, after a space, a colon or a bracket.
_GLUED_RANK = re.compile(
    r"\[(?:(?<=[^\s:\]]\[)(?:rank|default)\d+\]:|\d+,\d+\]<std(?:out|err)>:"
    r"|(?<=[^:]\[)(?:rank|default)\d+\]:(?= *(?:[\w.]+(?:Error|Exception): |Traceback \(|File \"|\[E)))"
)
# After a space, an exception's name is taken to be quoted by the warning.
_BEFORE_A_GLUED_ERROR = re.compile(
    rf"(?:(?<![\w.])[a-z\d_]+?|[.!)])(?={_EXCEPTION})"
    r"|(?=\[[\d :,-]{10,23}\] \[ERROR\]|\[E(?:\d{3,4} | \w+\.cpp)|(?:srun|slurmstepd): error: |terminate called )"
)
_CUT_FRAME = re.compile(r'(?:^|: ) *File(?: "[^" ]*(?:",(?: line(?: \d+,(?: in)?)?)?)?)? *$')
# This matches the bars of tqdm, with or without a total, and of rich. Text before a bar is its label, unless that is an error.
_BAR = re.compile(
    r"(?P<label>(?:(?!Error: )[^|]){0,80}?)"
    r"(?:\d+%\|[^|]*\| *(?P<done>[\w.]+)[\w./]*(?: \[[^\]]*\])?|(?P<counted>\d+)it \[[^\]]*\]|━[━╸╺ ]*(?P<drawn>\d+)/\d+ [\d:•. -]*(?:it/s)?)"
)
_NOT_A_WRAP = tuple("│╮╯=*!─-")  # The edge of a box, or a rule.


def is_warning(text: str) -> bool:
    return bool(_WARNING.search(text, 0, 300))


def output_in(parts: Iterable[Excerpt]) -> Output:
    texts = [(part.first_line, plain_text(part.data)) for part in parts]
    hosts = {host for _, text in texts for host in _hosts_in(text)}
    numbered = [pair for first, text in texts for pair in enumerate(text.split("\n"), first) if pair[1]]
    output, shown = Output([], []), dict[tuple[Stream, str], str]()
    for number, text in _with_whole_frames(_unwrapped(numbered)):
        for line, bars in _pieces(number, text, hosts):
            for bar in bars:
                label, done = bar["label"].strip(), bar["done"] or bar["counted"] or bar["drawn"]
                if done != shown.get((line.stream, label), "0") and done != "0":
                    output.bars.append(Bar(len(output.lines), label))
                shown[line.stream, label] = done
            if line.text:
                output.lines.append(line)
    return output


def _hosts_in(text: str) -> set[str]:
    named = {*chain.from_iterable(_HOST_SIGNS.findall("\n" + text)), *",".join(_WORKERS.findall(text)).split(",")}
    return {name for name in named if name and not _NOT_A_HOST.search(name)}


def _unwrapped(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """A terminal cuts long lines at its width, so several different lines of a paste have the greatest length."""
    width = max((len(text) for _, text in lines), default=0)
    full = {wording(text.encode()) for _, text in lines if len(text) == width and not text.endswith(_NOT_A_WRAP)}
    if not 40 <= width <= 400 or len(full) < 3:
        yield from lines
        return
    first, pieces = 0, list[str]()
    for number, text in lines:
        if pieces and (len(pieces[-1]) < width or pieces[-1].endswith(_NOT_A_WRAP) or _PREFIX.match(text)):
            yield first, "".join(pieces)
            pieces = []
        first = first if pieces else number
        pieces.append(text)
    yield first, "".join(pieces)


def _with_whole_frames(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Joins a traceback's `File` line that was wrapped at a space."""
    first, start = 0, ""
    for number, text in lines:
        if start:
            is_inside_the_path = start.count('"') == 1
            separator = "" if is_inside_the_path else " "
            number, text = first, start + separator + text.lstrip()
        is_cut = "File" in text and len(text) < 1000 and _CUT_FRAME.search(text)
        first, start = number, text.rstrip() if is_cut else ""
        if not start:
            yield number, text
    if start:
        yield first, start


def _pieces(number: int, whole: str, hosts: set[str]) -> Iterator[tuple[Line, list[re.Match[str]]]]:
    """A progress bar redraws one line, and a message may be printed into it. Each comes with the bars before it."""
    host = rank = ""
    for text in _GLUED_RANK.sub(lambda found: "\r" + found[0], whole).split("\r"):
        start, bars = 0, []
        may_hold_a_bar = "%|" in text or "it [" in text or "━" in text
        while True:
            if found := _PREFIX.match(text, start):
                host = found["pod"] or found["service"] or found["ip"] or host
                rank = found["rank"] or found["mpi"] or found["task"] or rank
            elif may_hold_a_bar and (found := _BAR.match(text, start)) and "loss" not in found[0]:
                bars.append(found)
            elif not host and (found := _HOST.match(text, start)) and found[1] in hosts:
                host = found[1]
            else:
                break
            start = found.end()
        message, glued = _cut_at_a_glued_error(text[start:].rstrip())
        yield Line(number, message, host, rank), bars
        if glued:
            yield Line(number, glued, host, rank), []


def _cut_at_a_glued_error(text: str) -> tuple[str, str]:
    """A rank may write before another has ended its line, and what is inside a warning is not taken for a cause."""
    may_hold_one = "rror" in text or "[E" in text or "terminate" in text
    found = _BEFORE_A_GLUED_ERROR.search(text, 1) if may_hold_one and is_warning(text) else None
    return (text[: found.end()], text[found.end() :]) if found and is_warning(text[: found.end()]) else (text, "")
