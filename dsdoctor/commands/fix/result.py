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
class FixReport(Report):
    steps: Sequence[Step] = ()
    env_file: str = ""  # The path of dsdoctor.env, if the verdict is true only with that file loaded.
    summary: str = ""
    more_tables: Sequence[Table] = ()
    moved_aside: Sequence[str] = ()  # The new paths of files that a rollback moved, because they may be the user's.
    log: str = ""  # The path of the installers' output, if a step failed.

    @classmethod
    def of(cls, report: Report, session: Session, summary: str = "") -> FixReport:
        runner = session.runner
        path = os.path.join(runner.cwd, env_file.NAME) if env_file.is_pending(runner.cwd, runner.env) else ""
        has_failed_step = any(step.outcome is Outcome.ROLLED_BACK for step in session.steps)
        return cls(
            report.verdict,
            report.findings,
            report.ops,
            report.facts,
            session.steps,
            path,
            summary or report.headline,
            report.tables,
            session.moved_aside,
            session.log_path if has_failed_step else "",
        )

    @property
    def headline(self) -> str:
        done = sum(step.outcome is Outcome.DONE for step in self.steps)
        is_waiting = any(step.outcome is Outcome.PLANNED for step in self.steps)
        sentences = [f"After {plural(done, 'step')}: {self.summary}" if done else self.summary]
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
        tables = list(self.more_tables)
        if self.steps:
            rows = [(step.outcome.value, _title_and_reason(step)) for step in self.steps]
            tables.append(Table("Steps", ("Outcome", "Step"), rows))
        return tables

    @property
    def footnotes(self) -> dict[str, str]:
        notes = dict(super().footnotes)
        if any(step.outcome is Outcome.DONE for step in self.steps):
            notes["To undo"] = f"dsdoctor fix --undo --python {quote(self.facts.target.python)}"
        if self.moved_aside:
            notes["Files that may be yours were moved to"] = os.path.commonpath(self.moved_aside)
        if self.log:
            notes["Full log"] = self.log
        if self.env_file:
            notes["Before the job, run"] = f". {quote(self.env_file)}"
        return notes

    def to_json(self) -> dict[str, Any]:
        own = {
            "steps": to_json(list(self.steps)),
            "env_file": self.env_file or None,
            "moved_aside": list(self.moved_aside),
            "log": self.log or None,
        }
        return {**super().to_json(), **own}


def _title_and_reason(step: Step) -> str:
    return f"{step.title}: {step.reason}" if step.reason else step.title
