"""The result of `fix` and `install`: the last check, with the steps that were planned or taken."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any

from dsdoctor._util.phrases import plural
from dsdoctor._util.records import to_json
from dsdoctor.commands.fix.session import Session
from dsdoctor.commands.fix.steps import Outcome, Step
from dsdoctor.findings import Finding
from dsdoctor.job import env_file
from dsdoctor.report import Report, Table


@dataclass(frozen=True)
class RepairReport(Report):
    steps: Sequence[Step] = ()
    env_file: str = ""  # Its path, if the verdict holds only with that file applied.
    says: str = ""
    more_tables: Sequence[Table] = ()
    moved_aside: Sequence[str] = ()  # Where files now are that may be the user's, and were in the way of a rollback.

    @classmethod
    def of(cls, report: Report, session: Session, says: str = "") -> RepairReport:
        runner = session.runner
        path = os.path.join(runner.cwd, env_file.NAME) if env_file.is_pending(runner.cwd, runner.env) else ""
        facts = report.facts
        return cls(
            report.verdict,
            report.findings,
            report.ops,
            facts,
            session.steps,
            path,
            says or report.headline,
            report.tables,
            session.moved_aside,
        )

    @property
    def headline(self) -> str:
        done = sum(step.outcome is Outcome.DONE for step in self.steps)
        is_waiting = any(step.outcome is Outcome.PLANNED for step in self.steps)
        sentences = [f"After {plural(done, 'step')}: {self.says}" if done else self.says]
        if self.cause:
            sentences.append("The plan was not applied." if is_waiting else "Only manual fixes remain.")
        if self.env_file:
            sentences.append(f"Source {env_file.NAME} first.")
        return " ".join(sentences)

    def fix_command(self, finding: Finding) -> str:
        """`fix` has just run, so the report shows the steps by hand."""
        return ""

    @property
    def tables(self) -> list[Table]:
        rows = [(step.outcome.value, step.title + (f": {step.reason}" if step.reason else "")) for step in self.steps]
        return [*self.more_tables, *([Table("Steps", ("Outcome", "Step"), rows)] if rows else [])]

    @property
    def footnotes(self) -> dict[str, str]:
        notes = dict(super().footnotes)
        if any(step.outcome is Outcome.DONE for step in self.steps):
            notes["To undo"] = f"dsdoctor fix --undo --python {quote(self.facts.target.python)}"
        if self.moved_aside:
            notes["Files that may be yours were moved to"] = os.path.commonpath(self.moved_aside)
        return notes | ({"Before the job, run": f". {quote(self.env_file)}"} if self.env_file else {})

    def to_json(self) -> dict[str, Any]:
        own = {
            "steps": to_json(list(self.steps)),
            "env_file": self.env_file or None,
            "moved_aside": list(self.moved_aside),
        }
        return {**super().to_json(), **own}
