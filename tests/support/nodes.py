"""Many nodes from one model-written machine, as a survey would return them."""

import json

from machines import BASE, MACHINES, builtin_registry, merged

from dsdoctor._util.redact import Redactor
from dsdoctor.cluster.judgement import judge_cluster
from dsdoctor.cluster.routes import Route
from dsdoctor.cluster.survey import Observed, Survey
from dsdoctor.engine.selection import Selection
from dsdoctor.facts.cluster import Transport
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.job.plan import Plan
from dsdoctor.probing.collect import Settings


def observed_nodes(count, usual=None, **changes):
    """Like real ones, no two have the same free memory. A node's `changes` may have a "node" besides facts."""
    nodes = []
    for number in range(1, count + 1):
        name, own = f"gpu{number:04}", dict(changes.get(f"gpu{number:04}", {}))
        node, facts = {"name": name, **own.pop("node", {})}, merged(merged(BASE, MACHINES["a100"]), usual or {})
        free = facts["machine"]["memory"]["available"] - number * 4096
        facts = merged(merged(facts, {"machine": {"host": name, "memory": {"available": free}}}), own)
        nodes.append(Observed(node, None if "obstacle" in node else json.loads(json.dumps(facts))))
    return nodes


def report_on_nodes(nodes, slots=1, by=Transport.SLURM):
    plan = Plan(Job(is_described=True), Target("/env/bin/python", "--python", "/"), {}, Redactor({}))
    route = Route(by, {node.host: slots for node in nodes}, {}, "", 29500)
    survey = Survey(plan, route, Settings(1), address="gpu0001")
    return judge_cluster(survey, nodes, builtin_registry(), Selection(), strict=False)
