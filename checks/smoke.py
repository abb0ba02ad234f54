"""How the tiny job of `dsdoctor smoke` went."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.phrases import first_line, host_list, listing, size
from dsdoctor.facts import Facts
from dsdoctor.findings import Finding, fail, ok, unexplained, warn
from dsdoctor.plugins import check


@check("smoke.run", "smoke.failed", "smoke.hung", "smoke.world-size", "cluster.node-slow")
def run(facts: Facts) -> Iterator[Finding]:
    """A tiny model trains, all-reduces, saves and reloads through the job's launcher."""
    smoke = facts.smoke
    if smoke is None:
        return
    who = (
        f"rank{'s' * (len(smoke.culprits) > 1)} {listing(map(str, smoke.culprits))}"
        if smoke.culprits
        else "the launcher"
    )
    who = (
        host_list(smoke.hosts)
        if smoke.outcome == "hung" and smoke.hosts
        else who + f" ({host_list(smoke.hosts)})" * bool(smoke.hosts)
    )
    evidence, values = [smoke.command, smoke.output], {"stage": smoke.stage}
    if smoke.outcome == "hung":
        summary = f"The stage `{smoke.stage}` made no progress for {smoke.message}, on {who}."
        yield replace(fail("smoke.hung", summary, evidence, values=values), hosts=smoke.hosts)
    elif smoke.outcome == "failed":
        summary = f"The stage `{smoke.stage}` failed on {who}: {first_line(smoke.message)}."
        yield replace(unexplained(fail("smoke.failed", summary, evidence, values=values)), hosts=smoke.hosts)
    elif smoke.outcome == "world-size":
        summary = f"The job should have {smoke.expected_ranks} ranks, but they found a world size of {smoke.ranks}."
        yield fail("smoke.world-size", summary, evidence)
    else:
        yield ok(f"world size {smoke.ranks} over {smoke.backend}", [smoke.command])
        yield from [ok(f"all-reduce {size(smoke.bandwidth)}/s")] if smoke.bandwidth else []
        yield from [ok(f"not tried: {listing(smoke.left_out, 12)}")] if smoke.left_out else []
        if smoke.slow_hosts:
            slow, fast = size(min(smoke.links)), size(max(smoke.links))
            summary = f"The links of {host_list(smoke.slow_hosts)} carry {slow}/s, and the best of the others {fast}/s."
            yield replace(
                warn("cluster.node-slow", summary, values={"host": smoke.slow_hosts[0]}), hosts=smoke.slow_hosts
            )
