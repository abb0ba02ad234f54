"""The progress of `fix` and `install` on stderr: a live list on a terminal, and elsewhere one line for each step."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from dsdoctor.commands.fix.steps import Outcome, Step
from dsdoctor.commands.fix.watcher import Watcher
from dsdoctor.render.console import make_console
from dsdoctor.render.progress import stderr_can_redraw

STYLES = {Outcome.DONE: "green", Outcome.ROLLED_BACK: "red"}


def plan_progress() -> Watcher:
    return LiveSteps() if stderr_can_redraw() else StepLines()


class _PlanProgress(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._started: list[Step] = []
        self._waiting: list[Step] = []

    def __call__(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not fail a step.
            self._print(message)

    def _print(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    @property
    def _total(self) -> int:
        return len(self._started) + len(self._waiting)

    def plan_agreed(self, steps: Sequence[Step]) -> None:
        # A step that changes packages is planned again after another such step has run.
        titles = {step.title for step in steps}
        earlier = [step for step in self._waiting if step.outcome is Outcome.PLANNED and step.title not in titles]
        self._started, self._waiting = [], [*steps, *earlier]

    def step_started(self, step: Step) -> None:
        self._waiting = [other for other in self._waiting if other is not step]
        self._started = [*self._started, step]

    def installer_wrote(self, line: str) -> None:
        """The line is in the session's log, and is not shown."""


class StepLines(_PlanProgress):
    def step_started(self, step: Step) -> None:
        super().step_started(step)
        self(f"Step {len(self._started)} of {self._total}: {step.title}")


class LiveSteps(_PlanProgress):
    """Another thread draws the lists of steps, so they are replaced and never changed in place."""

    def __init__(self) -> None:
        super().__init__()
        self._live: Live | None = None
        self._spinner = Spinner("line")
        self._fraction = 0.0
        self._start_time = 0.0

    def _print(self, message: str) -> None:
        if self._live:
            self._live.console.print(message, soft_wrap=True)
        else:
            super()._print(message)

    def step_started(self, step: Step) -> None:
        super().step_started(step)
        self._fraction = 0
        with contextlib.suppress(OSError):
            if self._live is None:
                self._start_drawing()
            else:
                self._live.refresh()

    def step_advanced(self, fraction: float) -> None:
        self._fraction = fraction

    def step_ended(self, step: Step) -> None:
        self._fraction = 1
        super().step_ended(step)

    def release_screen(self) -> None:
        live, self._live = self._live, None
        if live:
            with contextlib.suppress(OSError):
                live.stop()
                live.console.print(self._table(self._started, "stopped"), "")

    def _start_drawing(self) -> None:
        self._start_time = time.monotonic()
        self._live = Live(
            console=make_console(sys.stderr),
            get_renderable=self._frame,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)
        self._live.console.show_cursor()  # Otherwise a kill would leave it hidden.

    def _frame(self) -> RenderableType:
        table = self._table(self._started, "running")
        for step in self._waiting:
            table.add_row("  waiting", step.title, style="dim")
        number, seconds = len(self._started), time.monotonic() - self._start_time
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            self._spinner,
            ProgressBar(self._total, number - 1 + self._fraction, width=30),
            f"step {number} of {self._total} ({seconds:.0f} s)",
        )
        return Group(table, bar)

    @staticmethod
    def _table(steps: Sequence[Step], state_if_unfinished: str) -> Table:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        for step in steps:
            state = state_if_unfinished if step.outcome is Outcome.PLANNED else step.outcome.value
            table.add_row(Text(f"  {state}", STYLES.get(step.outcome, "bold")), step.title)
        return table
