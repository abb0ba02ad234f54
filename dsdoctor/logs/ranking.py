"""From all that the logs show to one cause, what merely followed it, and what was harmless."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dsdoctor.findings import Finding, Status
from dsdoctor.job import Location
from dsdoctor.logs.sightings import Sighting
from dsdoctor.phrases import first_line, listing
from dsdoctor.symptoms import Weight

MOST_EXCEPTIONS = 4


def ranked(sightings: Sequence[Sighting], at_least: bool) -> list[Finding]:
    """The cause comes first. `at_least` says that there were more repeats than were counted."""
    fatal = [each for each in _promoted(sightings) if not each.is_survived and each.weight is not Weight.HARMLESS]
    explained = {id for each in fatal if each.symptom for id in each.symptom.explains}
    groups = sorted(_grouped(fatal), key=lambda group: (group[0].id in explained, group[0].weight))
    findings = []
    for group in groups:
        first, cause = group[0], groups[0][0]
        if group is groups[0]:
            is_known = first.weight not in (Weight.UNEXPLAINED, Weight.ECHO)
            findings.append(_finding(group, Status.FAIL if is_known else Status.UNKNOWN, at_least))
        elif first.weight is Weight.CAUSE and first.id not in explained and not _is_one_traceback(first, cause):
            findings.append(_finding(group, Status.FAIL, at_least))
        else:
            findings.append(_finding(group, Status.SKIP, at_least))
    reported = {each.id for each in fatal}
    scares = [each for each in sightings if each.id not in reported or (each.is_survived and not each.symptom)]
    return findings + [_finding(group, Status.PASS, at_least) for group in _grouped(scares)]


def _promoted(sightings: Sequence[Sighting]) -> Iterator[Sighting]:
    failures = {each.id for each in sightings if not each.is_survived and each.weight is not Weight.HARMLESS}
    for each in sightings:
        if each.symptom and failures.intersection(each.symptom.explains):
            yield replace(
                each,
                weight=Weight.CAUSE,
                is_survived=False,
                is_afterthought=each.is_afterthought or each.weight > Weight.GENERAL,
            )
        else:
            yield each


def _is_one_traceback(one: Sighting, other: Sighting) -> bool:
    return one.chain is not None and (one.file, one.chain) == (other.file, other.chain)


def _grouped(sightings: Sequence[Sighting]) -> list[list[Sighting]]:
    """By problem, in the order of each one's best sighting, which comes first in its group."""
    groups = collections.defaultdict[tuple[str, str], list[Sighting]](list)
    for each in sorted(sightings, key=lambda each: (each.weight, each.is_afterthought)):
        groups[each.id, "" if each.symptom else each.line.text.partition(":")[0]].append(each)
    exceptions = [key for key in groups if key[1]]
    return [group for key, group in groups.items() if key not in exceptions[MOST_EXCEPTIONS:]]


def _finding(group: Sequence[Sighting], status: Status, at_least: bool) -> Finding:
    first = group[0]
    values = {
        name: value for each in reversed(group) if each.symptom is first.symptom for name, value in each.values.items()
    }
    summary = first.symptom.summary(values) if first.symptom else _about_exception(first)
    if status is Status.SKIP and first.weight not in (Weight.UNEXPLAINED, Weight.ECHO):
        summary = first.line.text  # Its own summary would claim to be the cause.
    if status is Status.PASS and first.weight is not Weight.HARMLESS:
        summary = f"The job went on after this: {summary}"
    if first.symptom and status is Status.PASS and first.symptom.explains and first.weight is Weight.HARMLESS:
        summary = f"Not what stopped the job: {summary}"
    lines = sorted({first.line, *first.beside})
    evidence = [f"{first.place_of(line)}: {line.text}" for line in lines]
    evidence += _repeats(group, at_least)
    ops = tuple(dict.fromkeys(each.values["op"] for each in group if "op" in each.values))
    location = Location(first.file, first.line.number)
    return Finding(
        first.id, status, summary, tuple(evidence), ops, values=values, location=location, is_from_log=True, area="log"
    )


def _repeats(group: Sequence[Sighting], at_least: bool) -> list[str]:
    if len(group) == 1:
        return []
    ranks = sorted({each.line.rank for each in group} - {""}, key=int)
    hosts, files = sorted({each.line.host for each in group} - {""}), {each.file: None for each in group}
    where = [
        *[f"rank{'s' * (len(ranks) > 1)} {listing(ranks, 9)}"] * bool(ranks),
        *[f"on {listing(hosts, 6)}"] * bool(hosts),
        *[f"in {len(files)} files"] * (len(files) > 1),
    ]
    return [", ".join([f"{'At least ' * at_least}{len(group)} such lines", *where])]


def _about_exception(sighting: Sighting) -> str:
    said, frames = first_line(sighting.line.text), sighting.frames
    own = [frame for frame in frames if not frame.package]
    if not frames:
        return f"{said}."
    if not frames[-1].package:
        return f"{said}. It arose in your code, at {own[-1].path}:{own[-1].line}."
    called = f", called from your code at {own[-1].path}:{own[-1].line}" if own else ""
    return f"{said}. It arose in {frames[-1].package}{called}."
