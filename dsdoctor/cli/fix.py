"""Cure what blocks the job, without root: show a plan, ask, apply it and check again."""

from __future__ import annotations

import argparse
import os

import dsdoctor
from dsdoctor._util.defaults import SCHEMA
from dsdoctor.cli.common import add_common_arguments, destination, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.consent import add_consent_arguments, asker, show_output
from dsdoctor.cli.job import add_job_arguments, job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ops", action="append", metavar="A,B", help="make these ops, or all, build and load")
    add_job_arguments(parser)
    add_consent_arguments(parser)
    parser.add_argument("--undo", action="store_true", help="take back the last fix or install, offline")
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    refuse_to_overwrite_the_job(options.output, options)
    if options.undo:
        return _undo(options)
    report = dsdoctor.fix(
        options.ops and ",".join(options.ops),
        python=options.python,
        agree=asker(options),
        timeout=options.timeout,
        cwd=options.cwd,
        on_output=show_output,
        **job_options(options),
    )
    return write_report(report, options)


def _undo(options: argparse.Namespace) -> int:
    import json

    undone: list[str] = []
    changed: list[str] = []
    moved: list[str] = []
    try:
        undone = dsdoctor.undo(
            python=options.python,
            dry_run=options.dry_run,
            cwd=options.cwd,
            on_moved=moved.append,
            **job_options(options),
        )
        lines = [f"{'Would undo' if options.dry_run else 'Undid'}: {title}" for title in undone]
        if undone and not options.dry_run:
            lines.append("A shell that has loaded dsdoctor.env keeps those variables; start a new one.")
    except dsdoctor.Changed as refusal:
        changed, lines = refusal.paths, [f"The undo was refused: {refusal}."]
    if moved:
        lines.append(f"Files that may be yours were in the way, and are now in {os.path.commonpath(moved)}.")
    document = {"schema": SCHEMA, "undone": undone, "changed_since": changed, "moved_aside": moved}
    with destination(options.output) as stream:
        text = json.dumps(document, indent=2) if options.format == "json" else "\n".join(lines)
        print(text or "There is nothing to undo for this interpreter.", file=stream)
    return 1 if changed else 0
