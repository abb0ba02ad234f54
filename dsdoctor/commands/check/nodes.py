"""`check` for a job with several nodes."""

from __future__ import annotations

from dsdoctor.cluster.judgement import judge_cluster
from dsdoctor.cluster.report import ClusterReport
from dsdoctor.cluster.routes import route_of
from dsdoctor.cluster.survey import Survey
from dsdoctor.engine.selection import Selection
from dsdoctor.job.plan import Plan
from dsdoctor.plugins import load_plugins
from dsdoctor.probing.collect import Settings


def check_nodes(
    plan: Plan, slurm: bool, settings: Settings, selection: Selection, strict: bool
) -> ClusterReport | None:
    """Returns None if the job has no nodes that can be reached from this machine."""
    route = route_of(plan, slurm)
    if route is None:
        return None
    registry = load_plugins()
    survey = Survey(plan, route, settings, registry.probes)
    selection.validate(registry)
    return judge_cluster(survey, survey.run(), registry, selection, strict)
