"""Turns the facts of all nodes into one report. Each finding appears once, with its hosts."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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

# If one problem has more summaries than this, they differ only in a number, and the report shows one as an example.
MOST_WORDINGS = 3


def judge_cluster(
    survey: Survey, observed: Sequence[Observed], registry: Registry, selection: Selection, strict: bool
) -> ClusterReport:
    plan, route = survey.plan, survey.route
    cluster_checks = replace(registry.with_checks(lambda check: check.area == "cluster"), broken={})
    node_checks = registry.with_checks(lambda check: check.area != "cluster")
    converted: dict[str, Any] = {}
    facts = {found.host: from_json_sharing(Facts, found.facts, converted) for found in observed if found.facts}
    reports = {host: assess(facts[host], node_checks, plan.redactor, selection, strict) for host in facts}

    nodes = tuple(_node(found, facts.get(found.host), route.slots[found.host]) for found in observed)
    cluster = Cluster(route.by, nodes, survey.address, route.port, route.has_pdsh, route.bad_line)
    job = replace(plan.job, elsewhere=None)
    whole = assess(Facts(job, plan.target, cluster=cluster), cluster_checks, plan.redactor, selection, strict)

    findings = ordered([*whole.findings, *_grouped(reports, route.by is Transport.SSH)])
    # A node that could not be reached comes first, because nothing is known about it.
    leading_checks = {check.name for check in registry.checks if Tag.REACHES_NODES in check.tags}
    findings.sort(key=lambda finding: (finding.status.rank, finding.check not in leading_checks))
    worst = min(reports.values(), key=lambda report: report.verdict is Verdict.READY, default=whole)
    verdict = Verdict.of((finding.status for finding in findings), strict)
    report = ClusterReport(verdict, tuple(findings), worst.ops, replace(worst.facts, job=job, cluster=cluster), strict)
    return report.masked(plan.redactor.joined(found.redactor for found in observed if found.redactor))


def _node(observed: Observed, facts: Facts | None, slots: int | None) -> Node:
    node = replace(from_json(Node, observed.node), slots=slots)
    if facts is None:
        return node
    return replace(
        node,
        gpus=len(visible_devices(facts)),
        names_gloo_interface="GLOO_SOCKET_IFNAME" in facts.variables,
        traits={**traits_of(facts), **node.digests},
        shared_ops=tuple(dict.fromkeys(_shared_cpu_code(facts))),
    )


def _shared_cpu_code(facts: Facts) -> Iterator[str]:
    """The places where this node may load CPU code that was built for another node's processor."""
    on_network = {path for path, folder in (facts.folders or {}).items() if folder.is_network}
    for op in facts.ops or ():
        if op.uses_toolkit and not op.name.startswith("cpu_"):
            continue
        if op.source is OpSource.PREBUILT:
            is_for_a_named_cpu = op.prebuilt and op.prebuilt.cpu not in ("", "native")
            if not is_for_a_named_cpu or op.jit_folder in on_network:
                yield "the ops prebuilt in DeepSpeed"
        elif op.jit_folder in on_network:
            yield op.jit_folder.rpartition("/")[0]


class _Group(NamedTuple):
    """A finding, and the hosts that report it in the same words."""

    finding: Finding
    hosts: list[str]


def _grouped(reports: dict[str, Report], is_over_ssh: bool) -> Iterator[Finding]:
    by_problem: dict[tuple[str, Status], dict[str, _Group]] = collections.defaultdict(dict)
    for host, report in reports.items():
        for finding in report.findings:
            by_summary = by_problem[finding.id, finding.status]
            by_summary.setdefault(finding.summary, _Group(finding, [])).hosts.append(host)
    for by_summary in by_problem.values():
        groups = list(by_summary.values())
        first = groups[0]
        if not first.finding.is_problem:
            # The passes and skips of one node stand for those of all nodes.
            yield from (group.finding for group in groups if group.hosts[0] == first.hosts[0])
        elif len({group.hosts[0] for group in groups}) > MOST_WORDINGS:
            hosts = list(dict.fromkeys(host for group in groups for host in group.hosts))
            yield _with_hosts(_Group(first.finding, hosts), len(reports), is_over_ssh, is_example=True)
        else:
            yield from (_with_hosts(group, len(reports), is_over_ssh, is_example=False) for group in groups)


def _with_hosts(group: _Group, node_count: int, is_over_ssh: bool, is_example: bool) -> Finding:
    finding, hosts = group
    if finding.area in JOB_AREAS and finding.location and len(hosts) == node_count:
        return replace(finding, hosts=())  # The fault is in the job's own files, so no node is to blame.
    where = host_list(hosts)
    if is_example:
        where += f", such as {hosts[0]}"
    fixes = tuple(for_other_nodes(fix, is_over_ssh) for fix in finding.fixes)
    return replace(finding, summary=f"On {where}: {finding.summary}", hosts=tuple(hosts), fixes=fixes)
