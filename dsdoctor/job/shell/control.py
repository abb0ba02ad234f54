"""Branches, loops and subshells. Where a condition cannot be known, both ways are followed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dsdoctor.facts.job import NoteKind
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams

MOST_ROUNDS = 1000
Action = Callable[[], Truth]


class Leave(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, how: str, succeeded: Truth = True, levels: int = 1) -> None:
        self.how, self.succeeded, self.levels = how, succeeded, levels


class Control:
    def __init__(self, state: State, streams: Streams) -> None:
        self._state, self._streams = state, streams
        self.doubts = 0  # Branches that we are in, and that may not be taken.
        self._left_early: list[tuple[str, State]] = []
        self._is_tested = False

    @contextmanager
    def tested(self, is_tested: bool = True) -> Iterator[None]:
        """The script looks at the status of what runs in here, so `set -e` does not."""
        outer, self._is_tested = self._is_tested, is_tested
        try:
            yield
        finally:
            self._is_tested = outer

    def stop(self, kind: NoteKind, why: str) -> None:
        """The shell ends here, if it surely gets here. We read on, to find the launch that it never reaches."""
        if not (self.doubts or self._left_early):
            self._state.note(kind, why)

    def fail(self, what: str) -> None:
        if "e" in self._state.options and not (self._is_tested or self._state.is_open):
            self.stop(NoteKind.STOPS, f"{what}, and `set -e` is in force")

    def subshell(self, action: Action) -> Truth:
        before = self._state.copy()
        try:
            return action()
        except Leave as leave:
            return leave.succeeded
        finally:
            self._state.return_to(before)

    def branch(self, condition: Truth, taken: Action, otherwise: Action) -> Truth:
        if condition is not None:
            return taken() if condition else otherwise()
        state, printed = self._state, len(self._streams.printed or ())
        ends: list[tuple[State, Truth]] = []
        leaving = Leave("exit", None)
        self.doubts += 1
        try:
            for way, start in ((taken, state.copy()), (otherwise, state.copy())):
                state.become(start)
                try:
                    succeeded = way()
                    ends.append((state.handed_over(), succeeded))
                except Leave as leave:
                    if leave.how != "exit":
                        leaving = Leave(leave.how, None, leave.levels)
                        self._left_early.append((leave.how, state.copy()))
        finally:
            self.doubts -= 1
        if len(self._streams.printed or ()) > printed:
            self._streams.print(state.unknown("output"))
        if not ends:
            raise leaving
        (first, succeeded), (last, succeeded_too) = ends[0], ends[-1]
        state.become(first)
        state.merge(last)
        return succeeded if succeeded == succeeded_too else None

    def first_of(self, ways: Iterator[tuple[Truth, Action]]) -> Truth:
        """Takes the first whose condition holds. A condition is asked for only when those before it may not."""
        for condition, action in ways:
            if condition is not False:
                return self.branch(condition, action, lambda: self.first_of(ways))
        return True

    def until(self, how: str, action: Action) -> Truth:
        """Runs what `return`, `break` or `continue` ends. Ways that may have left it early join it at its end."""
        earlier = len(self._left_early)
        try:
            succeeded = action()
        except Leave as leave:
            if leave.how != how:
                raise
            if leave.levels > 1:
                raise Leave(how, leave.succeeded, leave.levels - 1) from None
            succeeded = leave.succeeded
        joining = [state for kind, state in self._left_early[earlier:] if kind == how]
        self._left_early[earlier:] = [each for each in self._left_early[earlier:] if each[0] != how]
        for state in joining:
            self._state.merge(state)
        return None if joining else succeeded

    def loop(self, advance: Action, body: Action, may_be_endless: bool) -> Truth:
        def rounds() -> Truth:
            before = None
            for number in range(MOST_ROUNDS + 1):
                goes_on = advance() if number < MOST_ROUNDS else None
                now = self._progress() if may_be_endless and goes_on else None
                if goes_on is False or (number > 1 and now and now == before):
                    break  # The second: `while true`, which would only do the same again.
                before = now
                self.branch(goes_on, lambda: self.until("continue", body), lambda: True)
                if goes_on is None:
                    break
            return True

        return self.until("break", rounds)

    def _progress(self) -> object:
        state, source = self._state.copy(), self._streams.input
        return state.variables, state.arguments, source and source.tell()
