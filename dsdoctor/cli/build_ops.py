"""Build ops into the installed DeepSpeed, or into a wheel, so that jobs do not need to compile them."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_common_arguments, refuse_to_overwrite_the_job, write_report
from dsdoctor.cli.job import JOB_OPTIONS, add_job_arguments, job_options

BUILD_ONLY_OPTIONS = ("jobs", "arch", "cpu", "wheel", "stock", *JOB_OPTIONS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ops",
        action="append",
        metavar="A,B",
        help="these ops, or all (default: the ops for training, and any that are already prebuilt)",
    )
    add_job_arguments(parser)
    parser.add_argument(
        "-j",
        "--jobs",
        type=int,
        metavar="N",
        help="compilers to run at once (default: what the cores and memory allow)",
    )
    parser.add_argument("--arch", metavar="LIST", help="the GPUs to build for, such as 8.0,9.0+PTX or a100,h100")
    parser.add_argument("--cpu", metavar="KIND", help="the processor to build for: native, avx512, avx2 or baseline")
    parser.add_argument("--wheel", metavar="DIR", help="make a DeepSpeed wheel in DIR, and install nothing")
    parser.add_argument("--stock", action="store_true", default=None, help="compile with torch's full headers (slower)")
    parser.add_argument("--no-cache", action="store_true", help="do not read or write the cache of built ops")
    parser.add_argument(
        "--remove", action="store_true", help="remove the ops in --ops, or all that build-ops installed"
    )
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.render.progress import show_progress

    refuse_to_overwrite_the_job(options.output, options)
    if options.remove:
        return _remove(options)
    with show_progress(options.timeout) as progress:
        report = dsdoctor.build_ops(
            options.ops and ",".join(options.ops),
            python=options.python,
            jobs=options.jobs,
            arch=options.arch,
            cpu=options.cpu,
            wheel=options.wheel,
            stock=bool(options.stock),
            cache=not options.no_cache,
            timeout=options.timeout,
            on_stage=progress.set_stage,
            on_progress=progress.set_steps,
            cwd=options.cwd,
            **job_options(options),
        )
    return write_report(report, options)


def _remove(options: argparse.Namespace) -> int:
    given = [name for name in BUILD_ONLY_OPTIONS if getattr(options, name) is not None]
    if given:
        option = "a launch command" if given[0] == "command" else f"--{given[0].replace('_', '-')}"
        raise dsdoctor.UsageError(f"--remove cannot be used with {option}")
    ops = options.ops and ",".join(options.ops)
    return write_report(dsdoctor.remove_ops(ops, python=options.python, timeout=options.timeout), options)
