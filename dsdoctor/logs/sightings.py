"""What one log shows: the symptoms whose conditions hold, and the exceptions that no symptom knows."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

from dsdoctor.logs.lines import Line, is_warning
from dsdoctor.logs.log import Log
from dsdoctor.logs.matching import Index, Match, Matcher, Redact
from dsdoctor.logs.tracebacks import Frame, Raised
from dsdoctor.symptoms import Symptom, Values, Weight


@dataclass(frozen=True)
class Sighting:
    file: str
    line: Line  # Redacted, and cut to a length that can be quoted.
    symptom: Symptom | None  # None for an exception that no symptom knows.
    weight: Weight
    values: Values = field(default_factory=dict)
    beside: tuple[Line, ...] = ()  # Other lines that decided.
    frames: tuple[Frame, ...] = ()  # Those that place an unknown exception.
    chain: int | None = None  # Shared by the lines of exceptions that caused each other.
    is_survived: bool = False
    is_warning_or_destructor: bool = False

    @property
    def id(self) -> str:
        return self.symptom.id if self.symptom else "log.exception"

    @property
    def is_fatal(self) -> bool:
        return not self.is_survived and self.weight is not Weight.HARMLESS

    @property
    def subject(self) -> str:
        """Which of the faults that an error lists this is, such as a config's key."""
        return self.values.get(self.symptom.one_per, "") if self.symptom else ""


class Survey:
    """Finds the sightings in one log. Whether the job continued after them is decided later."""

    def __init__(self, file: str, log: Log, matcher: Matcher, redact: Redact) -> None:
        self._file, self._log, self._matcher, self._redact = file, log, matcher, redact

    def sightings(self, index: Index) -> dict[int, Sighting]:
        """The keys are the indexes of lines, in order."""
        known = self._symptoms(index)
        return dict(sorted({**known, **self._unknown_exceptions(known)}.items()))

    def _symptoms(self, index: Index) -> dict[int, Sighting]:
        """Chooses the most exact symptom for each line."""
        candidates = collections.defaultdict(list)
        for symptom, match in self._matcher.symptoms(index):
            if sighting := self._judged(symptom, match):
                candidates[match.at].append(((sighting.weight, -len(symptom.when), -len(match.template)), sighting))
        return {at: min(ranked, key=lambda pair: pair[0])[1] for at, ranked in candidates.items()}

    def _judged(self, symptom: Symptom, match: Match) -> Sighting | None:
        raised = self._log.exception_over(match.at)
        is_warning_or_destructor = (
            raised.is_ignored if raised and raised.at == match.at else is_warning(match.line.text)
        )
        if is_warning_or_destructor and symptom.weight <= Weight.SIGN and not symptom.explains:
            return None
        context = _Context(self._matcher, self._redact, match.at, raised)
        values = {**symptom.values, **match.values}
        for condition in symptom.when:
            if (more := condition(context)) is None:
                return None
            values = {**more, **values}
        return Sighting(
            self._file,
            match.line,
            symptom,
            max(symptom.weight, Weight.LAST_RESORT) if is_warning_or_destructor else symptom.weight,
            values,
            beside=tuple(line for line in context.lines if line.number != match.line.number),
            chain=raised.chain if raised else None,
            is_warning_or_destructor=is_warning_or_destructor,
        )

    def _unknown_exceptions(self, known: dict[int, Sighting]) -> dict[int, Sighting]:
        """The first exception of each chain in which no symptom names a cause."""
        named = {sighting.chain for sighting in known.values() if sighting.weight <= Weight.GENERAL}
        last_of_chain = {raised.chain: raised.at for raised in self._log.raised.values()}
        found = {}
        for at in self._matcher.exceptions - known.keys() - named:
            if (raised := self._log.raised[at]).chain == at:
                found[at] = Sighting(
                    self._file,
                    self._matcher.quote(at),
                    None,
                    Weight.HARMLESS if raised.is_ignored else Weight.UNEXPLAINED,
                    beside=(self._matcher.quote(last_of_chain[at]),) if last_of_chain[at] != at else (),
                    frames=tuple(Frame(*map(self._redact, frame)) for frame in _deciding(raised.frames)),
                    chain=at,
                )
        return found


def _deciding(frames: tuple[Frame, ...]) -> list[Frame]:
    """The last frame in the user's own code, and the one that raised."""
    return [*[frame for frame in frames[:-1] if not frame.package][-1:], *frames[-1:]]


@dataclass
class _Context:
    """Answers a symptom's conditions, and notes the lines that they found."""

    matcher: Matcher
    redact: Redact
    at: int
    raised: Raised | None
    lines: list[Line] = field(default_factory=list)

    @property
    def frames(self) -> tuple[str, ...]:
        return tuple(self.redact(str(frame)) for frame in self.raised.frames) if self.raised else ()

    def find(self, template: str, before: int | None, after: int | None) -> Values | None:
        match = self.matcher.nearest(template, self.at, before, after)
        self.lines += [match.line] if match else []
        return match.values if match else None
