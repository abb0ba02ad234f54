"""Sorts all that the logs show into one cause, its consequences, and harmless messages."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsdoctor._util.phrases import first_line, listing
from dsdoctor.facts.job import Location
from dsdoctor.findings import Finding, Status
from dsdoctor.logs.lines import Line
from dsdoctor.logs.sightings import Sighting
from dsdoctor.symptoms import Values, Weight

MOST_EXCEPTIONS = 4
_WITHOUT_A_CAUSE = (Weight.UNEXPLAINED, Weight.ECHO)


def ranked(sightings: Sequence[Sighting], at_least: bool) -> list[Finding]:
    """The cause comes first. `at_least` says that there were more repeats than were counted."""
    fatal = [sighting for sighting in _promoted(sightings) if sighting.is_fatal]
    explained = _explained_by(fatal)
    groups = _likeliest_first(fatal)
    findings = []
    for group in groups:
        first, cause = group[0], groups[0][0]
        if group is groups[0]:
            is_known = first.weight not in _WITHOUT_A_CAUSE
            findings.append(_finding(group, Status.FAIL if is_known else Status.UNKNOWN, at_least))
        elif first.id not in explained and _is_independent(first, cause):
            findings.append(_finding(group, Status.FAIL, at_least))
        else:
            findings.append(_finding(group, Status.SKIP, at_least))
    reported = {sighting.id for sighting in fatal}
    harmless = [
        sighting
        for sighting in sightings
        if sighting.id not in reported or (sighting.is_survived and not sighting.symptom)
    ]
    return findings + [_finding(group, Status.PASS, at_least) for group in _grouped(harmless)]


def all_symptoms(sightings: Sequence[Sighting]) -> list[Finding]:
    """Ranks the symptoms in output that is known to end in a failure. Errors that match no symptom are left out."""
    matched = [sighting for sighting in _promoted(sightings) if sighting.symptom]
    return [_finding(group, Status.FAIL, at_least=False) for group in _likeliest_first(matched)]


def _explained_by(sightings: Sequence[Sighting]) -> set[str]:
    return {id for sighting in sightings if sighting.symptom for id in sighting.symptom.explains}


def _likeliest_first(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    explained = _explained_by(sightings)
    return sorted(_grouped(sightings), key=lambda group: (group[0].id in explained, group[0].weight))


def _promoted(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    """A message that explains a failure which was seen too is a cause, whatever its own weight."""
    failures = {sighting.id for sighting in sightings if sighting.is_fatal}
    for sighting in sightings:
        if sighting.symptom and failures.intersection(sighting.symptom.explains):
            yield replace(
                sighting,
                weight=Weight.CAUSE,
                is_survived=False,
                is_warning_or_destructor=sighting.is_warning_or_destructor or sighting.weight > Weight.GENERAL,
            )
        else:
            yield sighting


def _is_independent(other: Sighting, cause: Sighting) -> bool:
    """A traceback has one cause, unless its error lists several faults."""
    if other.subject and cause.subject:
        return True
    is_one_traceback = other.chain is not None and (other.file, other.chain) == (cause.file, cause.chain)
    return other.weight is Weight.CAUSE and (not is_one_traceback or bool(other.subject or cause.subject))


def _without_headings(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    """The line that introduces a list, or a complaint without its key, adds nothing to the faults that are named."""
    itemised = {sighting.id for sighting in sightings if sighting.subject}
    for sighting in sightings:
        lacks_its_subject = sighting.symptom and sighting.symptom.one_per and not sighting.subject
        if not (lacks_its_subject and sighting.id in itemised):
            yield sighting


def _grouped(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """Groups sightings by problem. The best sighting comes first in its group, and decides the group's place."""
    groups = collections.defaultdict[tuple[str, str], list[Sighting]](list)
    for sighting in sorted(
        _without_headings(sightings), key=lambda sighting: (sighting.weight, sighting.is_warning_or_destructor)
    ):
        groups[sighting.id, sighting.subject if sighting.symptom else sighting.line.text.partition(":")[0]].append(
            sighting
        )
    for key in [key for key, group in groups.items() if not group[0].symptom][MOST_EXCEPTIONS:]:
        del groups[key]
    return list(groups.values())


def _finding(group: Sequence[Sighting], status: Status, at_least: bool) -> Finding:
    first = group[0]
    values = {
        name: value
        for sighting in reversed(group)
        if sighting.symptom is first.symptom
        for name, value in sighting.values.items()
    }
    evidence = [f"{_place(first.file, line)}: {line.text}" for line in sorted({first.line, *first.beside})]
    if len(group) > 1:
        evidence.append(_repeats(group, at_least))
    summary = _summary(first, values, status)
    ops = tuple(dict.fromkeys(sighting.values["op"] for sighting in group if "op" in sighting.values))
    location = Location(first.file, first.line.number)
    return Finding(
        first.id, status, summary, tuple(evidence), ops, values=values, location=location, is_from_log=True, area="log"
    )


def _summary(sighting: Sighting, values: Values, status: Status) -> str:
    if status is Status.SKIP and sighting.weight not in _WITHOUT_A_CAUSE:
        return sighting.line.text  # Its own summary would claim to be the cause.
    summary = sighting.symptom.summary(values) if sighting.symptom else _about_exception(sighting)
    if status is not Status.PASS:
        return summary
    if sighting.weight is not Weight.HARMLESS:
        return f"The job continued after this: {summary}"
    return f"This did not stop the job: {summary}" if sighting.symptom and sighting.symptom.explains else summary


def _place(file: str, line: Line) -> str:
    who = " ".join(filter(None, [line.rank and f"rank {line.rank}", line.host and f"on {line.host}"]))
    return f"{file}:{line.number}" + (f" ({who})" if who else "")


def _repeats(group: Sequence[Sighting], at_least: bool) -> str:
    count = f"{len(group)} such lines"
    parts = [f"At least {count}" if at_least else count]
    if ranks := sorted({sighting.line.rank for sighting in group} - {""}, key=int):
        parts.append(f"{'ranks' if len(ranks) > 1 else 'rank'} {listing(ranks, 9)}")
    if hosts := sorted({sighting.line.host for sighting in group} - {""}):
        parts.append(f"on {listing(hosts, 6)}")
    if len(files := {sighting.file for sighting in group}) > 1:
        parts.append(f"in {len(files)} files")
    return ", ".join(parts)


def _about_exception(sighting: Sighting) -> str:
    said, frames = first_line(sighting.line.text), sighting.frames
    own = [frame for frame in frames if not frame.package]
    if not frames:
        return f"{said}."
    if not frames[-1].package:
        return f"{said}. It was raised in your code, at {own[-1].path}:{own[-1].line}."
    called = f", called from your code at {own[-1].path}:{own[-1].line}" if own else ""
    return f"{said}. It was raised in {frames[-1].package}{called}."
