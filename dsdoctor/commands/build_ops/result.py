"""The result of `build-ops`: a report whose table says what happened to each op."""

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
        if self.cause:
            return self.cause.summary
        if self.op_install.action is InstallAction.REMOVE:
            return self._removal_headline
        names = listing(self.op_install.ops)
        if not names:
            return "There is nothing to build."
        if self.op_install.wheel:
            return f"Made a DeepSpeed wheel with {names}."
        return f"Installed {names} as prebuilt, so jobs skip that compilation."

    @property
    def _removal_headline(self) -> str:
        job, removed = self.facts.job, self.op_install.ops
        if job.all_ops or not job.ops:
            if removed:
                return f"Removed {listing(removed)}. DeepSpeed is as it was before build-ops."
            return "There is nothing to remove: build-ops has installed no op here."
        sentences = [f"Removed {listing(removed)}." if removed else "Nothing was removed."]
        if not_ours := [op for op in job.ops if op not in removed]:
            sentences.append(f"build-ops has not installed {listing(not_ours)}.")
        return " ".join(sentences)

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
        return OpState(op.name, _source_of(build), _state_of_built(op, build), True)
    related = {op.name, *op.needs}
    reasons = [finding.id for finding in problems if finding.status is Status.WARN and related & set(finding.ops)]
    if checked.blocked_by:
        state = checked.state
    elif reasons and not checked.works:
        state = f"left out: {listing(reasons)}"
    else:
        state = "left out"
    return OpState(op.name, "none", state, False, checked.blocked_by)


def _source_of(build: Build) -> str:
    if build.origin is BuildOrigin.CACHE:
        return "op cache"
    return "lean build" if build.lean else "stock build"


def _state_of_built(op: Op, build: Build) -> str:
    state = PROOFS[op.proof] if op.proof and not build.not_run_because else f"built, not run: {build.not_run_because}"
    if build.origin is BuildOrigin.COMPILED:
        state += f" ({build.seconds:.0f} s)"
    if build.fell_back_at:
        state += f"; the lean build did not {build.fell_back_at}"
    return state
