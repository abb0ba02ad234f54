"""Fix what blocks the job, without root: show a plan, ask, apply it and check again."""

from __future__ import annotations

import argparse
import os

import dsdoctor
from dsdoctor._util.defaults import SCHEMA
from dsdoctor.cli.common import add_common_arguments, destination, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.consent import add_consent_arguments, asker, progress_display
from dsdoctor.cli.job import add_job_arguments, job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ops", action="append", metavar="A,B", help="fix what stops these ops (or all) from loading")
    add_job_arguments(parser)
    add_consent_arguments(parser)
    parser.add_argument("--undo", action="store_true", help="undo the last fix or install (needs no network)")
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
        on_output=progress_display(),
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
        label = "Would undo" if options.dry_run else "Undid"
        lines = [f"{label}: {title}" for title in undone]
        if undone and not options.dry_run:
            lines.append("If this shell has loaded dsdoctor.env, it still has those variables. Start a new shell.")
    except dsdoctor.Changed as refusal:
        changed, lines = refusal.paths, [f"The undo was refused: {refusal}."]
    if moved:
        lines.append(f"Files that may be yours were moved to {os.path.commonpath(moved)}.")
    document = {"schema": SCHEMA, "undone": undone, "changed_since": changed, "moved_aside": moved}
    with destination(options.output) as stream:
        text = json.dumps(document, indent=2) if options.format == "json" else "\n".join(lines)
        print(text or "There is nothing to undo for this interpreter.", file=stream)
    return 1 if changed else 0
