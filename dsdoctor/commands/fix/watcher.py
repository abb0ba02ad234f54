"""How a session tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dsdoctor.commands.fix.steps import Outcome, Step


class Watcher:
    """Passes everything to `on_output` as lines of text.

    The command line gives a subclass as its `on_output`, and so gets the events themselves.
    """

    def __init__(self, on_output: Callable[[str], None] | None = None) -> None:
        self._on_output = on_output

    def __call__(self, message: str) -> None:
        if self._on_output:
            self._on_output(message)

    def plan_agreed(self, steps: Sequence[Step]) -> None:
        """These steps will run, in addition to those of an earlier plan that are still waiting."""

    def step_started(self, step: Step) -> None:
        self(f"==> {step.title}")

    def step_advanced(self, fraction: float) -> None:
        """This fraction of the running step is finished."""

    def installer_wrote(self, line: str) -> None:
        self(line)

    def step_ended(self, step: Step) -> None:
        if step.outcome is Outcome.ROLLED_BACK:
            self(f"Rolled back: {step.reason}.")

    def release_screen(self) -> None:
        """A question or the report comes next."""
