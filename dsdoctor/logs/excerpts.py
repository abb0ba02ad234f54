"""One pass over a log of any size, which keeps its start, its end, and what surrounds an anchor."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsdoctor.logs.searching import Searcher

HEAD, TAIL = 2, 4  # Blocks.
# An anchor that is found in this many blocks is a repeat, and is then ignored. A longer tail keeps its last repeats.
BLOCKS_FOR_AN_ANCHOR, TAIL_AFTER_REPEATS = 12, 48
MOST_BLOCKS = 300  # After this many, only one block is kept for each anchor.
LONGEST_ANCHOR = 200


class Excerpt(NamedTuple):
    first_line: int
    data: bytes


class Excerpts(NamedTuple):
    parts: list[Excerpt]
    lines: int
    has_uncounted_repeats: bool


def excerpts(blocks: Iterable[bytes], anchors: Searcher) -> Excerpts:
    kept: dict[int, Excerpt] = {}
    recent: collections.deque[tuple[int, Excerpt]] = collections.deque(maxlen=TAIL_AFTER_REPEATS)
    brought: collections.Counter[bytes] = collections.Counter()
    retired: set[bytes] = set()
    line, keep_until, cut = 1, HEAD, b"\n"
    for index, block in enumerate(blocks):
        recent.append((index, Excerpt(line, block)))
        line += block.count(b"\n")
        haystack = block if cut.endswith(b"\n") else cut + block
        if index >= HEAD and (found := anchors.found_in(haystack) - retired):
            brought.update(found)
            keep_until = index + 2
            kept.update([recent[-2]])
            limit = BLOCKS_FOR_AN_ANCHOR if len(kept) < MOST_BLOCKS else 1
            retired.update(anchor for anchor in found if brought[anchor] >= limit)
        if index < keep_until:
            kept.update([recent[-1]])
        cut = block[-LONGEST_ANCHOR:]
    kept.update(recent if retired else list(recent)[-TAIL:])
    return Excerpts(list(_joined(kept)), line - cut.endswith(b"\n"), bool(retired) and len(kept) <= max(kept))


def _joined(kept: dict[int, Excerpt]) -> Iterator[Excerpt]:
    run: list[Excerpt] = []
    for index in sorted(kept):
        run.append(kept[index])
        if index + 1 not in kept:
            yield Excerpt(run[0].first_line, b"".join(excerpt.data for excerpt in run))
            run = []
