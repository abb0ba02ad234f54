"""Which nodes are to blame for a tiny job that failed, hung or was slow."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

SLOW = 1 / 4  # A node is slow below this share of the median speed.
Trial = Callable[[Sequence[str]], bool]  # Whether the tiny job passes on just these hosts.


def hosts_of(run: dict[str, Any], slots: dict[str, int | None]) -> list[str]:
    """The hosts of the ranks that are to blame. Ranks are numbered node by node."""
    per_node = max(1, (run.get("ranks") or run.get("expected_ranks") or 0) // len(slots))
    by_rank = [host for host, count in slots.items() for _ in range(count or per_node)]
    return list(dict.fromkeys(by_rank[rank] for rank in run.get("culprits", ()) if rank < len(by_rank)))


def narrowed(hosts: Sequence[str], passes: Trial) -> list[str]:
    """Finds the bad host by halving. Returns all hosts if no part passes, or if every part does."""
    parts = _first_parts(hosts)
    good = next((part for part in parts if passes(part)), None)
    if good is None:
        return list(hosts)
    suspects = [host for host in hosts if host not in good]
    is_confirmed = len(hosts) == 3 and good != parts[0]  # A pair with the suspect has failed already.
    while len(suspects) > 1:
        first = suspects[: len(suspects) // 2]
        is_confirmed = not passes([good[0], *first])
        suspects = first if is_confirmed else suspects[len(first) :]
    return suspects if is_confirmed or not passes([good[0], *suspects]) else list(hosts)


def _first_parts(hosts: Sequence[str]) -> list[Sequence[str]]:
    """Each part has at least two hosts, because one host alone does not test the network."""
    if len(hosts) < 3:
        return []
    if len(hosts) == 3:
        return [hosts[:2], hosts[1:], hosts[::2]]
    half = len(hosts) // 2
    return [hosts[:half], hosts[half:]]


def slow_hosts(hosts: Sequence[str], links: Sequence[float]) -> list[str]:
    """A node is slow if its links to both neighbours are."""
    if len(links) != len(hosts):
        return []
    speeds = {host: max(links[number - 1], links[number]) for number, host in enumerate(hosts)}
    limit = SLOW * statistics.median(speeds.values())
    return [host for host in hosts if speeds[host] < limit]
