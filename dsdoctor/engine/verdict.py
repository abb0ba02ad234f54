"""From facts to a report: run the checks, keep one finding per cause, add the fixes, and reach the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from dsdoctor._util import locations
from dsdoctor._util.phrases import listing
from dsdoctor._util.records import from_json, to_json
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.advice import broken, broken_plugins, checked_fix, with_fixes
from dsdoctor.engine.recognition import Recogniser
from dsdoctor.engine.selection import Selection
from dsdoctor.facts import Facts, Job, Op
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Location
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, Status
from dsdoctor.plugins import JOB_AREAS, Check, Registry, area_rank, printing_to_stderr
from dsdoctor.report import OpState, Report, Verdict
from dsdoctor.situation import situation_of

# The findings that the engine itself makes.
NOT_JUDGED, OP_BLOCKED = "job.not-judged", "ops.blocked"


def judge(facts: Facts, registry: Registry, redactor: Redactor, selection: Selection, strict: bool) -> Report:
    return assess(facts, registry, redactor, selection, strict).masked(redactor)


def assess(facts: Facts, registry: Registry, redactor: Redactor, selection: Selection, strict: bool) -> Report:
    """The report with its real values, which must be masked before anyone sees it."""
    findings, broken_at_first = broken_plugins(registry, redactor), len(registry.broken)
    if not registry.checks:
        findings.append(broken("dsdoctor.checks", "dsdoctor.checks", LookupError("no checks are installed"), redactor))
    job, not_run, recogniser = facts.job, [], Recogniser(registry)
    annotated = recogniser.annotated(facts)
    for check in (check for check in registry.checks if _applies(check, facts)):
        if check.on_node and job.elsewhere:
            findings.append(_skipped(check, f"Not judged: the job runs {job.elsewhere.phrase}."))
            continue
        if not check.can_judge(facts):
            not_run.append(check)
            continue
        try:
            findings += _run(check, annotated)
        except (Exception, SystemExit) as error:
            warning = broken(f"The check {check.name}", check.function.__module__, error, redactor)
            findings.append(replace(warning, check=check.name))  # So that `--only` with this check shows it.

    if strict and job.launch and not (job.config and job.config.is_read) and _judges_the_config(registry, selection):
        findings += _config_not_judged(job, findings)
    findings = ordered(with_causes_in_output(_demote_consequences(_merged(findings), selection), recogniser))
    obstacles = [finding for finding in findings if finding.status in (Status.FAIL, Status.UNKNOWN)]
    findings = ordered(_softened(findings, facts, registry, redactor))
    causes = [finding for finding in findings if finding.status in (Status.FAIL, Status.UNKNOWN)]
    ops = tuple(_state_of(op, facts.ops or (), causes) for op in facts.ops or ())
    findings += _blocked_ops(ops)
    # An error of ours may have hidden what was asked about, so --only keeps it.
    findings = [each for each in findings if selection.wants(each) or each.status is Status.UNKNOWN]
    findings += (_not_judged(check, obstacles, selection) for check in not_run if selection.asks_about(check))
    findings = [each for each in findings if not selection.skips(each)]
    situation = situation_of(facts, locations.data_dir())
    findings = [advised for each in findings for advised in with_fixes(each, registry, situation, redactor)]
    # Those imported since hold only advice, which the verdict does not rest on.
    late = list(registry.broken.items())[broken_at_first:]
    findings = ordered([*findings, *(broken(name, name, error, redactor, needed=False) for name, error in late)])
    return Report(Verdict.of((each.status for each in findings), strict), tuple(findings), ops, facts)


def with_causes_in_output(findings: Iterable[Finding], recogniser: Recogniser) -> Iterator[Finding]:
    """Where the checks have no cause for a failure, `explain` may. Its cause then stands before that failure."""
    findings = list(findings)
    has_cause = any(each.status is Status.FAIL and not each.is_unexplained for each in findings)
    for finding in findings:
        if finding.is_unexplained and finding.status is Status.FAIL and not has_cause:
            for cause in recogniser.causes_in("\n".join(finding.evidence))[:1]:
                yield replace(
                    finding,
                    id=cause.id,
                    summary=cause.summary,
                    values=cause.values,
                    details=None,
                    is_unexplained=False,
                    is_from_log=True,
                )
        yield finding


def _applies(check: Check, facts: Facts) -> bool:
    job = facts.job
    if check.area == "cluster":
        return facts.cluster is not None
    if check.area in JOB_AREAS and not job.is_described and not job.min_gpus:
        return False
    return not job.is_static or (check.area in JOB_AREAS and not check.on_node)


def _skipped(check: Check, summary: str) -> Finding:
    return Finding(check.name, Status.SKIP, summary, area=check.area, check=check.name)


def _run(check: Check, facts: Facts) -> list[Finding]:
    arguments = {name: getattr(facts, name, facts) for name in check.takes}
    with printing_to_stderr(check.function.__module__):
        found = [_validated(finding) for finding in check.function(**arguments) or ()]
    return [replace(each, id=each.id or check.name, area=each.area or check.area, check=check.name) for each in found]


def _validated(finding: Finding) -> Finding:
    """Here, where a plugin can still be blamed, and not while the report is written."""
    if not isinstance(finding, Finding):
        raise TypeError(f"it gave {finding!r}, not a Finding")
    lists = (finding.evidence, finding.ops, finding.hosts, finding.follows)
    texts = (finding.id, finding.summary, finding.area, *(text for each in lists for text in each), *finding.values)
    is_valid = (
        isinstance(finding.status, Status)
        and all(isinstance(each, tuple) for each in lists)
        and all(isinstance(text, str) for text in texts)
        and isinstance(finding.values, Mapping)
        and (finding.location is None or _is_location(finding.location))
        and isinstance(finding.details, Details | None)
    )
    if not is_valid:
        raise TypeError(f"a field of {finding!r} has the wrong type")
    if finding.details:
        from_json(Details, to_json(finding.details))  # Masking does the same later, where an error would end the run.
    return replace(finding, fixes=tuple(map(checked_fix, finding.fixes)))


def _is_location(location: object) -> bool:
    return isinstance(location, Location) and isinstance(location.file, str) and isinstance(location.line, int)


def _softened(findings: list[Finding], facts: Facts, registry: Registry, redactor: Redactor) -> list[Finding]:
    for softener in registry.softeners:
        try:
            with printing_to_stderr(softener.function.__module__):
                findings = [
                    _validated(softener.function(each, facts)) if each.is_problem and each.area != "plugins" else each
                    for each in findings
                ]
        except (Exception, SystemExit) as error:
            findings = [*findings, broken("A softener", softener.function.__module__, error, redactor)]
    return findings


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """Findings that say the same about several ops become one, as bad as the worst of them."""
    by_cause: dict[tuple[str, str], Finding] = {}
    for finding in ordered(findings):
        first = by_cause.setdefault((finding.id, finding.summary), finding)
        if first.status is finding.status:
            by_cause[finding.id, finding.summary] = replace(first, ops=tuple(dict.fromkeys(first.ops + finding.ops)))
    return list(by_cause.values())


def _judges_the_config(registry: Registry, selection: Selection) -> bool:
    return any(check.area == "config" and selection.asks_about(check) for check in registry.checks)


def _config_not_judged(job: Job, findings: list[Finding]) -> list[Finding]:
    if any(each.status is Status.FAIL and each.area in JOB_AREAS for each in findings):
        return []
    why = job.config.doubt if job.config and job.config.doubt else "part of it cannot be determined by reading the job"
    summary = f"--strict needs the job's config to be judged, but {why}. Give it with --config."
    return [
        Finding(NOT_JUDGED, Status.UNKNOWN, summary, details=Details(flag="--config"), area="config", check=NOT_JUDGED)
    ]


def _demote_consequences(findings: list[Finding], selection: Selection) -> Iterator[Finding]:
    """What follows from a cause that is skipped still stops the job."""
    failed = [finding for finding in findings if finding.status is Status.FAIL and not selection.skips(finding)]
    for finding in findings:
        cause = next((each for each in failed if each.id in finding.follows and each is not finding), None)
        if cause is None:
            yield replace(finding, ops=finding.ops + _inherited_ops(finding, failed))
        else:
            yield replace(finding, status=Status.SKIP, summary=f"Follows from {cause.id}: {finding.summary}")


def _inherited_ops(cause: Finding, failed: list[Finding]) -> tuple[str, ...]:
    return tuple(op for each in failed if cause.id in each.follows for op in each.ops if op not in cause.ops)


def ordered(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda each: (each.status.rank, area_rank(each.area)))


def _state_of(op: Op, ops: tuple[Op, ...], causes: list[Finding]) -> OpState:
    chain = {op.name, *op.needs}
    blocked_by = tuple(dict.fromkeys(cause.id for cause in causes if chain.intersection(cause.ops)))
    broken = op.source is OpSource.ABSENT or any(other.failures for other in ops if other.name in chain)
    return OpState.of(op, blocked_by, broken)


def _blocked_ops(ops: Iterable[OpState]) -> Iterator[Finding]:
    for op in ops:
        if op.blocked_by:
            summary = f"{op.name} will not work because of {listing(op.blocked_by)}."
            yield Finding(OP_BLOCKED, Status.SKIP, summary, ops=(op.name,), area="ops", check=OP_BLOCKED)


def _not_judged(check: Check, causes: list[Finding], selection: Selection) -> Finding:
    if not causes:
        status, summary = (
            Status.UNKNOWN,
            f"{check.name} was not judged: dsdoctor could not collect the facts that it needs.",
        )
    else:
        # When --only or --skip hides the cause, the answer to what was asked is still not a pass.
        is_shown = any(selection.wants(each) and not selection.skips(each) for each in causes)
        status = Status.SKIP if is_shown else Status.UNKNOWN
        summary = f"Not judged because of {causes[0].id}."
    return Finding(check.name, status, summary, area=check.area, check=check.name)
