"""Shows the plan of `fix` or `install`, asks whether to apply it, and shows its progress."""

from __future__ import annotations

import argparse
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import TextIO

    from dsdoctor.commands.fix.session import Agree
    from dsdoctor.commands.fix.steps import Step


def add_consent_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="apply the plan without asking")
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")


def progress_display() -> Callable[[str], None]:
    """Returns an `on_output` that shows the steps of the plan, and leaves the installer's output to the log."""
    from dsdoctor.render.plan_progress import plan_progress

    return plan_progress()


def asker(options: argparse.Namespace) -> Agree:
    def agree(steps: Sequence[Step]) -> bool:
        from dsdoctor.render.plan import lines

        stream = _stream_for_plan(options)
        print("\n".join(lines(steps)), end="\n\n", file=stream, flush=True)
        if options.dry_run:
            return False
        if options.yes:
            return True
        if not sys.stdin.isatty():
            print("There is no terminal to ask for confirmation. Add --yes to apply this plan.\n", file=stream)
            return False
        print("Apply it? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return agree


def _stream_for_plan(options: argparse.Namespace) -> TextIO:
    """The plan goes with a text report, unless the user would then be asked about a plan that they cannot see."""
    if options.format != "text" or options.output not in (None, "-"):
        return sys.stderr
    would_ask = not options.yes and sys.stdin.isatty()
    if would_ask and not sys.stdout.isatty():
        return sys.stderr
    return sys.stdout
