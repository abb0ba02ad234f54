"""Where one log shows a symptom or an exception, and whether the job lived on after it."""

from __future__ import annotations

import bisect
import collections
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation

from dsdoctor.logs.lines import Line
from dsdoctor.logs.tracebacks import Frame, Raised, tracebacks
from dsdoctor.redact import Redactor
from dsdoctor.symptoms import Symptom, Values, Weight, anchor, expression

REACH = 500  # Characters either side of an anchor, in a line that is longer than both.
WRAPS, WIDEST_WRAP = 5, 300
MESSAGE_LINES = 12  # An exception's message may go on for so many.
TRIES_FOR_AN_ANCHOR = 150  # At each end of the log.
STEPS_THAT_SHOW_LIFE = 3
_WARNING = re.compile(r"^(?:\S+:\d+: )?\w*Warning: |\bWARNING\b|^\[?W(?:\d{4})? |^[Ww]arning\b|: warning\b|NCCL INFO")
_OWN_START = re.compile(r"\s*(?:\[|[WEI]\d{4} |\d{4}-\d\d-|File \"|Traceback|[\w.]+(?:Error|Exception): )")
_PROGRESS = re.compile(r"(?i)loss['\"]?\s*[:= ]\s*['\"]?\d+\.\d|step=\d+, skipped|SamplesPerSec")
_SUCCESS = re.compile(
    r"exits successfully|'train_runtime'|Training completed\. Do not|Successfully installed .*deepspeed"
)
_EXIT = re.compile(r"(?i)return code|exit ?code|signal|kill|cancelled|core dumped")
_PLAIN_BUG = re.compile(r"(Key|Index|Name|Type|Attribute|ZeroDivision|UnboundLocal)Error\b")


@dataclass(frozen=True)
class Sighting:
    file: str
    line: Line  # Redacted, and cut to a length that can be quoted.
    symptom: Symptom | None  # None for an exception that no symptom knows.
    weight: Weight
    values: Values = field(default_factory=dict)
    beside: tuple[Line, ...] = ()  # Other lines that decided.
    frames: tuple[Frame, ...] = ()
    chain: int | None = None
    is_survived: bool = False
    is_afterthought: bool = False  # From a destructor, or in a warning.

    def place_of(self, line: Line) -> str:
        who = " ".join(filter(None, [line.rank and f"rank {line.rank}", line.host and f"on {line.host}"]))
        return f"{self.file}:{line.number}" + (f" ({who})" if who else "")

    @property
    def id(self) -> str:
        return self.symptom.id if self.symptom else "log.exception"


class Index:
    """Finds anchors whatever spaces and line ends a paste has put into them."""

    def __init__(self, symptoms: Sequence[Symptom]) -> None:
        templates = collections.defaultdict(list)
        for each in symptoms:
            for template in each.templates:
                templates[_squashed(anchor(template))].append((each, template))
        self.templates = list(templates.values())
        self.searcher = AhoCorasick(list(templates), implementation=Implementation.ContiguousNFA)


def _squashed(text: str) -> str:
    return "".join(text.split())


class _Match(NamedTuple):
    line: Line
    values: Values


