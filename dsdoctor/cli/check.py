"""Judge whether training starts here, or whether the named ops build and load."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_common_arguments, refuse_unwritable, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ops", action="append", metavar="A,B", help="judge only whether these ops, or all, load")
    parser.add_argument("--deep", action="store_true", help="really build each op, in a temporary folder")
    parser.add_argument("--strict", action="store_true", help="let warnings block")
    for flag, verb in (("--only", "report only"), ("--skip", "leave out")):
        parser.add_argument(
            flag, action="append", default=[], metavar="ID,..", help=f"{verb} these ids, checks or areas"
        )
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write cached results")
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.render.progress import show_progress

    refuse_unwritable(options.output)
    with show_progress(options.timeout) as progress:
        report = dsdoctor.check(
            options.ops and ",".join(options.ops),
            python=options.python,
            deep=options.deep,
            strict=options.strict,
            only=options.only,
            skip=options.skip,
            timeout=options.timeout,
            cache=not options.no_cache,
            on_stage=progress.set_stage,
        )
    return write_report(report, options)
