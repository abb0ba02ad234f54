"""Which nodes are to blame for a tiny job that failed, hung or was slow."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

SLOW = 1 / 4  # Of the other nodes' speed.
Trial = Callable[[Sequence[str]], bool]  # Whether the tiny job passes on just these hosts.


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


def slow_hosts(hosts: Sequence[str], links: Sequence[float]) -> list[str]:
    """A node is slow if its links to both neighbours are."""
    if len(links) != len(hosts):
        return []
    speeds = {host: max(links[number - 1], links[number]) for number, host in enumerate(hosts)}
    return [host for host in hosts if speeds[host] < SLOW * statistics.median(speeds.values())]
