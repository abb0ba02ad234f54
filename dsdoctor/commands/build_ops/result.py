"""The result of `build-ops`: a report whose table says what became of each op."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from dsdoctor._util.phrases import listing
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Build, Facts, Handover, Op
from dsdoctor.findings import Finding, Status
from dsdoctor.plugins import Registry
from dsdoctor.report import PROOFS, OpState, Report

# What a job needs beyond its ops does not bear on a build.
CHECKS = {
    "build": ("python.", "packages.installed", "packages.imports", "toolchain.", "ops.supported", "ops.build-ops"),
    "remove": ("python.probes", "ops.build-ops"),
}


@dataclass(frozen=True)
class BuildReport(Report):
    @property
    def handover(self) -> Handover:
        assert self.facts.handover
        return self.facts.handover

    @property
    def headline(self) -> str:
        done = self.handover
        names = listing(done.ops)
        if self.cause:
            return self.cause.summary
        if done.action == "remove":
            return (
                f"Removed {names}; DeepSpeed is as it was." if done.ops else "There is nothing of build-ops to remove."
            )
        if not done.ops:
            return "There is nothing to build."
        return f"Made a DeepSpeed wheel with {names}." if done.wheel else f"Installed {names}; jobs need not compile."

    @property
    def footnotes(self) -> dict[str, str]:
        notes = {"Wheel": self.handover.wheel, "Full log": self.handover.log, **super().footnotes}
        return {label: text for label, text in notes.items() if text}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "wheel": self.handover.wheel or None, "log": self.handover.log or None}


def judge_build(facts: Facts, registry: Registry, redactor: Redactor) -> BuildReport:
    assert facts.handover
    handover = facts.handover
    wanted = CHECKS["remove" if handover.action == "remove" else "build"]
    registry = registry.with_checks(lambda check: check.name.startswith(wanted) and check.can_judge(facts))
    report = judge(facts, registry, redactor, Selection(), strict=False)
    ops = tuple(
        _row(op, state, handover, report.problems) for op, state in zip(facts.ops or (), report.ops, strict=True)
    )
    return BuildReport(report.verdict, report.findings, ops, report.facts)


def _row(op: Op, checked: OpState, handover: Handover, problems: tuple[Finding, ...]) -> OpState:
    build = op.build or Build("asked")
    if op.source == "python":
        return replace(checked, state="nothing to compile")
    if op.name in handover.ops:
        source = {"cache": "op cache", "compiled": "lean build" if build.lean else "stock build"}[build.origin]
        proof = f"built, not run: {build.not_run_because}" if build.not_run_because else PROOFS[op.proof]
        took = f" ({build.seconds:.0f} s)" if build.origin == "compiled" else ""
        fallback = f"; the lean build did not {build.fell_back_at}" if build.fell_back_at else ""
        return OpState(op.name, source, proof + took + fallback, True)
    reasons = [each.id for each in problems if each.status is Status.WARN and {op.name, *op.needs} & set(each.ops)]
    if checked.blocked_by:
        state = checked.state
    else:
        state = f"left out: {listing(reasons)}" if reasons and not checked.works else "left out"
    return OpState(op.name, "none", state, False, checked.blocked_by)
