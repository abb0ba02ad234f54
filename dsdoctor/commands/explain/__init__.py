"""`dsdoctor.explain`, which the command of that name is a thin layer over."""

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
        raise UsageError(f"{diagnosis.binary[0]} is not a log: it holds binary data")
    if diagnosis.damaged and not any(diagnosis.lines.values()):
        raise UsageError(f"{diagnosis.damaged[0]} is cut short or damaged before its first line")
    findings = []
    for each in diagnosis.findings():
        findings += with_fixes(each, registry, situation_in(diagnosis.clues, each.values), redactor)
    findings = sorted([*findings, *broken_plugins(registry, redactor)], key=lambda each: each.status.rank)
    verdict = Verdict.of(each.status for each in findings)
    no_facts = Facts(Job(), Target("", "", ""))
    return Explanation(
        verdict, tuple(findings), (), no_facts, diagnosis.lines, diagnosis.clues, tuple(diagnosis.damaged)
    )
