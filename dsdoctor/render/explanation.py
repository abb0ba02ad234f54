"""What `explain` prints: a log's cause with its deciding lines, or a problem's page."""

import json
from typing import TextIO

from rich.text import Text

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.records import to_json
from dsdoctor.commands.explain.page import Page
from dsdoctor.commands.explain.result import Explanation
from dsdoctor.findings import Finding
from dsdoctor.render import markdown
from dsdoctor.render.text import INDENT, Sheet
from dsdoctor.report import Verdict

WORDS = {Verdict.READY: "NO FAILURE", Verdict.BLOCKED: "CAUSE", Verdict.UNKNOWN: "UNKNOWN"}


def write(report: Explanation, stream: TextIO, verbose: bool) -> None:
    sheet = Sheet(stream, verbose, shows_evidence=True)
    sheet.verdict(report, WORDS[report.verdict])
    for finding in report.problems[1:]:
        sheet.problem(report, finding)
    for title, findings in (("Not the cause", report.followed), ("Harmless", report.harmless)):
        if findings:
            sheet.blank()
            sheet.paragraph(Text(), title, "bold")
        for finding in sorted(
            findings, key=lambda each: (each.location and (each.location.file, each.location.line)) or ()
        ):
            sheet.paragraph(Text(f"  {_line_of(finding, report)}: ", "dim"), finding.summary)
            if verbose:
                sheet.evidence(finding)
    sheet.footer(report)
    sheet.print()


def _line_of(finding: Finding, report: Explanation) -> str:
    assert finding.location
    return str(finding.location) if len(report.logs) > 1 else f"line {finding.location.line}"


def write_page(page: Page, stream: TextIO, format: str) -> None:
    if format == "json":
        stream.write(json.dumps({"schema": SCHEMA, **to_json(page)}, indent=2) + "\n")
        return
    if format == "markdown":
        stream.write(page_in_markdown(page) + "\n")
        return
    sheet = Sheet(stream, verbose=True)
    sheet.paragraph(Text(), page.id, "bold")
    sheet.paragraph(Text(" " * INDENT), page.explanation)
    for title, items in (("In a log", page.symptoms), ("Found beforehand by", page.checks)):
        if items:
            sheet.blank()
            sheet.paragraph(Text(), title, "bold")
            sheet.unwrapped("\n".join(items), INDENT, "")
    for number, fix in enumerate(page.fixes):
        sheet.blank()
        sheet.fix("Or" if number else "Fix", fix)
    sheet.print()


def page_in_markdown(page: Page) -> str:
    blocks = [f"## {page.id}", markdown.escape(page.explanation)]
    blocks += ["In a log:", markdown.fenced("\n".join(page.symptoms))] * bool(page.symptoms)
    for fix in page.fixes:
        blocks += [f"**Fix:** {markdown.escape(fix.title)}", markdown.fenced("\n".join(fix.commands), "sh")]
    return "\n\n".join(blocks)
