"""Compare two reports that were saved with --format json."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_output_arguments, destination, refuse_unwritable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 no differences, 1 differences, 2 wrong usage."
    parser.add_argument("before", metavar="A.json", help="the earlier report")
    parser.add_argument("after", metavar="B.json", help="the later report")
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.render.changes import write

    refuse_unwritable(options.output, options.before, options.after)
    changes = dsdoctor.diff(options.before, options.after)
    with destination(options.output) as stream:
        write(changes, ("", options.before, options.after), stream, options.format)
    return 1 if changes else 0
