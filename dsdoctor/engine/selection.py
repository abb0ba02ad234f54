"""--only and --skip."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsdoctor.errors import UsageError

if TYPE_CHECKING:
    from dsdoctor.findings import Finding
    from dsdoctor.plugins import Check, Registry


@dataclass(frozen=True)
class Selection:
    """Each name is a problem id, a check, an area, or the prefix of some ids."""

    only: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    def validate(self, registry: Registry) -> None:
        if not (self.only or self.skip):
            return
        known = _names([*registry.recipes, *(name for each in registry.checks for name in (each.name, *each.problems))])
        if unknown := (self.only | self.skip) - known:
            raise UsageError.unknown("id", min(unknown), known)

    def skips(self, finding: Finding) -> bool:
        return bool(self.skip & _names([finding.id, finding.check]))

    def wants(self, finding: Finding) -> bool:
        return not self.only or bool(self.only & _names([finding.id, finding.check]))

    def asks_about(self, check: Check) -> bool:
        return (
            not self.only or bool(self.only & {check.name, check.area, *check.problems}) or self._asks_by_prefix(check)
        )

    def _asks_by_prefix(self, check: Check) -> bool:
        from dsdoctor.plugins import AREAS

        return bool(self.only.difference(AREAS) & _names(check.problems))


def _names(ids: Iterable[str]) -> set[str]:
    return {name for each in ids for name in (each, each.partition(".")[0])}
