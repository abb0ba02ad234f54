"""Judging facts with no probe, for hardware and places that the test machine lacks."""

import functools
import json
import re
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
PLACEHOLDER = re.compile(
    r"(?<![\w$-])(COMMAND|DIR|FILE|HOST|IMAGE|KEY|MODEL|NAME|PACKAGE|PID|REQUIREMENT|SCRIPT|VALUE|VARIABLE|VERSION)\b(?!_)"
    r"|=''|/path/to"
)
builtin_registry = functools.cache(load_plugins)


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{name: merged(base.get(name), value) for name, value in changes.items()}}


def report_on(name="a100", /, *, registry=None, only=(), skip=(), strict=False, **changes):
    facts = from_json(Facts, merged(merged(BASE, MACHINES[name]), changes))
    selection = Selection(frozenset(only), frozenset(skip))
    report = judge(facts, registry or builtin_registry(), Redactor({}), selection, strict)
    assert_no_placeholder(report.to_json()["findings"])
    return report


def assert_no_placeholder(findings):
    """`check` knows the real values, so its first advice never leaves one for the user to fill in."""
    for finding in findings:
        for command in finding["fixes"][0]["commands"] if finding["fixes"] else ():
            assert not PLACEHOLDER.search(command), (finding["id"], command)


def problems(report):
    return {finding.id: finding.status.value for finding in report.problems}


def skipped(report):
    return [finding for finding in report.findings if finding.status is Status.SKIP]


def advice(report):
    """Every command of the first problem's fixes."""
    return "\n".join(command for fix in report.problems[0].fixes for command in fix.commands)
