"""Prove the job: train a tiny model through its real launcher, config and ranks, then save and reload it."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor._util.defaults import DEFAULT_PATIENCE
from dsdoctor.cli.common import add_common_arguments, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.job import add_job_arguments, job_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_common_arguments(parser, timeout=(DEFAULT_PATIENCE, "that a stage may make no progress"))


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
