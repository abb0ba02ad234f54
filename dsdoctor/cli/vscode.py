"""Turn a launch command into a VS Code debugger configuration, or review the existing ones."""

from __future__ import annotations

import argparse
import os
import sys

import dsdoctor
from dsdoctor._util.defaults import SCHEMA, USUAL_LAUNCH_JSON
from dsdoctor.cli.common import FORMATS, destination, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [--script FILE | -- LAUNCH COMMAND | --check]"
    parser.add_argument("--script", metavar="FILE", help="a shell or sbatch script, which is read and never run")
    parser.add_argument("--name", metavar="NAME", help="the name of the configuration (default: the script's name)")
    parser.add_argument("--ranks", dest="debug_ranks", type=int, metavar="N", help="debug with this many ranks")
    parser.add_argument(
        "--output",
        metavar="FILE",
        default=USUAL_LAUNCH_JSON,
        help="the file to add the configuration to; - prints it (default: %(default)s)",
    )
    parser.add_argument(
        "--check", action="store_true", help="review the configurations in launch.json, and write nothing"
    )
    parser.add_argument("--python", metavar="PATH", help="the job's interpreter (default: the launcher's interpreter)")
    parser.add_argument("--format", choices=FORMATS, help="the format of the result")
    parser.add_argument("-v", "--verbose", action="store_true", help="with --check, show every fix")
    parser.set_defaults(takes_job=True, command=None)


def run(options: argparse.Namespace) -> int:
    if options.check:
        file = USUAL_LAUNCH_JSON if options.output == "-" else options.output
        report = dsdoctor.review_launch_json(file, name=options.name, python=options.python)
        options.output = None
        return write_report(report, options)
    prints, output = options.output == "-", options.output
    if options.cwd:
        output = os.path.abspath(output)
    setup = dsdoctor.vscode(
        command=options.command,
        script=options.script,
        name=options.name,
        ranks=options.debug_ranks,
        output=None if prints else output,
        python=options.python,
        cwd=options.cwd,
    )
    names = [configuration["name"] for configuration in setup.configurations]
    with destination(None) as stream:
        if prints:
            stream.write(setup.text)
        elif options.format == "json":
            import json

            document = {
                "schema": SCHEMA,
                "file": setup.file,
                "configurations": setup.configurations,
                "notes": setup.notes,
            }
            print(json.dumps(document, indent=2), file=stream)
        else:
            print(f"{setup.file} has {', '.join(map(repr, names))}. Choose it in Run and Debug.", file=stream)
    sys.stderr.writelines(f"dsdoctor: {note}\n" for note in setup.notes)
    return 0
