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
    logs: Mapping[str, int] = field(default_factory=dict)  # With their numbers of lines.
    clues: Mapping[str, str] = field(default_factory=dict)
    damaged: tuple[str, ...] = ()  # Logs that could be read only in part.

    @property
    def followed(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.status is Status.SKIP)

    @property
    def harmless(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.status is Status.PASS)

    @property
    def headline(self) -> str:
        if self.cause is None:
            return "The log shows no failure." if any(self.logs.values()) else "The log is empty."
        if self.verdict is Verdict.UNKNOWN:
            return f"The job failed, for no cause that dsdoctor knows. {self.cause.summary}"
        return self.cause.summary

    @property
    def footnotes(self) -> dict[str, str]:
        notes = {"Read": f"{listing(self.logs)} ({sum(self.logs.values()):,} lines)"}
        if self.damaged:
            notes["Cut short or damaged, and read up to there"] = listing(self.damaged)
        if self.cause is None and "ends_at_start_up" in self.clues:
            notes["It ends as DeepSpeed starts. If the job hangs there, a stale lock is the usual cause"] = (
                "dsdoctor explain ops.stale-lock"
            )
        if self.cause is None:
            notes["If the job hangs, run there"] = "dsdoctor check -- COMMAND"
        elif self.cause.fixes:
            notes["To confirm it and get exact commands, run there"] = "dsdoctor check -- COMMAND"
        return notes

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        return {
            **{name: document[name] for name in ("schema", "verdict", "findings")},
            "facts": {"logs": dict(self.logs), "clues": dict(self.clues), "damaged": list(self.damaged)},
        }
