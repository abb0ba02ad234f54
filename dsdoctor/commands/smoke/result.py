"""The result of `smoke`: a report with the time of each stage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dsdoctor._util.phrases import plural
from dsdoctor._util.records import to_json
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts
from dsdoctor.facts.training import SmokeOutcome
from dsdoctor.plugins import Registry, Tag
from dsdoctor.report import Report, Table, Verdict


@dataclass(frozen=True)
class SmokeReport(Report):
    @property
    def headline(self) -> str:
        run = self.facts.smoke
        if self.cause:
            return self.cause.summary
        if not run:
            return "The tiny job was not started."
        proved = f"A tiny model trained, all-reduced, saved and reloaded on {plural(run.ranks or 0, 'rank')}."
        return f"{proved} {self._not_judged}".strip()

    @property
    def tables(self) -> list[Table]:
        stages = self.facts.smoke.stages if self.facts.smoke else ()
        rows = [(stage.name, f"{stage.seconds:.2f} s") for stage in stages]
        if not rows:
            return []
        note = "Each row shows the time of the slowest rank."
        return [Table("Stages", ("Stage", "Time"), rows, note, is_detail=self.cause is not None)]

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "smoke": to_json(self.facts.smoke)}


def judge_smoke(facts: Facts, registry: Registry, redactor: Redactor) -> SmokeReport:
    if facts.smoke and facts.smoke.outcome is SmokeOutcome.PASSED:
        registry = registry.with_checks(lambda check: Tag.AFTER_SMOKE in check.tags)
    report = judge(facts, registry, redactor, Selection(), strict=False)
    # A mere warning can keep the tiny job from starting. Nothing is proved then, so the verdict is not "ready".
    verdict = Verdict.UNKNOWN if facts.smoke is None and report.verdict is Verdict.READY else report.verdict
    return SmokeReport(verdict, report.findings, report.ops, report.facts)
