"""Reads logs one at a time, keeping only what they show, and reaches the findings."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable, Sequence

from dsdoctor._util.redact import Redactor
from dsdoctor.findings import Finding
from dsdoctor.logs import tracebacks
from dsdoctor.logs.clues import clues_in
from dsdoctor.logs.excerpts import excerpts
from dsdoctor.logs.lines import output_in
from dsdoctor.logs.log import Log
from dsdoctor.logs.matching import Index, Matcher
from dsdoctor.logs.ranking import each_symptom, ranked
from dsdoctor.logs.searching import Searcher
from dsdoctor.logs.sightings import Sighting, Survey
from dsdoctor.logs.sources import STDIN, blocks_in, blocks_of, looks_binary
from dsdoctor.logs.steps import without_runs_of_steps
from dsdoctor.logs.survival import with_survival
from dsdoctor.symptoms import Symptom, Weight, anchor

MOST_SIGHTINGS = 20_000  # Beyond them, only what is new is kept.


def anchors_of(symptoms: Sequence[Symptom]) -> set[str]:
    return {*tracebacks.ANCHORS, *(anchor(template) for each in symptoms for template in each.templates)}


class Diagnosis:
    def __init__(self, symptoms: Sequence[Symptom], redactor: Redactor) -> None:
        self._anchors = Searcher(each.encode() for each in anchors_of(symptoms))
        self._index = Index(symptoms)
        self._redact = functools.lru_cache(1024)(redactor.text)  # Every rank prints the same lines.
        self._sightings: list[Sighting] = []
        self._kinds: set[tuple[str, Weight, bool]] = set()
        self._has_uncounted_repeats = False
        self.binary: list[str] = []
        self.damaged: list[str] = []
        self.clues: dict[str, str] = {}
        self.lines: dict[str, int] = {}  # For each log.

    def read(self, name: str, blocks: Iterable[bytes]) -> None:
        name, found = self._redact(name), excerpts(blocks, self._anchors)
        log = Log(output_in(without_runs_of_steps(found.parts)))
        matcher = Matcher(log, self._redact)
        sightings = Survey(name, log, matcher, self._redact).sightings(self._index)
        if not sightings and found.parts and looks_binary(found.parts[0].data):
            self.binary.append(name)
            return
        self._keep(with_survival(sightings, log))
        self._has_uncounted_repeats |= found.has_uncounted_repeats or matcher.has_skipped_repeats
        self.clues = clues_in(log.lines, self._redact, self.clues)
        self.lines[name] = found.lines

    def read_file(self, path: str) -> None:
        name = "standard input" if path == STDIN else path
        self.read(name, blocks_of(path, on_damage=lambda: self.damaged.append(self._redact(name))))

    def read_text(self, name: str, text: str) -> None:
        self.read(name, blocks_in(io.BytesIO(text.encode(errors="replace"))))

    def findings(self) -> list[Finding]:
        return ranked(self._sightings, self._has_uncounted_repeats)

    def causes(self) -> list[Finding]:
        """Every symptom that was seen, once, and the most likely cause first."""
        return each_symptom(self._sightings)

    def _keep(self, sightings: Iterable[Sighting]) -> None:
        for each in sightings:
            kind = (each.id, each.weight, each.is_survived)
            if len(self._sightings) < MOST_SIGHTINGS or kind not in self._kinds:
                self._sightings.append(each)
                self._kinds.add(kind)
            else:
                self._has_uncounted_repeats = True


def causes_in(output: str, symptoms: Sequence[Symptom]) -> list[Finding]:
    """For the output of a program that dsdoctor ran itself. It has seen how that ended, so mere signs do not count."""
    named = [each for each in symptoms if each.weight <= Weight.GENERAL]
    diagnosis = Diagnosis(named, Redactor({}))  # The report is masked later, as a whole.
    diagnosis.read_text("output", output)
    return diagnosis.causes()
