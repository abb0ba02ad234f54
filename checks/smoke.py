"""How the tiny job of `dsdoctor smoke` went."""

from collections.abc import Iterator

from dsdoctor.facts import Facts
from dsdoctor.findings import Finding, fail, ok, unexplained
from dsdoctor.phrases import first_line, listing, size
from dsdoctor.plugins import check


@check("smoke.run", "smoke.failed", "smoke.hung", "smoke.world-size")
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
    evidence, values = [smoke.command, smoke.output], {"stage": smoke.stage}
    if smoke.outcome == "hung":
        yield fail(
            "smoke.hung",
            f"The stage `{smoke.stage}` made no progress for {smoke.message}, on {who}.",
            evidence,
            values=values,
        )
    elif smoke.outcome == "failed":
        summary = f"The stage `{smoke.stage}` failed on {who}: {first_line(smoke.message)}."
        yield unexplained(fail("smoke.failed", summary, evidence, values=values))
    elif smoke.outcome == "world-size":
        summary = f"The job should have {smoke.expected_ranks} ranks, but they found a world size of {smoke.ranks}."
        yield fail("smoke.world-size", summary, evidence)
    else:
        yield ok(f"world size {smoke.ranks} over {smoke.backend}", [smoke.command])
        yield from [ok(f"all-reduce {size(smoke.bandwidth)}/s")] if smoke.bandwidth else []
        yield from [ok(f"not tried: {listing(smoke.left_out, 12)}")] if smoke.left_out else []
