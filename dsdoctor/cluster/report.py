"""The report on several nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dsdoctor._util.phrases import host_list
from dsdoctor.facts import Node
from dsdoctor.findings import Status
from dsdoctor.knowledge.traits import differences
from dsdoctor.report import Report, Table

MOST_ROWS = 30


@dataclass(frozen=True)
class ClusterReport(Report):
    is_strict: bool = False

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.facts.cluster.nodes if self.facts.cluster else ()

    @property
    def good_hosts(self) -> dict[str, int]:
        """The nodes that no problem is pinned on, with their slots."""
        bad = {
            host for each in self.problems if self.is_strict or each.status is not Status.WARN for host in each.hosts
        }
        return {node.name: node.slots or node.gpus or 1 for node in self.nodes if node.name not in bad}

    @property
    def headline(self) -> str:
        if self.cause:
            return self.cause.summary
        count = len(self.nodes)
        nodes = f"{'all ' * (count > 2)}{count} node{'s' * (count > 1)}"
        return f"Training should start on {nodes}. {self._not_judged}".strip()

    @property
    def tables(self) -> list[Table]:
        found = list(differences({node.name: node.traits for node in self.nodes}))
        rows = [(each.trait, *each.shown, host_list(each.holders)) for each in found[:MOST_ROWS]]
        note = f"{len(found) - MOST_ROWS} more are in the JSON report." * (len(found) > MOST_ROWS)
        return [
            *super().tables,
            *[Table("What differs", ("Differs", "Most nodes", "These", "Nodes"), rows, note)] * bool(rows),
        ]

    @property
    def footnotes(self) -> dict[str, str]:
        return {**super().footnotes, "Ready nodes": host_list(self.good_hosts) or "none"}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "good_hosts": self.good_hosts}
