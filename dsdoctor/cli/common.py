"""The options that the commands share, and the writing of their output."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator

import dsdoctor
from dsdoctor._util.defaults import DEFAULT_TIMEOUT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO


FORMATS = ("text", "json", "markdown", "junit", "github")
TIMEOUT_HELP = "time limit for each probe, in seconds"


def add_common_arguments(
    parser: argparse.ArgumentParser, timeout: int = DEFAULT_TIMEOUT, timeout_help: str = TIMEOUT_HELP
) -> None:
    parser.add_argument(
        "--python", metavar="PATH", help="the job's Python (default: the Python of the active environment)"
    )
    add_output_arguments(parser, for_ci=bool(parser.get_default("takes_job")))
    parser.add_argument("--timeout", type=float, metavar="S", help=f"{timeout_help} (default: {timeout})")
    parser.set_defaults(usual_timeout=timeout)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every finding, with its evidence and all its fixes"
    )


def add_output_arguments(parser: argparse.ArgumentParser, for_ci: bool = False) -> None:
    """The CI formats show a verdict, so only the commands that reach one offer them."""
    parser.add_argument(
        "--format", choices=FORMATS if for_ci else FORMATS[:3], help="the output format (default: text)"
    )
    parser.add_argument("--output", metavar="FILE", help="write to this file instead of standard output")


def write_report(report: dsdoctor.Report, options: argparse.Namespace) -> int:
    """Returns the exit status."""
    renderer = importlib.import_module(f"dsdoctor.render.{options.format}")
    with destination(options.output) as stream:
        renderer.write(report, stream, options.verbose)
    return report.exit_status


def refuse_to_overwrite_the_job(path: str | None, options: argparse.Namespace, option: str = "--output") -> None:
    from dsdoctor.cli.job import inputs_of_job

    inputs = inputs_of_job(options) if path and os.path.isfile(path) else ()
    refuse_unwritable(path, *inputs, option=option)


def refuse_unwritable(path: str | None, *inputs: str | None, option: str = "--output") -> None:
    """Rejects a bad output path before the work starts, without touching the file."""
    if path in (None, "-"):
        return
    named = ("/dev/stdin" if name == "-" else name for name in inputs if name)
    if os.path.isfile(path) and any(os.path.isfile(name) and os.path.samefile(path, name) for name in named):
        raise dsdoctor.UsageError(f"{option}: {path} is an input, and would be overwritten")
    place = path if os.path.exists(path) else os.path.dirname(path) or os.curdir
    if not path or os.path.isdir(path):
        raise dsdoctor.UsageError(f"{option}: {path!r} is not a file name")
    if not os.path.exists(place):
        raise dsdoctor.UsageError(f"{option}: {place} does not exist")
    if not os.access(place, os.W_OK):
        raise dsdoctor.UsageError(f"{option}: {place} is not writable")


@contextlib.contextmanager
def destination(path: str | None) -> Iterator[TextIO]:
    try:
        if path in (None, "-"):
            yield sys.stdout
            sys.stdout.flush()
        else:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            if os.path.isfile(path):
                with contextlib.suppress(PermissionError):  # The file may belong to another user.
                    os.chmod(path, 0o600)
            with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as stream:
                yield stream
    except OSError as error:
        # Python would report the failed flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` left early; the verdict stands.
            raise dsdoctor.UsageError(f"cannot write {path or 'the report'}: {error.strerror}") from error
