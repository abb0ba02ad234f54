"""The command line: one module per command, each with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys

import dsdoctor
from dsdoctor.cli import build_ops, cache, check, completion, diff, explain, fix, install, listing, run, smoke, vscode

COMMANDS = {
    "check": check,
    "fix": fix,
    "install": install,
    "run": run,
    "smoke": smoke,
    "explain": explain,
    "vscode": vscode,
    "build-ops": build_ops,
    "diff": diff,
    "cache": cache,
    "list": listing,
    "completion": completion,
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dsdoctor",
        description="Find out whether a DeepSpeed job will start here, and how to fix it if it will not.",
        epilog="Exit status: 0 ready, 1 blocked, 2 wrong usage, 3 unknown.",
    )
    parser.add_argument("--version", action="version", version=f"dsdoctor {dsdoctor.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, epilog=parser.epilog)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    parser.set_defaults(parser=parser, commands=commands.choices)
    return parser


def _finish_options(options: argparse.Namespace, others: list[str], command: list[str] | None) -> None:
    """Adds the launch command, then the project's defaults, and then our own defaults."""
    takes_job = getattr(options, "takes_job", False)
    if others or (command is not None and not takes_job):
        # Only the first is shown, because the rest may be a launch command with secrets in it.
        hint = "; a launch command goes after --" if takes_job else ""
        raise dsdoctor.UsageError(f"unrecognized argument {(others or ['--'])[0].partition('=')[0]}{hint}")
    if command == [] and not options.script:
        raise dsdoctor.UsageError("there is no launch command after --")
    options.command, options.cwd = command, None
    if takes_job:
        from dsdoctor.cli.project import apply_defaults

        apply_defaults(options)
    for name, value in (("format", "text"), ("timeout", getattr(options, "usual_timeout", None))):
        if getattr(options, name, None) is None:
            setattr(options, name, value)


def _open_closed_streams() -> None:
    """Otherwise the next file that we open would get the descriptor of a closed stream."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.dup2(descriptor, number)
            os.set_inheritable(number, True)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115


def _report_internal_error(error: Exception) -> None:
    import contextlib
    import tempfile
    import traceback

    from dsdoctor._util.redact import Redactor

    place, redactor = traceback.extract_tb(error.__traceback__)[-1], Redactor(os.environ)
    message = f"internal error; please report it: {error!r} at {place.filename}:{place.lineno}"
    with contextlib.suppress(OSError):
        descriptor, path = tempfile.mkstemp(".txt", "dsdoctor-error-")
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(redactor.text(f"dsdoctor {dsdoctor.__version__}\n{traceback.format_exc()}"))
        message += f". The traceback is in {path}"
    print(f"dsdoctor: {redactor.text(message)}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> int:
    # A command mostly imports modules, which makes many objects and little garbage. Collecting is a sixth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, others = build_parser().parse_known_args(arguments[:end])
    try:
        _finish_options(options, others, arguments[end + 1 :] if end < len(arguments) else None)
        return int(options.run(options))
    except dsdoctor.UsageError as error:
        from dsdoctor._util.redact import Redactor

        print(f"dsdoctor: {Redactor(os.environ).text(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dsdoctor: interrupted", file=sys.stderr)
        return 130
    except Exception as error:  # Python would exit 1, which means "blocked".
        _report_internal_error(error)
        return 3
