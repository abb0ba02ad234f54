"""Gives each node the rank's script, for as long as the tiny job runs."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Iterator

from dsdoctor.cluster.survey import Observed, Survey
from dsdoctor.errors import UsageError

DESCRIPTORS_FOR_A_LINK = 4


@contextlib.contextmanager
def hosting(survey: Survey, folder: str) -> Iterator[list[Observed]]:
    """Yields the nodes that cannot run the script. On exit, the other nodes end what is left of the job."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = DESCRIPTORS_FOR_A_LINK * len(survey.route.slots) + 100
    if needed > hard > 0:
        raise UsageError(f"smoke on {len(survey.route.slots)} nodes needs more open files. Run `ulimit -n {needed}`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
    target = survey.plan.target
    with contextlib.ExitStack() as visits:

        def prepare(host: str) -> Observed:
            link, greeting = visits.enter_context(survey.visiting(host))
            link.call("host_smoke", folder)
            missing = [path for path in greeting["node"]["missing"] if path in (target.python, target.workdir)]
            return Observed({"name": host, "missing": missing})

        try:
            prepared = survey.on_hosts(list(survey.route.slots), prepare)
            yield [found for found in prepared if found.node.get("obstacle") or found.node["missing"]]
        finally:
            survey.hang_up()
