"""List the cache of built ops, or prune it."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_output_arguments, destination, refuse_unwritable

DEFAULT_DAYS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "prune"), default="list")
    age = parser.add_mutually_exclusive_group()
    age.add_argument(
        "--older-than", type=float, metavar="DAYS", help=f"prune ops not used for DAYS (default: {DEFAULT_DAYS})"
    )
    age.add_argument("--all", action="store_const", const=0, dest="older_than", help="prune everything")
    add_output_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.commands import cache
    from dsdoctor.render.cache import write

    refuse_unwritable(options.output)
    days = DEFAULT_DAYS if options.older_than is None else options.older_than
    if not days >= 0:
        raise dsdoctor.UsageError(f"--older-than must be 0 or more days, not {days:g}")
    if options.action == "list" and options.older_than is not None:
        raise dsdoctor.UsageError("--older-than and --all work only with `dsdoctor cache prune`")
    pruned = cache.prune(days) if options.action == "prune" else None
    with destination(options.output) as stream:
        write(cache.folder(), cache.cached_ops(), pruned, stream, options.format)
    return 0
