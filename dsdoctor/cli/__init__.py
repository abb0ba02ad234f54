"""The command line: one module per command, each with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import io
import os
import sys

import dsdoctor
from dsdoctor.cli import build_ops, cache, check, listing

COMMANDS = {"check": check, "build-ops": build_ops, "cache": cache, "list": listing}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dsdoctor",
        description="Will this DeepSpeed job start here, and if not, what exactly do I do?",
        epilog="Exit status: 0 ready, 1 blocked, 2 wrong usage, 3 unknown.",
    )
    parser.add_argument("--version", action="version", version=f"dsdoctor {dsdoctor.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, epilog=parser.epilog)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    options = build_parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except dsdoctor.UsageError as error:
        from dsdoctor.redact import Redactor

        print(f"dsdoctor: {Redactor(os.environ).text(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dsdoctor: interrupted", file=sys.stderr)
        return 130
