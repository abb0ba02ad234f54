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
    """The nodes that could not be given it. On leaving, each of the others ends what is left of the job there."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = DESCRIPTORS_FOR_A_LINK * len(survey.route.slots) + 100
    if needed > hard > 0:
        raise UsageError(f"smoke on {len(survey.route.slots)} nodes needs `ulimit -n {needed}`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
    target = survey.plan.target
    with contextlib.ExitStack() as visits:

        def prepare(host: str) -> Observed:
            link, said = visits.enter_context(survey.visiting(host))
            link.call("host_smoke", folder)
            return Observed(
                {
                    "name": host,
                    "missing": [path for path in said["node"]["missing"] if path in (target.python, target.workdir)],
                }
            )

        try:
            prepared = survey.on_each(list(survey.route.slots), prepare)
            yield [each for each in prepared if each.node.get("obstacle") or each.node["missing"]]
        finally:
            survey.hang_up()
