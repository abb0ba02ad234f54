"""Find the cause in a failed job's log, or describe a problem id."""

from __future__ import annotations

import argparse
import os
import re
import sys

import dsdoctor
from dsdoctor.cli.common import add_output_arguments, destination, refuse_unwritable, write_report

PROBLEM_ID = r"[a-z][a-z_-]*\.(?!(log|out|err|txt|gz)$)[a-z0-9_-]+"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 no failure in the log, 1 the cause was found, 2 wrong usage, 3 a failure with no known cause."
    )
    parser.add_argument(
        "logs", nargs="*", metavar="LOG", help="a file, a .gz, a folder, - for standard input, or a problem id"
    )
    add_output_arguments(parser, for_ci=True)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every fix, every later error, and harmless log lines"
    )


def run(options: argparse.Namespace) -> int:
    refuse_unwritable(options.output, *(options.logs or ["-"]))
    logs = options.logs or ([] if sys.stdin.isatty() else ["-"])
    if len(logs) == 1 and re.fullmatch(PROBLEM_ID, logs[0]) and not os.path.exists(logs[0]):
        return _show_page(logs[0], options)
    report = dsdoctor.explain(*logs)
    if options.format != "text":
        return write_report(report, options)
    from dsdoctor.render.explanation import write

    with destination(options.output) as stream:
        write(report, stream, options.verbose)
    return report.exit_status


def _show_page(id: str, options: argparse.Namespace) -> int:
    from dsdoctor.commands.explain.page import ids_with_a_page, page_of
    from dsdoctor.plugins import load_plugins
    from dsdoctor.render.explanation import write_page

    registry = load_plugins()
    if id not in ids_with_a_page(registry):
        raise dsdoctor.UsageError.unknown("file or problem", id, ids_with_a_page(registry))
    with destination(options.output) as stream:
        write_page(page_of(id, registry), stream, options.format)
    return 0
