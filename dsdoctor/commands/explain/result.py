"""The result of `explain`. `blocked` is a cause found, `unknown` a failure without one, and `ready` no failure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsdoctor._util.phrases import listing
from dsdoctor.findings import Finding, Status
from dsdoctor.report import Report, Verdict


@dataclass(frozen=True)
class Explanation(Report):
    logs: Mapping[str, int] = field(default_factory=dict)  # The number of lines in each log.
    clues: Mapping[str, str] = field(default_factory=dict)
    damaged: tuple[str, ...] = ()  # Logs that could be read only in part.

    @property
    def followed(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status is Status.SKIP)

    @property
    def harmless(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status is Status.PASS)

    @property
    def headline(self) -> str:
        if self.cause is None:
            return "The log shows no failure." if any(self.logs.values()) else "The log is empty."
        if self.verdict is Verdict.UNKNOWN:
            return f"The job failed, and dsdoctor does not know the cause. {self.cause.summary}"
        return self.cause.summary

    @property
    def footnotes(self) -> dict[str, str]:
        notes = {"Read": f"{listing(self.logs)} ({sum(self.logs.values()):,} lines)"}
        if self.damaged:
            notes["Cut short or damaged, so read only in part"] = listing(self.damaged)
        if self.cause is None and "ends_at_start_up" in self.clues:
            notes["The log ends as DeepSpeed starts. If the job hangs there, a stale lock is the usual cause"] = (
                "dsdoctor explain ops.stale-lock"
            )
        if self.cause is None:
            notes["If the job hangs, run on its machine"] = "dsdoctor check -- COMMAND"
        elif self.cause.fixes:
            notes["For exact commands, run on the job's machine"] = "dsdoctor check -- COMMAND"
        return notes

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        return {
            **{name: document[name] for name in ("schema", "verdict", "findings")},
            "facts": {"logs": dict(self.logs), "clues": dict(self.clues), "damaged": list(self.damaged)},
        }
