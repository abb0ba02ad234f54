"""Train, save and reload a tiny model with the job's real launcher, config and ranks."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor._util.defaults import DEFAULT_PATIENCE
from dsdoctor.cli.common import add_common_arguments, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.job import add_job_arguments, job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_common_arguments(parser, DEFAULT_PATIENCE, "fail if a stage makes no progress for this many seconds")


def run(options: argparse.Namespace) -> int:
    from dsdoctor.render.progress import show_progress

    refuse_to_overwrite_the_job(options.output, options)
    with show_progress(options.timeout) as progress:
        report = dsdoctor.smoke(
            python=options.python,
            timeout=options.timeout,
            cwd=options.cwd,
            on_stage=progress.set_stage,
            **job_options(options),
        )
    return write_report(report, options)
