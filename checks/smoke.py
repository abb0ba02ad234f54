"""How the tiny job of `dsdoctor smoke` went."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.phrases import first_line, host_list, listing, size
from dsdoctor.facts import Facts
from dsdoctor.facts.details import Details
from dsdoctor.facts.training import SmokeOutcome, SmokeRun
from dsdoctor.findings import Finding, fail, ok, unexplained, warn
from dsdoctor.plugins import Tag, check


@check("smoke.run", "smoke.failed", "smoke.hung", "smoke.world-size", "cluster.node-slow", tags=[Tag.AFTER_SMOKE])
def run(facts: Facts) -> Iterator[Finding]:
    """A tiny model trains, all-reduces, saves and reloads through the job's launcher."""
    smoke = facts.smoke
    if smoke is None:
        return
    evidence = [smoke.command, smoke.output]
    if smoke.outcome is SmokeOutcome.HUNG:
        who = host_list(smoke.hosts) or _culprits(smoke)
        summary = f"The stage `{smoke.stage}` made no progress for {smoke.message}, on {who}."
        details = Details(at_import=smoke.stage == "import")
        yield replace(fail("smoke.hung", summary, evidence, details=details), hosts=smoke.hosts)
    elif smoke.outcome is SmokeOutcome.FAILED:
        who = f"{_culprits(smoke)} ({host_list(smoke.hosts)})" if smoke.hosts else _culprits(smoke)
        summary = f"The stage `{smoke.stage}` failed on {who}: {first_line(smoke.message)}."
        yield replace(unexplained(fail("smoke.failed", summary, evidence)), hosts=smoke.hosts)
    elif smoke.outcome is SmokeOutcome.WRONG_WORLD_SIZE:
        summary = f"The job should have {smoke.expected_ranks} ranks, but they found a world size of {smoke.ranks}."
        yield fail("smoke.world-size", summary, evidence)
    else:
        yield from _passed(smoke)


def _culprits(smoke: SmokeRun) -> str:
    if not smoke.culprits:
        return "the launcher"
    return f"{'rank' if len(smoke.culprits) == 1 else 'ranks'} {listing(map(str, smoke.culprits))}"


def _passed(smoke: SmokeRun) -> Iterator[Finding]:
    yield ok(f"world size {smoke.ranks} over {smoke.backend}", [smoke.command])
    if smoke.bandwidth:
        yield ok(f"all-reduce {size(smoke.bandwidth)}/s")
    if smoke.left_out:
        yield ok(f"not tried: {listing(smoke.left_out, 12)}")
    if smoke.slow_hosts:
        slow, fast = size(min(smoke.links)), size(max(smoke.links))
        summary = f"The links of {host_list(smoke.slow_hosts)} carry {slow}/s, but the fastest link carries {fast}/s."
        finding = warn("cluster.node-slow", summary, details=Details(host=smoke.slow_hosts[0]))
        yield replace(finding, hosts=smoke.slow_hosts)
