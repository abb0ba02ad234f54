"""The result of `smoke`: a report with the time of each stage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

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
        if self.cause or not run:
            return self.cause.summary if self.cause else "The tiny job was not started."
        proved = f"A tiny model trained, all-reduced, saved and reloaded on {run.ranks} rank{'s' * (run.ranks != 1)}."
        return f"{proved} {self._not_judged}".strip()

    @property
    def tables(self) -> list[Table]:
        stages = self.facts.smoke.stages if self.facts.smoke else ()
        rows = [(stage.name, f"{stage.seconds:.2f} s") for stage in stages]
        return [Table("Stages", ("Stage", "Time"), rows, "Each time is the slowest rank's.")] if rows else []

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "smoke": to_json(self.facts.smoke)}


def judge_smoke(facts: Facts, registry: Registry, redactor: Redactor) -> SmokeReport:
    if facts.smoke and facts.smoke.outcome is SmokeOutcome.PASSED:
        registry = registry.with_checks(lambda check: Tag.AFTER_SMOKE in check.tags)
    report = judge(facts, registry, redactor, Selection(), strict=False)
    # What is only a warning to `check` can keep the tiny job from starting, and then nothing is proved.
    verdict = Verdict.UNKNOWN if facts.smoke is None and report.verdict is Verdict.READY else report.verdict
    return SmokeReport(verdict, report.findings, report.ops, report.facts)
