"""What `explain` prints: a log's cause with its deciding lines, or a problem's page."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TextIO

from rich.text import Text

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.phrases import plural, shortened
from dsdoctor._util.records import to_json
from dsdoctor.commands.explain.page import Page
from dsdoctor.commands.explain.result import Explanation
from dsdoctor.findings import Finding, Fix, Safety
from dsdoctor.render import markdown
from dsdoctor.render.text import INDENT, Sheet
from dsdoctor.report import Verdict

WORDS = {Verdict.READY: "NO FAILURE", Verdict.BLOCKED: "CAUSE", Verdict.UNKNOWN: "UNKNOWN"}
# Without -v, these limits keep the report of one fault within 24 lines of 100 columns.
COLUMNS = 100
MOST_ROWS_OF_AUTOMATIC_FIX = 5
MOST_ROWS_OF_MANUAL_FIX = 10
MOST_BRIEF = 2  # The errors that are listed as not the cause.
BRIEF_SUMMARY = 84  # The characters shown of each of them.


def write(report: Explanation, stream: TextIO, verbose: bool) -> None:
    if not verbose:
        report = replace(report, findings=tuple(map(_with_a_short_fix, report.findings)))
    sheet = Sheet(stream, verbose, shows_evidence=True)
    sheet.verdict(report, WORDS[report.verdict])
    for finding in report.problems[1:]:
        sheet.problem(report, finding)
    if verbose:
        _list_in_full(sheet, report, "Not the cause", report.followed)
    else:
        _list_briefly(sheet, report, "Not the cause", report.followed)
    if verbose or report.cause is None:
        _list_in_full(sheet, report, "Harmless", report.harmless, with_evidence=verbose)
    sheet.footer(report)
    sheet.print()


def _with_a_short_fix(finding: Finding) -> Finding:
    """Replaces a long list of commands with `dsdoctor fix`, or else leaves the list for -v."""
    if not finding.fixes:
        return finding
    fix = finding.fixes[0]
    rows = sum(1 + len(command) // COLUMNS for command in fix.commands)
    if fix.actions and rows > MOST_ROWS_OF_AUTOMATIC_FIX:
        title = f"{fix.title}. On the job's machine, with its launch command, run"
        fix = Fix(title, ("dsdoctor fix -- COMMAND",), Safety.MANUAL)
    elif rows > MOST_ROWS_OF_MANUAL_FIX:
        fix = replace(fix, commands=(f"# Add -v to see the {plural(len(fix.commands), 'command')}.",))
    return replace(finding, fixes=(fix,))


def _list_in_full(
    sheet: Sheet, report: Explanation, title: str, findings: Sequence[Finding], with_evidence: bool = True
) -> None:
    if findings:
        sheet.blank()
        sheet.paragraph(Text(), title, "bold")
    for finding in sorted(findings, key=_position):
        sheet.paragraph(Text(f"  {_line_of(finding, report)}: ", "dim"), finding.summary)
        if with_evidence:
            sheet.evidence(finding)


def _list_briefly(sheet: Sheet, report: Explanation, title: str, findings: Sequence[Finding]) -> None:
    """Shows the findings that a reader would most easily mistake for the cause, on one line each."""
    shown = [replace(finding, summary=shortened(finding.summary, BRIEF_SUMMARY)) for finding in findings[:MOST_BRIEF]]
    if len(findings) > len(shown):
        title += f" ({len(shown)} of {len(findings)})"
    _list_in_full(sheet, report, title, shown, with_evidence=False)


def _position(finding: Finding) -> tuple[str, int]:
    assert finding.location
    return finding.location.file, finding.location.line or 0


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
    for title, items in (("In a log", page.symptoms), ("Checks that find it", page.checks)):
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
    if page.symptoms:
        blocks += ["In a log:", markdown.fenced("\n".join(page.symptoms))]
    for fix in page.fixes:
        blocks += [f"**Fix:** {markdown.escape(fix.title)}", markdown.fenced("\n".join(fix.commands), "sh")]
    return "\n\n".join(blocks)
