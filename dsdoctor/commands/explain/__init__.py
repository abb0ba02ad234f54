"""`dsdoctor.explain`, which does the work of the `explain` command."""

from __future__ import annotations

import os

from dsdoctor._util.redact import Redactor
from dsdoctor.commands.explain.result import Explanation
from dsdoctor.engine.advice import broken_plugins, with_fixes
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.logs.clues import situation_in
from dsdoctor.logs.diagnosis import Diagnosis
from dsdoctor.logs.sources import files_in
from dsdoctor.plugins import load_plugins
from dsdoctor.report import Verdict


def explain(*logs: str | os.PathLike[str], text: str | None = None) -> Explanation:
    """Name the cause in a job's logs: files, folders, "-" for standard input, or `text`. It prints nothing."""
    if not logs and text is None:
        raise UsageError("give a log to explain")
    registry, redactor = load_plugins(), Redactor(os.environ)
    diagnosis = Diagnosis(registry.symptoms, redactor)
    for path in files_in(os.fspath(log) for log in logs):
        diagnosis.read_file(path)
    if text is not None:
        diagnosis.read_text("text", text)
    if not diagnosis.lines:
        raise UsageError(f"{diagnosis.binary[0]} is not a log: it contains binary data")
    if diagnosis.damaged and not any(diagnosis.lines.values()):
        raise UsageError(f"{diagnosis.damaged[0]} is cut short or damaged before its first line")
    findings = []
    for finding in diagnosis.findings():
        findings += with_fixes(finding, registry, situation_in(diagnosis.clues, finding.values), redactor)
    findings = sorted([*findings, *broken_plugins(registry, redactor)], key=lambda finding: finding.status.rank)
    verdict = Verdict.of(finding.status for finding in findings)
    no_facts = Facts(Job(), Target("", "", ""))
    return Explanation(
        verdict, tuple(findings), (), no_facts, diagnosis.lines, diagnosis.clues, tuple(diagnosis.damaged)
    )
