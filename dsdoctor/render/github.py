"""GitHub Actions: an annotation for each problem, and the Markdown report as the step's summary."""

import os
import sys
from typing import TextIO

from dsdoctor.findings import Finding, Status
from dsdoctor.render import markdown
from dsdoctor.report import Report, Verdict

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def write(report: Report, stream: TextIO, verbose: bool) -> None:
    for finding in report.problems:
        stream.write(_annotation(finding))
    level = "notice" if report.verdict is Verdict.READY else "error"
    stream.write(f"::{level} title=dsdoctor%3A {report.verdict.value}::{report.headline.translate(_IN_MESSAGE)}\n")
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8", errors="backslashreplace") as summary:
                markdown.write(report, summary, verbose)
        except OSError as error:  # A container that lacks the runner's folder must not lose the verdict.
            print(f"dsdoctor: cannot write the step summary: {error.strerror}", file=sys.stderr)


def _annotation(finding: Finding) -> str:
    properties = {}
    if finding.location:
        workspace = os.path.join(os.environ.get("GITHUB_WORKSPACE") or os.getcwd(), "")
        properties["file"] = os.path.abspath(finding.location.file).removeprefix(workspace)
        if finding.location.line:
            properties["line"] = str(finding.location.line)
    properties["title"] = finding.id
    listed = ",".join(f"{name}={value.translate(_IN_PROPERTY)}" for name, value in properties.items())
    lines = [finding.summary]
    if finding.fixes:
        lines += [f"Fix: {finding.fixes[0].title}", *finding.fixes[0].commands]
    message = "\n".join(lines).translate(_IN_MESSAGE)
    level = "warning" if finding.status is Status.WARN else "error"
    return f"::{level} {listed}::{message}\n"
