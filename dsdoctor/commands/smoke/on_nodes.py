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
from dsdoctor.commands.smoke.running import Smoke, new_folder, outcome_in
from dsdoctor.commands.smoke.trial_command import NodeLayout
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import ordered
from dsdoctor.facts import Facts
from dsdoctor.facts.cluster import Transport
from dsdoctor.facts.job import Launcher
from dsdoctor.facts.training import SmokeOutcome
from dsdoctor.findings import Status
from dsdoctor.job.plan import Plan
from dsdoctor.plugins import load_plugins
from dsdoctor.probing.collect import Settings
from dsdoctor.report import Report, Verdict


def smoke_on_nodes(plan: Plan, slurm: bool, settings: Settings, patience: float) -> Report | None:
    """Returns None if the job has no nodes that can be reached from here."""
    route = route_of(plan, slurm)
    if route is None or (len(route.slots) == 1 and not slurm):
        return None
    plan = replace(plan, job=replace(plan.job, elsewhere=None))
    registry, hosts = load_plugins(), list(route.slots)
    survey = Survey(plan, route, settings, registry.probes)

    absent: dict[str, Observed] = {}

    def run(only: Sequence[str] = ()) -> dict[str, Any] | None:
        """Returns None without starting the launcher if a node is gone, because it would wait forever."""
        layout = NodeLayout(new_folder("/tmp"), route.slots, slurm, tuple(only), min(route.gpus.values(), default=0))
        with hosting(survey, layout.folder) as unprepared:
            absent.update((found.host, found) for found in unprepared)
            if unprepared:
                return None
            with Smoke(plan, settings, patience, layout) as collection:
                return collection.finish()

    observed = run()
    if observed and "smoke" not in observed:
        return None  # The job cannot start, and a check of this machine will show why.
    if observed and outcome_in(observed) is SmokeOutcome.PASSED:
        observed["smoke"]["slow_hosts"] = slow_hosts(hosts, observed["smoke"].get("links") or [])
        return judge_smoke(from_json(Facts, observed), registry, plan.redactor)

    nodes = [absent.get(found.host, found) for found in survey.run()]
    checked = judge_cluster(survey, nodes, registry, Selection(), strict=False)
    if observed is None:
        return checked
    blamed = hosts_of(observed["smoke"], route.slots)
    can_narrow = route.by is Transport.SSH and (not plan.job.launch or plan.job.launch.launcher is Launcher.DEEPSPEED)
    if can_narrow and not checked.cause and len(blamed) > 1 and outcome_in(observed) is SmokeOutcome.HUNG:
        blamed = narrowed(hosts, lambda some: outcome_in(run(some) or {}) is SmokeOutcome.PASSED)
    observed["smoke"]["hosts"] = blamed
    smoke_checks = registry.with_checks(lambda check: check.area == "smoke")
    return _combined(checked, judge_smoke(from_json(Facts, observed), smoke_checks, plan.redactor))


def _combined(checked: Report, smoke: Report) -> SmokeReport:
    """A node's own failure comes first, because it is the likely cause. Both reports are masked already."""
    failures = [finding for finding in checked.findings if finding.status is Status.FAIL]
    others = [finding for finding in checked.findings if finding.status is not Status.FAIL]
    findings = (*failures, *ordered([*smoke.findings, *others]))
    return SmokeReport(Verdict.BLOCKED, findings, checked.ops, replace(checked.facts, smoke=smoke.facts.smoke))
