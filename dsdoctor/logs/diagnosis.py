"""Reads logs one at a time, keeps only the symptoms that they show, and makes the findings."""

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
from dsdoctor.logs.ranking import all_symptoms, ranked
from dsdoctor.logs.searching import Searcher
from dsdoctor.logs.sightings import Sighting, Survey
from dsdoctor.logs.sources import STDIN, blocks_in, blocks_of, looks_binary
from dsdoctor.logs.steps import without_runs_of_steps
from dsdoctor.logs.survival import with_survival
from dsdoctor.symptoms import Symptom, Weight, anchor

MOST_SIGHTINGS = 20_000  # After this many, only new kinds of sighting are kept.


def anchors_of(symptoms: Sequence[Symptom]) -> set[str]:
    return {*tracebacks.ANCHORS, *(anchor(template) for symptom in symptoms for template in symptom.templates)}


class Diagnosis:
    def __init__(self, symptoms: Sequence[Symptom], redactor: Redactor) -> None:
        self._anchors = Searcher(text.encode() for text in anchors_of(symptoms))
        self._index = Index(symptoms)
        self._redact = functools.lru_cache(1024)(redactor.text)  # Every rank prints the same lines.
        self._sightings: list[Sighting] = []
        self._kinds: set[tuple[str, Weight, bool]] = set()
        self._has_uncounted_repeats = False
        self.binary: list[str] = []
        self.damaged: list[str] = []
        self.clues: dict[str, str] = {}
        self.lines: dict[str, int] = {}  # The number of lines in each log.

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
        return all_symptoms(self._sightings)

    def _keep(self, sightings: Iterable[Sighting]) -> None:
        for sighting in sightings:
            kind = (sighting.id, sighting.weight, sighting.is_survived)
            if len(self._sightings) < MOST_SIGHTINGS or kind not in self._kinds:
                self._sightings.append(sighting)
                self._kinds.add(kind)
            else:
                self._has_uncounted_repeats = True


def causes_in(output: str, symptoms: Sequence[Symptom]) -> list[Finding]:
    """Finds causes in the output of a program that dsdoctor ran. Its exit is known, so weak signs do not count."""
    named = [symptom for symptom in symptoms if symptom.weight <= Weight.GENERAL]
    diagnosis = Diagnosis(named, Redactor({}))  # The report is masked later, as a whole.
    diagnosis.read_text("output", output)
    return diagnosis.causes()
