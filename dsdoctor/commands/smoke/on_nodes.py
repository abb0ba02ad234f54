"""`smoke` for a job with several nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dsdoctor._util.records import from_json
from dsdoctor.cluster.judgement import judge_cluster
from dsdoctor.cluster.routes import route_of
from dsdoctor.cluster.survey import Observed, Survey
from dsdoctor.commands.smoke.culprits import hosts_of, narrowed, slow_hosts
from dsdoctor.commands.smoke.hosting import hosting
from dsdoctor.commands.smoke.result import SmokeReport, judge_smoke
from dsdoctor.commands.smoke.running import Smoke, new_folder
from dsdoctor.commands.smoke.trial_command import Spread
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import ordered
from dsdoctor.facts import Facts
from dsdoctor.facts.cluster import Transport
from dsdoctor.facts.job import Launcher
from dsdoctor.findings import Status
from dsdoctor.job.plan import Plan
from dsdoctor.plugins import load_plugins
from dsdoctor.probing.collect import Settings
from dsdoctor.report import Report, Verdict


def smoke_on_nodes(plan: Plan, slurm: bool, settings: Settings, patience: float) -> Report | None:
    """None if the job has no nodes to reach from here."""
    route = route_of(plan, slurm)
    if route is None or (len(route.slots) == 1 and not slurm):
        return None
    plan = replace(plan, job=replace(plan.job, elsewhere=None))
    survey, registry, hosts = Survey(plan, route, settings), load_plugins(), list(route.slots)

    absent: dict[str, Observed] = {}

    def run(only: Sequence[str] = ()) -> dict[str, Any] | None:
        """The launcher would wait for ever on a node that is gone, so it is not started then."""
        spread = Spread(new_folder("/tmp"), route.slots, slurm, tuple(only), min(route.gpus.values(), default=0))
        with hosting(survey, spread.folder) as unprepared:
            absent.update((each.node["name"], each) for each in unprepared)
            if unprepared:
                return None
            with Smoke(plan, settings, patience, spread) as collection:
                return collection.finish()

    observed = run()
    if observed and "smoke" not in observed:
        return None  # It cannot start, for a reason that this machine shows.
    if observed and observed["smoke"]["outcome"] == "passed":
        observed["smoke"]["slow_hosts"] = slow_hosts(hosts, observed["smoke"].get("links") or [])
        return judge_smoke(from_json(Facts, observed), registry, plan.redactor)
    checked = judge_cluster(
        survey, [absent.get(each.node["name"], each) for each in survey.run()], registry, Selection(), strict=False
    )
    if observed is None:
        return checked
    tried = observed["smoke"]
    tried["hosts"] = hosts_of(tried, route.slots)
    can_narrow = route.by is Transport.SSH and (not plan.job.launch or plan.job.launch.launcher is Launcher.DEEPSPEED)
    if can_narrow and not checked.cause and len(tried["hosts"]) > 1 and tried["outcome"] == "hung":
        tried["hosts"] = narrowed(hosts, lambda some: (run(some) or {}).get("smoke", {}).get("outcome") == "passed")
    own = judge_smoke(
        from_json(Facts, observed),
        registry.with_checks(lambda check: check.area == "smoke"),
        plan.redactor,
    )
    findings = [
        *(each for each in checked.findings if each.status is Status.FAIL),
        *ordered([*own.findings, *(each for each in checked.findings if each.status is not Status.FAIL)]),
    ]
    return SmokeReport(Verdict.BLOCKED, tuple(findings), checked.ops, replace(checked.facts, smoke=own.facts.smoke))
