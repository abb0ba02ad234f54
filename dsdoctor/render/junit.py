"""JUnit XML, which GitLab, Jenkins and most CI systems show: one test case for each finding."""

import re
from typing import TextIO
from xml.etree import ElementTree

from dsdoctor.findings import Finding, Status
from dsdoctor.report import Report, Verdict

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(report: Report, stream: TextIO, verbose: bool) -> None:
    tags = {Status.FAIL: "failure", Status.UNKNOWN: "error", Status.SKIP: "skipped"}
    if report.verdict is Verdict.BLOCKED and all(finding.status is not Status.FAIL for finding in report.findings):
        tags[Status.WARN] = "failure"  # With --strict, a warning alone can block the job.
    suite = ElementTree.Element("testsuite", name="dsdoctor", tests=str(len(report.findings)))
    names: dict[str, int] = {}
    for finding in report.findings:
        # GitLab shows only one of the cases that share a name.
        count = names[finding.id] = names.get(finding.id, 0) + 1
        name = finding.id + (f" ({count})" if count > 1 else "")
        case = ElementTree.SubElement(suite, "testcase", classname=f"dsdoctor.{finding.area}", name=name)
        if finding.location:
            case.attrib.update(file=finding.location.file, line=str(finding.location.line))
        tag = tags.get(finding.status)
        attributes = {"message": finding.summary, "type": finding.id} if tag else {}
        ElementTree.SubElement(case, tag or "system-out", attributes).text = _details(finding, verbose or bool(tag))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"testcase/{tag}"))))
    suites = ElementTree.Element("testsuites", suite.attrib)
    suites.append(suite)
    ElementTree.indent(suites)
    document = _NOT_XML.sub("\ufffd", ElementTree.tostring(suites, encoding="unicode"))
    stream.write('<?xml version="1.0"?>\n' + document.encode("ascii", "xmlcharrefreplace").decode() + "\n")


def _details(finding: Finding, with_evidence: bool) -> str:
    lines = [f"{finding.status.value}: {finding.summary}"]
    for fix in finding.fixes:
        lines += [f"Fix: {fix.title}", *fix.commands]
    if with_evidence:
        lines += finding.evidence
    return "\n".join(lines)
