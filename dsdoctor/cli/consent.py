"""Showing a plan and asking, for the commands that change things."""

from __future__ import annotations

import argparse
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from dsdoctor.commands.fix.session import Agree
    from dsdoctor.commands.fix.steps import Step


def add_consent_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="apply the plan without asking")
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")


def show_output(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def asker(options: argparse.Namespace) -> Agree:
    def agree(steps: Sequence[Step]) -> bool:
        from dsdoctor.render.plan import lines

        is_on_screen = options.format == "text" and options.output in (None, "-")
        stream = (
            sys.stdout
            if is_on_screen and (options.yes or not sys.stdin.isatty() or sys.stdout.isatty())
            else sys.stderr
        )
        print("\n".join(lines(steps)), end="\n\n", file=stream, flush=True)
        if options.dry_run or options.yes:
            return not options.dry_run
        if not sys.stdin.isatty():
            print("There is no terminal to ask on. Add --yes to apply this plan.\n", file=stream)
            return False
        print("Apply it? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    return agree
