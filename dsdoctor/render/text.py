"""The report for a terminal: the verdict and what to do first, then the rest."""

import textwrap
from itertools import groupby
from typing import TextIO

from rich.text import Text

from dsdoctor.findings import Finding, Fix, Safety, Status
from dsdoctor.plugins import area_rank
from dsdoctor.render.console import make_console
from dsdoctor.report import Report, Table, Verdict

BADGES = {
    Verdict.READY: "bold black on green",
    Verdict.BLOCKED: "bold white on red",
    Verdict.UNKNOWN: "bold black on yellow",
}
MARKS = {
    Status.FAIL: ("FAIL", "bold red"),
    Status.UNKNOWN: ("????", "bold yellow"),
    Status.WARN: ("warn", "yellow"),
    Status.SKIP: ("skip", "dim"),
    Status.PASS: ("ok", "green"),
}
SAFETY_NOTES = {Safety.SAFE: "", Safety.CONFIRM: " (changes the environment)", Safety.MANUAL: ""}
INDENT = 6


def write(report: Report, stream: TextIO, verbose: bool) -> None:
    sheet, job = Sheet(stream, verbose), report.facts.job
    sheet.verdict(report, report.verdict.value.upper())
    for finding in report.advised:
        if finding is not report.cause:
            sheet.problem(report, finding)
    # After a failure the reader needs its fix, so the rest is kept short.
    is_brief = report.cause is not None and not verbose
    if is_brief:
        sheet.areas_in_brief(report)
    else:
        sheet.areas(report)
    if not is_brief or job.all_ops or len(job.ops) > 1 or report.facts.op_install:
        sheet.ops(report)
    for table in report.tables:
        if verbose or not table.is_detail:
            sheet.table(table)
    sheet.footer(report)
    sheet.print()


