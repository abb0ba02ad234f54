"""A closed terminal or a scheduler's SIGTERM ends a step as Ctrl-C does: after it has been rolled back."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn


class _Signalled(BaseException):
    pass


@contextlib.contextmanager
def _handled(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    may_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if may_handle}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def as_interrupts() -> Iterator[None]:
    """A signal is left alone if the program has its own handler for it, or ignores it as under nohup."""

    def stop(number: int, _: Any) -> NoReturn:
        raise _Signalled(number)

    numbers: list[int] = [
        number for number in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(number) == signal.SIG_DFL
    ]
    try:
        with _handled(numbers, stop):
            yield
    except _Signalled as stopped:
        signal.raise_signal(stopped.args[0])
        raise KeyboardInterrupt from None  # The first process of a container survives that signal.


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """A second Ctrl-C must not stop the rollback that the first began."""
    arrived: list[int] = []
    with _handled([signal.SIGINT, signal.SIGHUP, signal.SIGTERM], lambda number, _: arrived.append(number)):
        yield
    if arrived:
        signal.raise_signal(arrived[0])
