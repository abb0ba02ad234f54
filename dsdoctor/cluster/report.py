"""The report on several nodes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dsdoctor._util.phrases import host_list, plural
from dsdoctor.facts import Node
from dsdoctor.findings import Status
from dsdoctor.knowledge.traits import differences
from dsdoctor.report import Report, Table

MOST_ROWS = 30
MOST_ROWS_AFTER_A_FAILURE = 6


@dataclass(frozen=True)
class ClusterReport(Report):
    is_strict: bool = False

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.facts.cluster.nodes if self.facts.cluster else ()

    @property
    def good_hosts(self) -> dict[str, int]:
        """The nodes that have no problem, with their slots. A warning counts only with --strict."""
        blocking = [finding for finding in self.problems if self.is_strict or finding.status is not Status.WARN]
        bad = {host for finding in blocking for host in finding.hosts}
        return {node.name: node.slots or node.gpus or 1 for node in self.nodes if node.name not in bad}

    @property
    def headline(self) -> str:
        if self.cause:
            return self.cause.summary
        count = len(self.nodes)
        nodes = f"all {count} nodes" if count > 2 else plural(count, "node")
        return f"Training should start on {nodes}. {self._not_judged}".strip()

    @property
    def tables(self) -> list[Table]:
        found = list(differences({node.name: node.traits for node in self.nodes}))
        if not found:
            return super().tables
        rows = [(row.trait, *row.shown, host_list(row.holders)) for row in found[:MOST_ROWS]]
        note = f"{len(found) - MOST_ROWS} more are in the JSON report." if len(found) > MOST_ROWS else ""
        header = ("Differs", "Usual value", "Other value", "Nodes")
        hides_the_fix = self.cause is not None and len(rows) > MOST_ROWS_AFTER_A_FAILURE
        repeats_a_problem = len(found) == 1 and any(problem.hosts == found[0].holders for problem in self.problems)
        table = Table("What differs", header, rows, note, is_detail=hides_the_fix or repeats_a_problem)
        return [*super().tables, table]

    @property
    def footnotes(self) -> dict[str, str]:
        return {**super().footnotes, "Ready nodes": host_list(self.good_hosts) or "none"}

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "good_hosts": self.good_hosts}
