"""What is being waited for, on stderr: a live line on a terminal, and elsewhere one notice if it takes long."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

SPINNER_AFTER = 0.4
NOTICE_AFTER = 10


@contextlib.contextmanager
def show_progress(timeout: float) -> Iterator[Callable[[str], None]]:
    """Yields the function to call with each new stage."""
    progress = _Progress(timeout)
    live = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    thread = threading.Thread(target=progress.spin if live else progress.notify, daemon=True)
    thread.start()
    try:
        yield progress.set_stage
    finally:
        progress.done.set()
        thread.join()


class _Progress:
    def __init__(self, timeout: float) -> None:
        self.done = threading.Event()
        self._timeout, self._stage, self._started = timeout, "start the interpreter", time.monotonic()

    def set_stage(self, stage: str) -> None:
        self._stage = stage

    def _notice(self) -> str:
        return f"This can take minutes on a slow file system; a probe gets {self._timeout:g} s (--timeout)."

    def notify(self) -> None:
        if not self.done.wait(NOTICE_AFTER):
            print(f"dsdoctor: still working: {self._stage}. {self._notice()}", file=sys.stderr)

    def spin(self) -> None:
        if self.done.wait(SPINNER_AFTER):
            return
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        from dsdoctor.render.console import make_console

        spinner = Spinner("line")
        console = make_console(sys.stderr)
        with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
            while True:
                elapsed = time.monotonic() - self._started
                notice = f"\n  {self._notice()}" if elapsed > NOTICE_AFTER else ""
                spinner.update(text=Text(f"{self._stage} ({elapsed:.0f} s){notice}"))
                if self.done.wait(0.1):
                    return
