"""`smoke` on several nodes: each is given the rank's script, and a collective that hangs is narrowed down to a node."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dsdoctor.cluster.survey import Observed, Survey
from dsdoctor.errors import UsageError

DESCRIPTORS_FOR_A_LINK = 4
Trial = Callable[[Sequence[str]], bool]  # Whether the tiny job passes on just these hosts.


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


def hosts_of(run: dict[str, Any], slots: dict[str, int | None]) -> list[str]:
    """Of its culprits. Ranks are numbered node by node."""
    each = max(1, (run.get("ranks") or run.get("expected_ranks") or 0) // len(slots))
    by_rank = [host for host, count in slots.items() for _ in range(count or each)]
    return list(dict.fromkeys(by_rank[rank] for rank in run.get("culprits", ()) if rank < len(by_rank)))


def narrowed(hosts: Sequence[str], passes: Trial) -> list[str]:
    """The host without which it works, by halving. All of them if no part works, or if every part does."""
    half = len(hosts) // 2
    parts = [hosts[:half], hosts[half:]] if half > 1 else [hosts[:2], hosts[1:], hosts[::2]] * (len(hosts) == 3)
    good = next((part for part in parts if passes(part)), None)
    if good is None:
        return list(hosts)
    suspects, is_shown = [host for host in hosts if host not in good], len(hosts) == 3 and good != parts[0]
    while len(suspects) > 1:
        first = suspects[: len(suspects) // 2]
        is_shown = not passes([good[0], *first])
        suspects = first if is_shown else suspects[len(first) :]
    return suspects if is_shown or not passes([good[0], *suspects]) else list(hosts)
