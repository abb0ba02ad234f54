"""From every node's facts to one report, in which a finding stands once, with its hosts."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dsdoctor._util.phrases import host_list
from dsdoctor._util.records import from_json, from_json_sharing
from dsdoctor.cluster.forwarding import for_other_nodes
from dsdoctor.cluster.report import ClusterReport
from dsdoctor.cluster.survey import Observed, Survey
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import assess, ordered
from dsdoctor.facts import Cluster, Facts, Node
from dsdoctor.facts.cluster import Transport
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, Status
from dsdoctor.knowledge.ranks import visible_devices
from dsdoctor.knowledge.traits import traits_of
from dsdoctor.plugins import JOB_AREAS, Registry, Tag
from dsdoctor.report import Report, Verdict

MOST_WORDINGS = 3  # Of one problem. More differ only in a figure, and become one.


def judge_cluster(
    survey: Survey, observed: Sequence[Observed], registry: Registry, selection: Selection, strict: bool
) -> ClusterReport:
    plan, route = survey.plan, survey.route
    across = replace(registry.with_checks(lambda check: check.area == "cluster"), broken={})
    on_each = registry.with_checks(lambda check: check.area != "cluster")
    seen: dict[str, Any] = {}
    facts = {each.node["name"]: from_json_sharing(Facts, each.facts, seen) for each in observed if each.facts}
    reports = {host: assess(own, on_each, plan.redactor, selection, strict) for host, own in facts.items()}
    nodes = tuple(_node(each.node, facts.get(each.node["name"]), route.slots) for each in observed)
    cluster = Cluster(route.by, nodes, survey.address, route.port, route.has_pdsh, route.bad_line)
    job = replace(plan.job, elsewhere=None)
    whole = assess(Facts(job, plan.target, cluster=cluster), across, plan.redactor, selection, strict)
    findings = [*whole.findings, *_grouped(reports, route.by is Transport.SSH)]
    # A node that was not examined comes first: nothing else can be said to be ready.
    first = {check.name for check in registry.checks if Tag.REACHES_NODES in check.tags}
    findings = sorted(ordered(findings), key=lambda each: (each.status.rank, each.check not in first))
    worst = min(reports.values(), key=lambda each: each.verdict is Verdict.READY, default=whole)
    verdict = Verdict.of((each.status for each in findings), strict)
    report = ClusterReport(verdict, tuple(findings), worst.ops, replace(worst.facts, job=job, cluster=cluster), strict)
    return report.masked(plan.redactor.joined(each.redactor for each in observed if each.redactor))


def _node(said: dict[str, Any], facts: Facts | None, slots: dict[str, int | None]) -> Node:
    node = replace(from_json(Node, said), slots=slots[said["name"]])
    if facts is None:
        return node
    on_network = {path for path, folder in (facts.folders or {}).items() if folder.is_network}
    shared = (
        "the ops prebuilt in DeepSpeed" if op.source is OpSource.PREBUILT else op.jit_folder.rpartition("/")[0]
        for op in facts.ops or ()
        if not op.uses_toolkit or op.name.startswith("cpu_")
        if (op.source is OpSource.PREBUILT and not (op.prebuilt and op.prebuilt.cpu not in ("", "native")))
        or op.jit_folder in on_network
    )
    return replace(
        node,
        gpus=len(visible_devices(facts)),
        names_gloo_interface="GLOO_SOCKET_IFNAME" in facts.variables,
        traits={**traits_of(facts), **node.digests},
        shared_ops=tuple(dict.fromkeys(shared)),
    )


def _grouped(reports: dict[str, Report], is_over_ssh: bool) -> Iterator[Finding]:
    kinds = collections.defaultdict[tuple[str, Status], dict[str, tuple[Finding, list[str]]]](dict)
    for host, report in reports.items():
        for finding in report.findings:
            kinds[finding.id, finding.status].setdefault(finding.summary, (finding, []))[1].append(host)
    for (_, status), wordings in kinds.items():
        groups = list(wordings.values())
        if status in (Status.PASS, Status.SKIP):  # The first node that has any speaks for all.
            yield from (finding for finding, hosts in groups if hosts[0] == groups[0][1][0])
            continue
        everyone = list(dict.fromkeys(host for _, hosts in groups for host in hosts))
        is_sample = len(groups) > MOST_WORDINGS and len({hosts[0] for _, hosts in groups}) > MOST_WORDINGS
        for finding, hosts in [(groups[0][0], everyone)] if is_sample else groups:
            is_the_jobs = finding.area in JOB_AREAS and finding.location and len(hosts) == len(reports)
            lead = "" if is_the_jobs else f"On {host_list(hosts)}{f', such as {hosts[0]}' * is_sample}: "
            fixes = finding.fixes if is_the_jobs else tuple(for_other_nodes(fix, is_over_ssh) for fix in finding.fixes)
            yield replace(
                finding, summary=lead + finding.summary, hosts=() if is_the_jobs else tuple(hosts), fixes=fixes
            )
