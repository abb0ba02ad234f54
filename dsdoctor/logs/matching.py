"""Finds where templates match in a log, even if a paste has added spaces and line breaks to the messages."""

from __future__ import annotations

import bisect
import collections
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from dsdoctor.logs.lines import Line
from dsdoctor.logs.log import Log
from dsdoctor.logs.searching import Searcher
from dsdoctor.logs.steps import wording
from dsdoctor.symptoms import Symptom, Values, anchor, expression

REACH = 500  # Characters either side of an anchor, in a line that is longer than both.
REDACTED_REACH, QUOTED_REACH = 4 * REACH, REACH // 3
WRAPS, WRAPS_BEFORE_AN_ANCHOR, WIDEST_WRAP = 5, 2, 300
SAMPLE = 150  # This many of a message's first repeats, last repeats, and different repeats between them are read.

Redact = Callable[[str], str]


class Match(NamedTuple):
    at: int  # The line on which it starts.
    line: Line  # Redacted, and cut to a length that can be quoted.
    values: Values
    template: str


class Index:
    """The symptoms' templates, by their anchor."""

    def __init__(self, symptoms: Sequence[Symptom]) -> None:
        self.templates: dict[bytes, list[tuple[Symptom, str]]] = collections.defaultdict(list)
        for symptom in symptoms:
            for template in symptom.templates:
                self.templates[_squashed(anchor(template))].append((symptom, template))
        self.searcher = Searcher(self.templates)


class Matcher:
    def __init__(self, log: Log, redact: Redact) -> None:
        self._log, self._redact = log, redact
        squashed = [b"" if at in log.quoted else _squashed(line.text) for at, line in enumerate(log.lines)]
        self._text, self._ends = b"".join(squashed), list(accumulate(map(len, squashed)))
        self._everywhere: dict[str, list[Match]] = {}
        self.has_skipped_repeats = False
        # Every symptom is tried on these, so that none is called unknown for lack of trying.
        self.exceptions: set[int] = set()
        self.exceptions.update(self._sample(list(log.raised)))

    def symptoms(self, index: Index) -> Iterator[tuple[Symptom, Match]]:
        """Each match of each template, before the symptom's conditions are asked."""
        for found in sorted(index.searcher.found_in(self._text), key=self._first_end):
            places = self._places(found)
            for symptom, template in index.templates[found]:
                yield from ((symptom, match) for match in self._matches(template, places))

    def nearest(self, template: str, at: int, before: int | None, after: int | None) -> Match | None:
        if template not in self._everywhere:
            self._everywhere[template] = self._matches(template, self._places(_squashed(anchor(template))))
        for match in sorted(self._everywhere[template], key=lambda match: abs(match.at - at)):
            reach = before if match.at < at else after
            if match.at == at or reach is None or self._log.is_within(reach, at, match.at):
                return match
        return None

    def quote(self, at: int) -> Line:
        """Quotes a line that no template matched."""
        line = self._log.lines[at]
        text = line.text[:REDACTED_REACH]
        if text.endswith(":") and (rest := self._log.continuation(at)):
            text += " " + self._log.lines[rest].text[:REACH].strip()
        return line._replace(text=_around(self._redact(text).strip(), "", QUOTED_REACH))

    def _first_end(self, text: bytes) -> tuple[int, int]:
        """Sorts anchors in the log's order. If two end together, the longer one is more exact and comes first."""
        return self._text.index(text) + len(text), -len(text)

    def _places(self, text: bytes) -> list[int]:
        found = re.finditer(re.escape(text), self._text)
        return self._sample(sorted({bisect.bisect(self._ends, match.start()) for match in found}))

    def _sample(self, places: list[int]) -> list[int]:
        if len(places) <= 2 * SAMPLE:
            return places
        by_wording: dict[bytes, int] = {}
        for at in places[SAMPLE:-SAMPLE]:
            by_wording.setdefault(wording(self._log.lines[at].text[:REACH].encode()), at)
        unlike = islice(by_wording.values(), SAMPLE)
        sample = sorted({*places[:SAMPLE], *unlike, *places[-SAMPLE:], *self.exceptions.intersection(places)})
        self.has_skipped_repeats |= len(sample) < len(places)
        return sample

    def _matches(self, template: str, places: list[int]) -> list[Match]:
        """`places` are the lines with the anchor. In a wrapped message the match starts on an earlier line."""
        found = {}
        for place in places:
            match = self._match(template, place)
            earlier = () if match else self._log.beginnings(place, WRAPS_BEFORE_AN_ANCHOR)[1:]
            if match := match or next(filter(None, (self._match(template, at) for at in earlier)), None):
                found[match.at] = match
        return list(found.values())

    def _match(self, template: str, at: int) -> Match | None:
        line = self._log.lines[at]
        # What is kept comes from the redacted text, in which a secret that the match would cut is already gone.
        start = _around(line.text, anchor(template), REACH)
        if expression(template).search(start):
            said = self._redact(_around(line.text, anchor(template), REDACTED_REACH))
            found = expression(template).search(_around(said, anchor(template), REACH))
        elif whole := self._unwrapped(template, at, start):
            said = self._redact(whole)
            found = expression(template).search(said)
        else:
            return None
        groups = found.groupdict() if found else {}
        values = {name: value.rstrip(".:") or value for name, value in groups.items() if value}
        quote = _around(said, found[0] if found else "", QUOTED_REACH).strip()
        return Match(at, _attributed(line._replace(text=quote)), values, template)

    def _unwrapped(self, template: str, at: int, start: str) -> str:
        """The line with as many of its continuations as the template needs, or nothing."""
        pieces = [start]
        while len(pieces) <= WRAPS and len(pieces[-1]) <= WIDEST_WRAP and (rest := self._log.continuation(at)):
            at = rest
            pieces.append(self._log.lines[at].text[:REACH].lstrip())
            if whole := _joined_to_match(template, tuple(pieces)):
                return whole
        return ""


def _squashed(text: str) -> bytes:
    return "".join(text.split()).encode(errors="replace")


@functools.lru_cache(256)
def _joined_to_match(template: str, pieces: tuple[str, ...]) -> str:
    """A line is wrapped at a space, or inside a word. The match must start on the first piece."""
    for text in (" ".join(pieces), "".join(pieces)):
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


def _around(text: str, part: str, reach: int) -> str:
    if len(text) <= 2 * reach:
        return text
    middle = max(0, text.find(part))
    start = max(0, middle - reach // 2)
    end = start + 2 * reach
    opening = "..." if start > 0 else ""
    closing = "..." if end < len(text) else ""
    return opening + text[start:end] + closing
