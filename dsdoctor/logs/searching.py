"""Which of several hundred fixed texts a piece of log holds."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import hyperscan

# Bytes that are searched text by text. That many take about as long as compiling the search for all at once.
BEFORE_COMPILING = 1 << 17


class Searcher:
    """Not for two threads at once."""

    def __init__(self, texts: Iterable[bytes]) -> None:
        self._texts, self._searched = list(texts), 0

    def found_in(self, haystack: bytes) -> set[bytes]:
        self._searched += len(haystack)
        if self._searched < BEFORE_COMPILING or not self._texts:
            return {text for text in self._texts if text in haystack}
        found: set[bytes] = set()
        self._database.scan(haystack, lambda number, *_: found.add(self._texts[number]))
        return found

    @functools.cached_property
    def _database(self) -> hyperscan.Database:
        import hyperscan

        database = hyperscan.Database()
        database.compile(self._texts, list(range(len(self._texts))), flags=hyperscan.HS_FLAG_SINGLEMATCH, literal=True)
        return database
