"""The progress of a command on stderr: live on a terminal, and elsewhere one notice if the command is slow."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

SPINNER_AFTER = 0.4
NOTICE_AFTER = 10


def stderr_can_redraw() -> bool:
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class Progress:
    def __init__(self, timeout: float) -> None:
        self.done = threading.Event()
        self._timeout, self._stage, self._started = timeout, "start the interpreter", time.monotonic()
        self._ops: dict[str, tuple[int, int]] = {}
        self._is_live = stderr_can_redraw()

    def set_stage(self, stage: str) -> None:
        self._stage = stage

    def set_steps(self, op: str, finished: int, total: int) -> None:
        self._ops = {**self._ops, op: (finished, total)}  # Another thread reads the old dict.
        if not self._is_live and finished in (0, total):
            print(f"dsdoctor: {'linked' if finished else 'compiling'} {op}", file=sys.stderr)

    def show(self) -> None:
        if self._is_live:
            self._spin()
        elif not self.done.wait(NOTICE_AFTER) and not self._ops:
            print(f"dsdoctor: still working: {self._stage}. {self._notice()}", file=sys.stderr)

    def _notice(self) -> str:
        return f"This can take minutes on a slow file system; each probe has {self._timeout:g} s (--timeout)."

    def _spin(self) -> None:
        if self.done.wait(SPINNER_AFTER):
            return
        from rich.console import Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.spinner import Spinner
        from rich.table import Table
        from rich.text import Text

        from dsdoctor.render.console import make_console

        spinner = Spinner("line")
        console = make_console(sys.stderr)
        with Live(console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as live:
            while True:
                elapsed = time.monotonic() - self._started
                notice = f"\n  {self._notice()}" if elapsed > NOTICE_AFTER and not self._ops else ""
                spinner.update(text=Text(f"{self._stage} ({elapsed:.0f} s){notice}"))
                bars = Table.grid(padding=(0, 2))
                for op, (finished, total) in self._ops.items():
                    bars.add_row(f"  {op}", ProgressBar(total, finished, width=24), f"{finished}/{total}")
                live.update(Group(spinner, bars))
                if self.done.wait(0.1):
                    return


@contextlib.contextmanager
def show_progress(timeout: float) -> Iterator[Progress]:
    progress = Progress(timeout)
    thread = threading.Thread(target=progress.show, daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        progress.done.set()
        thread.join()
