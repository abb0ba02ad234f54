"""The result of a check, which every format renders."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from dsdoctor.errors import NotReady
from dsdoctor.facts import Facts, Op
from dsdoctor.findings import Finding, Status
from dsdoctor.phrases import listing
from dsdoctor.records import to_json

SCHEMA = 1
SOURCES = {"prebuilt": "prebuilt", "cached": "JIT cache", "jit": "to compile", "python": "Python", "absent": "none"}
PROOFS = {"loaded": "loaded", "stepped": "loaded, takes a step", "compared": "loaded, numbers match torch"}


class Verdict(str, Enum):
    READY = "ready"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class OpState:
    """A row of the table of ops. It claims only what was tried."""

    name: str
    source: str
    state: str
    works: bool
    blocked_by: tuple[str, ...] = ()

    @classmethod
    def of(cls, op: Op, blocked_by: tuple[str, ...], broken: bool) -> OpState:
        if blocked_by or broken:
            state = f"blocked by {listing(blocked_by)}" if blocked_by else "not usable here"
        elif op.proof:
            state = ("built and " if op.source == "jit" else "") + PROOFS[op.proof]
        elif op.source == "jit":
            state = "toolchain works, sources not tried" if op.untranslated else "should build"
            state += ", replacing an outdated build" if op.outdated else ""
        else:
            state = "loaded" if op.source == "python" else f"not loaded before {listing(op.needs)} is built"
        return cls(op.name, SOURCES[op.source], state, not (blocked_by or broken), blocked_by)


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    findings: tuple[Finding, ...]  # Root cause first.
    ops: tuple[OpState, ...]
    facts: Facts

    @property
    def exit_status(self) -> int:
        return {Verdict.READY: 0, Verdict.BLOCKED: 1, Verdict.UNKNOWN: 3}[self.verdict]

    @property
    def problems(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.status not in (Status.PASS, Status.SKIP))

    @property
    def cause(self) -> Finding | None:
        """The thing to mend first, unless the verdict is `ready`."""
        return None if self.verdict is Verdict.READY else self.problems[0]

    @property
    def headline(self) -> str:
        if self.cause:
            return self.cause.summary
        hides_a_fault = not self.facts.job.all_ops and not all(op.works for op in self.ops)
        if hides_a_fault or not self.facts.deepspeed:
            return "Nothing that was selected fails; other findings were left out."
        if self.facts.job.trains:
            return f"Training should start here, on the {self.facts.deepspeed.accelerator} accelerator."
        return f"{listing(op.name for op in self.ops if op.works)} should load here."

    @property
    def footnotes(self) -> dict[str, str]:
        return {"Target": f"{self.facts.target.python} ({self.facts.target.chosen_by})"}

    def raise_unless_ready(self) -> None:
        if self.verdict is not Verdict.READY:
            raise NotReady(self)

    def to_json(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        fields = ("id", "status", "summary", "evidence", "fixes", "area", "check", "ops")
        return {
            "schema": SCHEMA,
            "verdict": self.verdict.value,
            "findings": [{name: to_json(getattr(each, name)) for name in fields} for each in self.findings],
            "ops": to_json(self.ops),
            "facts": to_json(self.facts),
        }
