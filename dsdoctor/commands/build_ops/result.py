"""The result of `build-ops`: a report whose table says what became of each op."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from dsdoctor._util.phrases import listing
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Build, Facts, Op, OpInstallResult
from dsdoctor.facts.building import BuildOrigin, BuildReason, InstallAction
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, Status
from dsdoctor.plugins import Registry, Tag
from dsdoctor.report import PROOFS, OpState, Report


@dataclass(frozen=True)
class BuildReport(Report):
    @property
    def op_install(self) -> OpInstallResult:
        assert self.facts.op_install
        return self.facts.op_install

    @property
    def headline(self) -> str:
        done = self.op_install
        names = listing(done.ops)
        if self.cause:
            return self.cause.summary
        if done.action is InstallAction.REMOVE:
            return (
                f"Removed {names}; DeepSpeed is as it was." if done.ops else "There is nothing of build-ops to remove."
            )
        if not done.ops:
            return "There is nothing to build."
        return f"Made a DeepSpeed wheel with {names}." if done.wheel else f"Installed {names}; jobs need not compile."

    @property
    def footnotes(self) -> dict[str, str]:
        notes = {"Wheel": self.op_install.wheel, "Full log": self.op_install.log, **super().footnotes}
        return {label: text for label, text in notes.items() if text}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "wheel": self.op_install.wheel or None, "log": self.op_install.log or None}


def judge_build(facts: Facts, registry: Registry, redactor: Redactor) -> BuildReport:
    assert facts.op_install
    op_install = facts.op_install
    tag = Tag.REMOVE_OPS if op_install.action is InstallAction.REMOVE else Tag.BUILD_OPS
    registry = registry.with_checks(lambda check: tag in check.tags and check.can_judge(facts))
    report = judge(facts, registry, redactor, Selection(), strict=False)
    ops = tuple(
        _row(op, state, op_install, report.problems) for op, state in zip(facts.ops or (), report.ops, strict=True)
    )
    return BuildReport(report.verdict, report.findings, ops, report.facts)


def _row(op: Op, checked: OpState, op_install: OpInstallResult, problems: tuple[Finding, ...]) -> OpState:
    build = op.build or Build(BuildReason.ASKED)
    if op.source is OpSource.PYTHON:
        return replace(checked, state="nothing to compile")
    if op.name in op_install.ops:
        source = "lean build" if build.lean else "stock build"
        if build.origin is BuildOrigin.CACHE:
            source = "op cache"
        proof = (
            PROOFS[op.proof] if op.proof and not build.not_run_because else f"built, not run: {build.not_run_because}"
        )
        took = f" ({build.seconds:.0f} s)" if build.origin is BuildOrigin.COMPILED else ""
        fallback = f"; the lean build did not {build.fell_back_at}" if build.fell_back_at else ""
        return OpState(op.name, source, proof + took + fallback, True)
    reasons = [each.id for each in problems if each.status is Status.WARN and {op.name, *op.needs} & set(each.ops)]
    if checked.blocked_by:
        state = checked.state
    else:
        state = f"left out: {listing(reasons)}" if reasons and not checked.works else "left out"
    return OpState(op.name, "none", state, False, checked.blocked_by)