class Log:
    def __init__(self, file: str, lines: Sequence[Line], redactor: Redactor) -> None:
        self._file, self._lines, self._redactor = file, lines, redactor
        self._tracebacks = tracebacks(lines)
        self._raised_at = sorted(self._tracebacks.raised)
        squashed = [
            "" if index in self._tracebacks.quoted else _squashed(line.text) for index, line in enumerate(lines)
        ]
        self._text, self._ends = "".join(squashed), list(accumulate(map(len, squashed)))
        self._matches: dict[str, dict[int, _Match]] = {}

    def sightings(self, index: Index) -> list[Sighting]:
        found = self._symptoms(index)
        named = {each.chain for each in found.values() if each.weight <= Weight.GENERAL}
        for at in _both_ends(self._raised_at):
            raised = self._tracebacks.raised[at]
            if at not in found and raised.chain == at and at not in named:
                chain = [
                    each
                    for each in self._raised_at[bisect.bisect(self._raised_at, at) :][:50]
                    if self._tracebacks.raised[each].chain == at
                ]
                found[at] = Sighting(
                    self._file,
                    self._quote(at),
                    None,
                    Weight.HARMLESS if raised.is_ignored else Weight.UNEXPLAINED,
                    beside=tuple(map(self._quote, chain[-1:])),
                    frames=tuple(Frame(*map(self._redactor.text, frame)) for frame in raised.frames),
                    chain=at,
                )
        return list(self._with_survival(dict(sorted(found.items()))))

    def _symptoms(self, index: Index) -> dict[int, Sighting]:
        """For each line, the symptom that says most."""
        places = collections.defaultdict[int, dict[int, None]](dict)
        for number, start, _ in index.searcher.find_matches_as_indexes(self._text, overlapping=True):
            places[number][bisect.bisect(self._ends, start)] = None
        found = collections.defaultdict(list)
        for number, indexes in places.items():
            for symptom, template in index.templates[number]:
                for at, match in self._search(template, list(indexes)).items():
                    if sighting := self._judged(symptom, at, match):
                        found[at].append(((sighting.weight, -len(symptom.when), -len(template)), sighting))
        return {at: min(each, key=lambda pair: pair[0])[1] for at, each in found.items()}

    def _judged(self, symptom: Symptom, at: int, match: _Match) -> Sighting | None:
        raised = self._exception_over(at)
        is_aside = raised.is_ignored if raised and raised.index == at else _WARNING.search(match.line.text[:300])
        if is_aside and symptom.weight <= Weight.SIGN and not symptom.explains:
            return None
        context = _Context(
            self, at, tuple(self._redactor.text(str(each)) for each in raised.frames) if raised and symptom.when else ()
        )
        values = {**symptom.values, **match.values}
        for condition in symptom.when:
            if (more := condition(context)) is None:
                return None
            values = {**more, **values}
        chain = raised.chain if raised else None
        weight = max(symptom.weight, Weight.LAST_RESORT) if is_aside else symptom.weight
        beside = tuple(line for line in context.lines if line.number != match.line.number)
        return Sighting(
            self._file, match.line, symptom, weight, values, beside, chain=chain, is_afterthought=bool(is_aside)
        )

    def _exception_over(self, at: int) -> Raised | None:
        end = bisect.bisect(self._raised_at, at)
        for index in reversed(self._raised_at[max(0, end - MESSAGE_LINES) : end]):
            if at - index <= MESSAGE_LINES and self._lines[at].stream in (self._lines[index].stream, ("", "")):
                is_cut_off = any(
                    _OWN_START.match(line.text)
                    for line in self._lines[index + 1 : at + 1]
                    if line.stream == self._lines[index].stream
                )
                return None if is_cut_off else self._tracebacks.raised[index]
        return None

    def _search(self, template: str, places: list[int]) -> dict[int, _Match]:
        """Its matches, by the line on which each starts. That may be before the anchor's, if the line was wrapped."""
        found = {}
        for place in _both_ends(places):
            for at in range(place, max(-1, place - 3), -1):
                if at in self._tracebacks.quoted or (at < place and not self._goes_on(at)):
                    break
                if match := self._match(template, at):
                    found[at] = match
                    break
        return found

    def _match(self, template: str, at: int) -> _Match | None:
        pattern, line = expression(template), self._lines[at]
        pieces = [_around(line.text, anchor(template), REACH)]
        while not (text := _first_matching(template, tuple(pieces))):
            if len(pieces) > WRAPS or len(pieces[-1]) > WIDEST_WRAP or not self._goes_on(at + len(pieces) - 1):
                return None
            pieces.append(self._lines[at + len(pieces)].text[:REACH].lstrip())
        text = text if len(pieces) > 1 else _around(line.text, anchor(template), 4 * REACH)
        # What is kept comes from the redacted text, in which a secret that the match would cut is already gone.
        said = self._redactor.text(text)
        found = pattern.search(said if len(pieces) > 1 else _around(said, anchor(template), REACH))
        values = (
            {name: value.rstrip(".:") or value for name, value in found.groupdict().items() if value} if found else {}
        )
        quote = _around(said, found[0] if found else "", REACH // 3).strip()
        return _Match(_attributed(line._replace(text=quote)), values)

    def _goes_on(self, at: int) -> bool:
        """Whether the next line may be the rest of this one."""
        if at + 1 >= len(self._lines) or at + 1 in self._tracebacks.quoted:
            return False
        following = self._lines[at + 1]
        return following.stream in (self._lines[at].stream, ("", "")) and not _OWN_START.match(following.text)

    def _quote(self, at: int) -> Line:
        line = self._lines[at]
        text = line.text[: 4 * REACH]
        if text.endswith(":") and self._goes_on(at):
            text += " " + self._lines[at + 1].text[:REACH].strip()
        return line._replace(text=_around(self._redactor.text(text).strip(), "", REACH // 3))

    def nearest(self, template: str, at: int, before: int | None, after: int | None) -> _Match | None:
        if template not in self._matches:
            starts = (found.start() for found in re.finditer(re.escape(_squashed(anchor(template))), self._text))
            places = dict.fromkeys(bisect.bisect(self._ends, start) for start in starts)
            self._matches[template] = self._search(template, list(places))
        stream = self._lines[at].stream
        for index in sorted(self._matches[template], key=lambda index: abs(index - at)):
            reach = before if index < at else after
            if index == at or reach is None:
                return self._matches[template][index]
            if self._lines[index].stream in (stream, ("", "")) and abs(index - at) <= 50 * reach:
                between = self._lines[min(index, at) + 1 : max(index, at)]
                if sum(line.stream == stream for line in between) < reach:
                    return self._matches[template][index]
        return None

    def _with_survival(self, found: dict[int, Sighting]) -> Iterator[Sighting]:
        """A job outlives an error if it then trains on, or ends well with no more errors."""
        if all(each.weight is Weight.HARMLESS for each in found.values()):
            yield from found.values()
            return
        steps = [index for index, line in enumerate(self._lines) if _PROGRESS.search(line.text, 0, REACH)]
        ends = {line.host: index for index, line in enumerate(self._lines) if _SUCCESS.search(line.text, 0, REACH)}
        last_failure = {self._lines[at].host: at for at, each in found.items() if each.weight is not Weight.HARMLESS}
        uncaught = {each.chain for each in self._tracebacks.raised.values() if each.is_uncaught}
        bugs = {
            self._lines[at].host: at
            for at, each in found.items()
            if not each.symptom and each.chain in uncaught
            if not each.frames[-1].package or _PLAIN_BUG.match(each.line.text)
        }
        for at, each in found.items():
            host, trains_on = self._lines[at].host, len(steps) - bisect.bisect(steps, at) >= STEPS_THAT_SHOW_LIFE
            end = ends.get(host, -1)
            ends_well = end > last_failure.get(host, -1)
            is_final = each.chain in uncaught and each.weight is not Weight.LAST_RESORT
            if is_final or (each.weight >= Weight.UNEXPLAINED and _EXIT.search(each.line.text)):
                # Only a new attempt outlives it. Buffered steps, or another rank's good end, do not.
                is_survived = ends_well and (trains_on or "installed" in self._lines[end].text)
            else:
                # A script that went on to a bug of its own was not stopped by a mere message.
                is_survived = ends_well or trains_on or (each.chain is None and at < bugs.get(host, -1))
            yield replace(each, is_survived=is_survived)


@dataclass
class _Context:
    log: Log
    at: int
    frames: tuple[str, ...]
    lines: list[Line] = field(default_factory=list)

    def find(self, template: str, before: int | None, after: int | None) -> Values | None:
        match = self.log.nearest(template, self.at, before, after)
        self.lines += [match.line] if match else []
        return match.values if match else None


@functools.lru_cache(256)
def _first_matching(template: str, pieces: tuple[str, ...]) -> str:
    """A line is wrapped at a space, or inside a word. The match must start on the first."""
    for text in (glue.join(pieces) for glue in (" ", "")[: len(pieces)]):
        if (found := expression(template).search(text)) and found.start() < len(pieces[0]):
            return text
    return ""


def _attributed(line: Line) -> Line:
    """NCCL and torchrun name the rank or host inside the message."""
    rank = re.search(r"\bRank (\d{1,7})\]|local_rank: (\d{1,7})", line.text)
    host = re.match(r"([\w.-]+):\d+:\d+ ", line.text)
    return line._replace(
        rank=line.rank or (rank[1] or rank[2] if rank else ""), host=line.host or (host[1] if host else "")
    )


def _both_ends(places: list[int]) -> list[int]:
    return places[:TRIES_FOR_AN_ANCHOR] + places[TRIES_FOR_AN_ANCHOR:][-TRIES_FOR_AN_ANCHOR:]


def _around(text: str, part: str, reach: int) -> str:
    if len(text) <= 2 * reach:
        return text
    middle = max(0, text.find(part))
    start = max(0, middle - reach // 2)
    end = start + 2 * reach
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
