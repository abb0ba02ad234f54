"""Judging facts with no probe, for hardware and places that the test machine lacks."""

import functools
import json
from pathlib import Path

from dsdoctor._util.records import from_json
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts
from dsdoctor.findings import Status
from dsdoctor.plugins import load_plugins

MACHINES = json.loads((Path(__file__).parents[1] / "data/machines.json").read_text())
BASE = MACHINES.pop("base")
builtin_registry = functools.cache(load_plugins)


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{name: merged(base.get(name), value) for name, value in changes.items()}}


def report_on(name="a100", /, *, registry=None, only=(), skip=(), strict=False, **changes):
    facts = from_json(Facts, merged(merged(BASE, MACHINES[name]), changes))
    selection = Selection(frozenset(only), frozenset(skip))
    return judge(facts, registry or builtin_registry(), Redactor({}), selection, strict)


def problems(report):
    return {finding.id: finding.status.value for finding in report.problems}


def skipped(report):
    return [finding for finding in report.findings if finding.status is Status.SKIP]


def advice(report):
    """Every command of the first problem's fixes."""
    return "\n".join(command for fix in report.problems[0].fixes for command in fix.commands)
