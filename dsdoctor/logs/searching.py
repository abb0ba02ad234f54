"""Finds which of several hundred fixed texts a piece of a log contains."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import hyperscan

# This many bytes are searched for one text at a time. That takes about as long as compiling the combined search.
BEFORE_COMPILING = 1 << 17


class Searcher:
    """Only one thread may use a searcher at a time."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        self._texts, self._searched = list(texts), 0

    def found_in(self, haystack: bytes) -> set[bytes]:
        self._searched += len(haystack)
        if self._searched < BEFORE_COMPILING or not self._texts or self._database is None:
            return {text for text in self._texts if text in haystack}
        found: set[bytes] = set()
        self._database.scan(haystack, lambda number, *_: found.add(self._texts[number]))
        return found

    @functools.cached_property
    def _database(self) -> hyperscan.Database | None:
        try:
            import hyperscan
        except ImportError:  # It has no wheel for some processors. The plain search is slower, and finds the same.
            return None
        database = hyperscan.Database()
        database.compile(self._texts, list(range(len(self._texts))), flags=hyperscan.HS_FLAG_SINGLEMATCH, literal=True)
        return database
