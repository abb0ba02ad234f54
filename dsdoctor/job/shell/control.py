"""Branches, loops and subshells. Where a condition cannot be known, both ways are followed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.job import NoteKind
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams

MOST_ROUNDS = 1000
Action = Callable[[], Truth]


class Jump(Kind):
    """The value is the name of the builtin."""

    EXIT = "exit"
    RETURN = "return"
    BREAK = "break"
    CONTINUE = "continue"


class Leave(Exception):
    """The script leaves the shell, a function or a loop."""

    def __init__(self, how: Jump, succeeded: Truth = True, levels: int = 1) -> None:
        self.how, self.succeeded, self.levels = how, succeeded, levels


class Control:
    def __init__(self, state: State, streams: Streams) -> None:
        self._state, self._streams = state, streams
        self.doubts = 0  # The number of enclosing branches that may not be taken.
        self._left_early: list[tuple[Jump, State]] = []
        self._is_tested = False

    @contextmanager
    def tested(self, is_tested: bool = True) -> Iterator[None]:
        """The script tests the status of the commands in this block, so `set -e` ignores them."""
        outer, self._is_tested = self._is_tested, is_tested
        try:
            yield
        finally:
            self._is_tested = outer

    def stop(self, kind: NoteKind, why: str) -> None:
        """Notes that the shell stops, if it surely gets here. Reading continues, to find the launch command."""
        if not (self.doubts or self._left_early):
            self._state.note(kind, why)

    def fail(self, what: str) -> None:
        if "e" in self._state.options and not (self._is_tested or self._state.is_open):
            self.stop(NoteKind.STOPS, f"{what}, and `set -e` is on")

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
        leaving = Leave(Jump.EXIT, None)
        self.doubts += 1
        try:
            for way, start in ((taken, state.copy()), (otherwise, state.copy())):
                state.become(start)
                try:
                    succeeded = way()
                    ends.append((state.handed_over(), succeeded))
                except Leave as leave:
                    if leave.how is not Jump.EXIT:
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
        """Takes the first branch whose condition holds. Later conditions are evaluated only if they are needed."""
        for condition, action in ways:
            if condition is not False:
                return self.branch(condition, action, lambda: self.first_of(ways))
        return True

    def until(self, how: Jump, action: Action) -> Truth:
        """Runs an action that the jump `how` ends. Branches that may have left early are merged in at the end."""
        earlier = len(self._left_early)
        try:
            succeeded = action()
        except Leave as leave:
            if leave.how is not how:
                raise
            if leave.levels > 1:
                raise Leave(how, leave.succeeded, leave.levels - 1) from None
            succeeded = leave.succeeded
        jumps = self._left_early[earlier:]
        joining = [state for jump, state in jumps if jump is how]
        self._left_early[earlier:] = [(jump, state) for jump, state in jumps if jump is not how]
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
                    break  # The second condition ends a `while true` that no longer changes anything.
                before = now
                self.branch(goes_on, lambda: self.until(Jump.CONTINUE, body), lambda: True)
                if goes_on is None:
                    break
            return True

        return self.until(Jump.BREAK, rounds)

    def _progress(self) -> object:
        state, source = self._state.copy(), self._streams.input
        return state.variables, state.arguments, source and source.tell()
