"""Judges configurations by reading alone, with the checks that `check` has for a launch."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dsdoctor.engine import judge
from dsdoctor.facts import Facts
from dsdoctor.findings import Finding
from dsdoctor.job import Job
from dsdoctor.plan import Plan
from dsdoctor.plugins import load_plugins
from dsdoctor.reading.launch_json import LaunchFile
from dsdoctor.reading.plans import plans_of_configurations
from dsdoctor.report import Report, Verdict
from dsdoctor.selection import Selection
from dsdoctor.target import Target

REVIEWED = ("launch.debugger", "launch.command", "launch.flags", "launch.arguments")


@dataclass(frozen=True)
class Review(Report):
    file: str = ""
    names: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        if self.cause:
            return self.cause.summary
        count = len(self.names)
        return f"Nothing stops the {count} Python launch configuration{'s' * (count != 1)} in {self.file}."

    @property
    def footnotes(self) -> dict[str, str]:
        return {"To judge one as a job": "dsdoctor check --launch-json FILE --name NAME"}


def problems_of(plans: Sequence[Plan], checks: Sequence[str]) -> list[Finding]:
    registry = load_plugins().with_checks(lambda check: check.name in checks)
    reports = (
        judge(Facts(plan.redacted_job, plan.target), registry, plan.redactor, Selection(), strict=False)
        for plan in plans
    )
    return [finding for report in reports for finding in report.problems]


def review(file: LaunchFile, name: str | None, python: str | None, env: Mapping[str, str]) -> Review:
    entries = file.launches if name is None else [file.launch_named(name)]
    plans = plans_of_configurations(Job(is_static=True), file, file.launches, python, env)
    users = collections.defaultdict(list)
    for plan in (plan for plan in plans if plan.job.launch and plan.job.launch.port and plan.job.debugging):
        users[plan.job.launch.port].append(plan.job.debugging.name)  # type: ignore[union-attr]
    chosen = []
    for entry, plan in zip(file.launches, plans, strict=True):
        assert plan.job.launch and plan.job.debugging
        sharing = users.get(plan.job.launch.port, [])
        debugging = replace(
            plan.job.debugging,
            shares_port_with=sharing[0] if sharing[1:] and sharing[0] != plan.job.debugging.name else "",
        )
        chosen += [replace(plan, job=replace(plan.job, debugging=debugging))] * any(entry is each for each in entries)
    findings = sorted(problems_of(chosen, REVIEWED), key=lambda each: each.status.rank)
    names = tuple(str(entry.value.get("name", "")) for entry in entries)
    verdict = Verdict.of(each.status for each in findings)
    return Review(verdict, tuple(findings), (), Facts(Job(), Target("", "", file.workspace)), file.name, names)
