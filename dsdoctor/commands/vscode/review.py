"""Reviews configurations without running them, with the launch checks that `check` uses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from dsdoctor._util.phrases import plural
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.findings import Finding
from dsdoctor.job.debug_configuration import Editor
from dsdoctor.job.jobs import port_of_configuration, read_configurations
from dsdoctor.job.plan import Plan, plan_of
from dsdoctor.knowledge.coverage import Part
from dsdoctor.plugins import Tag, load_plugins
from dsdoctor.report import Report, Verdict


@dataclass(frozen=True)
class Review(Report):
    file: str = ""
    names: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        if self.cause:
            return self.cause.summary
        return f"Nothing stops the {plural(len(self.names), 'Python launch configuration')} in {self.file}."

    @property
    def not_judged(self) -> tuple[Part, ...]:
        return tuple(Part)  # It reads the configurations, and none of their jobs.

    @property
    def footnotes(self) -> dict[str, str]:
        return {"To check the job of a configuration": "dsdoctor check --launch-json FILE --name NAME"}


def problems_of(plans: Iterable[Plan], tag: Tag) -> list[Finding]:
    registry = load_plugins().with_checks(lambda check: tag in check.tags)
    reports = (
        judge(Facts(plan.job, plan.target), registry, plan.redactor, Selection(), strict=False) for plan in plans
    )
    return [finding for report in reports for finding in report.problems]


def review(editor: Editor, name: str | None) -> Review:
    file = editor.file
    entries = file.launches if name is None else [file.launch_named(name)]
    names = tuple(str(entry.value.get("name", "")) for entry in entries)
    first_users = {port_of_configuration(editor, entry): entry for entry in reversed(file.launches)}
    plans = []
    for entry, reading in zip(entries, read_configurations(Job(is_static=True), editor, entries), strict=True):
        job = reading.job
        assert job.launch and job.debugging
        if job.launch.port and (first := first_users[job.launch.port]) is not entry:
            job = replace(job, debugging=replace(job.debugging, shares_port_with=str(first.value.get("name", ""))))
        plans.append(plan_of(replace(reading, job=job), None, editor.env))
    findings = sorted(problems_of(plans, Tag.DEBUG_CONFIGURATION), key=lambda finding: finding.status.rank)
    verdict = Verdict.of(finding.status for finding in findings)
    return Review(verdict, tuple(findings), (), Facts(Job(), Target("", "", file.workspace)), file.name, names)
