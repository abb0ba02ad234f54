"""From all that the logs show to one cause, what merely followed it, and what was harmless."""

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
    fatal = [each for each in _promoted(sightings) if not each.is_survived and each.weight is not Weight.HARMLESS]
    explained = {id for each in fatal if each.symptom for id in each.symptom.explains}
    groups = sorted(_grouped(fatal), key=lambda group: (group[0].id in explained, group[0].weight))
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
    reported = {each.id for each in fatal}
    scares = [each for each in sightings if each.id not in reported or (each.is_survived and not each.symptom)]
    return findings + [_finding(group, Status.PASS, at_least) for group in _grouped(scares)]


def each_symptom(sightings: Sequence[Sighting]) -> list[Finding]:
    """For output that is known to have ended in a failure. Errors that match no symptom are left out."""
    matched = [each for each in _promoted(sightings) if each.symptom]
    explained = {id for each in matched if each.symptom for id in each.symptom.explains}
    groups = sorted(_grouped(matched), key=lambda group: (group[0].id in explained, group[0].weight))
    return [_finding(group, Status.FAIL, at_least=False) for group in groups]


def _promoted(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    """A message that explains a failure which was seen too is a cause, whatever its own weight."""
    failures = {each.id for each in sightings if not each.is_survived and each.weight is not Weight.HARMLESS}
    for each in sightings:
        if each.symptom and failures.intersection(each.symptom.explains):
            yield replace(
                each,
                weight=Weight.CAUSE,
                is_survived=False,
                is_warning_or_destructor=each.is_warning_or_destructor or each.weight > Weight.GENERAL,
            )
        else:
            yield each


def _is_independent(other: Sighting, cause: Sighting) -> bool:
    """A traceback has one cause, unless its error lists several faults."""
    if other.subject and cause.subject:
        return True
    is_one_traceback = other.chain is not None and (other.file, other.chain) == (cause.file, cause.chain)
    return other.weight is Weight.CAUSE and (not is_one_traceback or bool(other.subject or cause.subject))


def _without_headings(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    """The line that introduces a list, or a complaint without its key, adds nothing to the faults that are named."""
    itemised = {each.id for each in sightings if each.subject}
    for each in sightings:
        lacks_its_subject = each.symptom and each.symptom.one_per and not each.subject
        if not (lacks_its_subject and each.id in itemised):
            yield each


def _grouped(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """By problem, in the order of each one's best sighting, which comes first in its group."""
    groups = collections.defaultdict[tuple[str, str], list[Sighting]](list)
    for each in sorted(_without_headings(sightings), key=lambda each: (each.weight, each.is_warning_or_destructor)):
        groups[each.id, each.subject if each.symptom else each.line.text.partition(":")[0]].append(each)
    for key in [key for key, group in groups.items() if not group[0].symptom][MOST_EXCEPTIONS:]:
        del groups[key]
    return list(groups.values())


def _finding(group: Sequence[Sighting], status: Status, at_least: bool) -> Finding:
    first = group[0]
    values = {
        name: value for each in reversed(group) if each.symptom is first.symptom for name, value in each.values.items()
    }
    evidence = [f"{_place(first.file, line)}: {line.text}" for line in sorted({first.line, *first.beside})]
    if len(group) > 1:
        evidence.append(_repeats(group, at_least))
    summary = _summary(first, values, status)
    ops = tuple(dict.fromkeys(each.values["op"] for each in group if "op" in each.values))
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
        return f"The job went on after this: {summary}"
    return f"Not what stopped the job: {summary}" if sighting.symptom and sighting.symptom.explains else summary


def _place(file: str, line: Line) -> str:
    who = " ".join(filter(None, [line.rank and f"rank {line.rank}", line.host and f"on {line.host}"]))
    return f"{file}:{line.number}" + (f" ({who})" if who else "")


def _repeats(group: Sequence[Sighting], at_least: bool) -> str:
    parts = [f"{'At least ' if at_least else ''}{len(group)} such lines"]
    if ranks := sorted({each.line.rank for each in group} - {""}, key=int):
        parts.append(f"{'ranks' if len(ranks) > 1 else 'rank'} {listing(ranks, 9)}")
    if hosts := sorted({each.line.host for each in group} - {""}):
        parts.append(f"on {listing(hosts, 6)}")
    if len(files := {each.file for each in group}) > 1:
        parts.append(f"in {len(files)} files")
    return ", ".join(parts)


def _about_exception(sighting: Sighting) -> str:
    said, frames = first_line(sighting.line.text), sighting.frames
    own = [frame for frame in frames if not frame.package]
    if not frames:
        return f"{said}."
    if not frames[-1].package:
        return f"{said}. It arose in your code, at {own[-1].path}:{own[-1].line}."
    called = f", called from your code at {own[-1].path}:{own[-1].line}" if own else ""
    return f"{said}. It arose in {frames[-1].package}{called}."
