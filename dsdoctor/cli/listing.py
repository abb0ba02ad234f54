"""List the checks, the problem ids and the ops of the installed DeepSpeed."""

from __future__ import annotations

import argparse

from dsdoctor.cli.common import add_common_arguments, destination, refuse_unwritable

SECTIONS = ("checks", "problems", "ops")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("section", nargs="?", choices=SECTIONS, help="list only this section")
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.commands.list import build_catalogue
    from dsdoctor.render.catalogue import write

    refuse_unwritable(options.output)
    catalogue = build_catalogue([options.section] if options.section else SECTIONS, options.python, options.timeout)
    with destination(options.output) as stream:
        write(catalogue, stream, options.format)
    return 0
