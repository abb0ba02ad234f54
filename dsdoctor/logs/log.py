"""One log's lines and tracebacks, and which lines belong together when the ranks' output is interleaved."""

from __future__ import annotations

import bisect
import collections
import re
from collections.abc import Sequence

from dsdoctor.logs.lines import UNLABELLED, Output, Stream
from dsdoctor.logs.tracebacks import Raised, tracebacks

MESSAGE_LINES = 12  # An exception's message may have this many lines.
MOST_INTERLEAVED = 50  # This many ranks may print between an unlabelled line and a line that counts as near.
_OWN_START = re.compile(r"\s*(?:\[|[WEI]\d{4} |\d{4}-\d\d-|File \"|Traceback|[\w.]+(?:Error|Exception): )")


class Log:
    """Lines are named by their index. An unlabelled line may be any rank's, because a paste wraps labelled ones."""

    def __init__(self, output: Output) -> None:
        self.lines, self.bars = output
        self.raised, self.quoted = tracebacks(self.lines)
        self._streams = collections.defaultdict[Stream, list[int]](list)
        for index, line in enumerate(self.lines):
            self._streams[line.stream].append(index)

    def continuation(self, at: int) -> int | None:
        """The line that may be the rest of this one."""
        stream = self.lines[at].stream
        if at + 1 < len(self.lines) and self.lines[at + 1].stream in (stream, UNLABELLED):
            following = at + 1
        elif stream != UNLABELLED and at != (own := self._streams[stream])[-1]:
            following = own[bisect.bisect(own, at)]
        else:
            return None
        return None if following in self.quoted or _OWN_START.match(self.lines[following].text) else following

    def beginnings(self, at: int, most: int) -> list[int]:
        """This line, and up to `most` earlier ones that it may be the rest of."""
        found = [at]
        for earlier in self._before(at, most):
            if earlier in self.quoted or self.continuation(earlier) != found[-1]:
                break
            found.append(earlier)
        return found

    def exception_over(self, at: int) -> Raised | None:
        """The exception whose message this line is part of."""
        lines = [at, *self._before(at, MESSAGE_LINES)]
        for number, index in enumerate(lines):
            if raised := self.raised.get(index):
                since = (self.lines[earlier] for earlier in lines[:number])
                stream = self.lines[index].stream
                return None if any(line.stream == stream and _OWN_START.match(line.text) for line in since) else raised
        return None

    def is_within(self, reach: int, at: int, other: int) -> bool:
        """Whether the other line is the same rank's, and no more than `reach` of its lines away."""
        stream, other_stream = self.lines[at].stream, self.lines[other].stream
        may_be_its_own = other_stream == UNLABELLED and abs(other - at) <= MOST_INTERLEAVED * reach
        own = self._streams[stream]
        between = bisect.bisect_left(own, max(at, other)) - bisect.bisect(own, min(at, other))
        return (other_stream == stream or may_be_its_own) and between < reach

    def _before(self, at: int, most: int) -> Sequence[int]:
        """The same rank's earlier lines, with the nearest first."""
        stream = self.lines[at].stream
        own = range(len(self.lines)) if stream == UNLABELLED else self._streams[stream]
        end = bisect.bisect_left(own, at)
        return own[max(0, end - most) : end][::-1]
