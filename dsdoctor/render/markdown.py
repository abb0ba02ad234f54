"""A report to paste into a bug tracker."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from dsdoctor import __version__
from dsdoctor.findings import Finding, Status
from dsdoctor.report import Report


def write(report: Report, stream: TextIO, verbose: bool) -> None:
    stream.write("\n\n".join(_blocks(report, verbose)) + "\n")


def escape(text: str) -> str:
    """An underscore inside a word is left alone: it cannot start emphasis."""
    return re.sub(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _blocks(report: Report, verbose: bool) -> Iterator[str]:
    facts = report.facts
    yield f"# dsdoctor {__version__}: {report.verdict.value}"
    yield f"**Verdict:** {escape(report.headline)}"
    yield from (f"**{label}:** {escape(text)}" for label, text in report.footnotes.items())
    for finding in report.advised:
        yield from _problem(finding, report.fix_command(finding))
    shown = (Status.PASS, Status.SKIP) if verbose else (Status.PASS,)
    rows = [(found.area, found.status.value, found.summary) for found in report.findings if found.status in shown]
    if rows:
        yield "## Environment"
        yield table(("Area", "Status", "Finding"), rows)
    if report.ops:
        yield "## Ops"
        yield table(("Op", "From", "State"), ((op.name, op.source, op.state) for op in report.ops))
    for extra in report.tables:
        yield f"## {extra.title}"
        yield table(extra.header, extra.rows)
        if extra.note:
            yield escape(extra.note)
    if facts.variables:
        yield _folded("Variables", "\n".join(f"{name}={value}" for name, value in facts.variables.items()))
    if facts.packages:
        installed = sorted(facts.packages.installed.items())
        yield _folded("Packages", "\n".join(f"{name}=={found.version}" for name, found in installed))


def _problem(finding: Finding, fix_command: str) -> Iterator[str]:
    yield f"## {finding.status.value}: {escape(finding.id)}"
    yield f"**Cause:** {escape(finding.summary)}"
    if fix_command:
        yield "**Fix:** Let dsdoctor fix it. It asks before it changes anything."
        yield fenced(fix_command, "sh")
    label = "By hand" if fix_command else "Fix"
    for fix in finding.fixes:
        yield f"**{label} ({fix.safety.value}):** {escape(fix.title)}"
        yield fenced("\n".join(fix.commands), "sh")
    if finding.evidence:
        yield _folded("Evidence", "\n".join(finding.evidence))


def _folded(title: str, text: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{fenced(text)}\n\n</details>"