class Sheet:
    def __init__(self, stream: TextIO, verbose: bool, shows_evidence: bool = False) -> None:
        self._console, self._verbose = make_console(stream), verbose
        self._shows_evidence = verbose or shows_evidence
        self._lines: list[Text] = []

    def print(self) -> None:
        self._console.print(Text("\n").join(self._lines), soft_wrap=True)

    def blank(self) -> None:
        self._lines.append(Text())

    def paragraph(self, lead: Text, text: str, style: str = "") -> None:
        """Wrapped under its first word. A path is never broken, so that it can be copied."""
        width = max(20, self._console.width - len(lead))
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]
        for number, line in enumerate(lines):
            self._lines.append(Text.assemble(" " * len(lead) if number else lead, (line, style)))

    def unwrapped(self, text: str, indent: int, style: str) -> None:
        self._lines += (Text(" " * indent + line, style) for line in text.split("\n"))

    def verdict(self, report: Report, word: str) -> None:
        badge = (f" {word} ", BADGES[report.verdict]) if self._console.color_system else f"{word}:"
        self.paragraph(Text.assemble(badge, " "), report.headline, "bold")
        if report.cause:
            self._identify(report.cause)
            self.blank()
            self._advise(report, report.cause, "Do this first")

    def problem(self, report: Report, finding: Finding) -> None:
        self.blank()
        self.paragraph(_mark(finding.status), finding.summary)
        self._identify(finding)
        self._advise(report, finding, "Fix")

    def _identify(self, finding: Finding) -> None:
        ops = f" ({', '.join(finding.ops)})" if finding.ops else ""
        self.paragraph(Text(" " * INDENT), finding.id + ops, "dim")
        self.evidence(finding)

    def _advise(self, report: Report, finding: Finding, lead: str) -> None:
        """One command if `dsdoctor fix` can do it, and otherwise the best step by hand. -v shows them all."""
        command, by_hand = report.fix_command(finding), finding.fixes if self._verbose else finding.fixes[:1]
        if command:
            automatic = next(fix for fix in finding.fixes if fix.actions)
            self.paragraph(Text(f"{' ' * INDENT}{lead}: ", "bold"), "Let dsdoctor fix it")
            self.unwrapped(command, INDENT + 2, "cyan")
            self.paragraph(Text(f"{' ' * INDENT}Its plan: "), automatic.title + ". It asks before it changes anything.")
            lead = "By hand"
            by_hand = by_hand if self._verbose else ()
        for number, fix in enumerate(by_hand):
            self.fix("Or" if number else lead, fix)

    def fix(self, lead: str, fix: Fix) -> None:
        self.paragraph(Text(f"{' ' * INDENT}{lead}: ", "bold"), fix.title + SAFETY_NOTES[fix.safety])
        self.unwrapped("\n".join(fix.commands), INDENT + 2, "cyan")

    def evidence(self, finding: Finding) -> None:
        for item in finding.evidence if self._shows_evidence else ():
            self.unwrapped(textwrap.indent(item.strip("\n"), "| ", lambda _: True), INDENT, "dim")

    def areas(self, report: Report) -> None:
        self.blank()
        in_order = sorted(report.findings, key=lambda each: (area_rank(each.area), each.area))
        for area, group in groupby(in_order, key=lambda each: each.area):
            findings = list(group)
            passes = [each for each in findings if each.status is Status.PASS]
            problems = [each.id for each in findings if each.status not in (Status.PASS, Status.SKIP)]
            skips = [each for each in findings if each.status is Status.SKIP]
            label = f"{area.capitalize():<13}"
            if self._verbose:
                for finding in passes + skips:
                    self.paragraph(Text.assemble(_mark(finding.status), label), f"{finding.summary} [{finding.id}]")
                    self.evidence(finding)
            elif passes or problems:
                status = findings[0].status if problems else Status.PASS
                parts = dict.fromkeys([*problems, *(each.summary for each in passes)])
                self.paragraph(Text.assemble(_mark(status), label), "; ".join(parts))
            elif area != "ops" or not report.ops:
                self.paragraph(Text.assemble(_mark(Status.SKIP), label), skips[0].summary, "dim")

    def areas_in_brief(self, report: Report) -> None:
        self.blank()
        statuses: dict[str, set[Status]] = {}
        for finding in sorted(report.findings, key=lambda each: (area_rank(each.area), each.area)):
            statuses.setdefault(finding.area, set()).add(finding.status)
        passed = [area for area, found in statuses.items() if found - {Status.SKIP} == {Status.PASS}]
        skipped = [area for area, found in statuses.items() if found == {Status.SKIP}]
        for status, label, areas in ((Status.PASS, "Passed", passed), (Status.SKIP, "Not judged", skipped)):
            if areas:
                self.paragraph(_mark(status), f"{label}: {', '.join(areas)}.")

    def ops(self, report: Report) -> None:
        if not report.ops:
            return
        self.blank()
        width = max(len(op.name) for op in report.ops) + 2
        self.paragraph(Text(f"{'':{INDENT}}{'Op':{width}}{'From':12}", "bold"), "State", "bold")
        for op in report.ops:
            status = Status.FAIL if op.blocked_by else Status.SKIP
            if op.works:
                status = Status.PASS
            self.paragraph(Text.assemble(_mark(status), f"{op.name:{width}}{op.source:12}"), op.state)

    def table(self, table: Table) -> None:
        self.blank()
        rows = [table.header, *table.rows]
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        for row in rows:
            cells = "".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
            self.unwrapped(cells.rstrip(), INDENT, "bold" if row is table.header else "")
        if table.note:
            self.paragraph(Text(" " * INDENT), table.note, "dim")

    def footer(self, report: Report) -> None:
        self.blank()
        for label, text in report.footnotes.items():
            self._lines.append(Text(f"{label}: {text}", "dim"))  # Not wrapped, because it may be copied.
        if report.problems and not self._verbose:
            self.paragraph(Text(), "-v shows the evidence, every check, and every fix with its steps by hand.", "dim")


def _mark(status: Status) -> Text:
    word, style = MARKS[status]
    return Text.assemble((word, style), " " * (INDENT - len(word)))
