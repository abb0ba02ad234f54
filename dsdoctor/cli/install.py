"""Install a torch, DeepSpeed and toolchain that fit each other and this machine, and test that they train."""

from __future__ import annotations

import argparse

import dsdoctor
from dsdoctor.cli.common import add_common_arguments, destination, refuse_unwritable, write_report
from dsdoctor.cli.consent import add_consent_arguments, asker, progress_display

REQUEST_OPTIONS = ("torch", "deepspeed", "accelerator", "cuda", "arch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--venv", metavar="DIR", help="install into this venv, and create it if it does not exist")
    parser.add_argument(
        "--torch", metavar="V", help="the torch version (default: the installed one, or the newest that fits)"
    )
    parser.add_argument("--deepspeed", metavar="V", help="the DeepSpeed version (default: chosen like torch)")
    parser.add_argument(
        "--accelerator", choices=("cuda", "cpu"), help="what to train on (default: cuda if there are NVIDIA GPUs)"
    )
    parser.add_argument(
        "--cuda", metavar="V", help="install for a machine whose driver has this CUDA version, such as 12.4"
    )
    parser.add_argument(
        "--arch", metavar="LIST", help="install for a machine with these GPUs, such as 8.0,9.0 or a100,h100"
    )
    parser.add_argument("--ops", action="append", metavar="A,B", help="build these ops into DeepSpeed")
    parser.add_argument(
        "--emit",
        choices=("sh", "dockerfile", "requirements"),
        help="write the plan in this format, and install nothing",
    )
    add_consent_arguments(parser)
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from dsdoctor.commands.fix.steps import Outcome

    refuse_unwritable(options.output)
    request = {name: getattr(options, name) for name in REQUEST_OPTIONS}
    shared = {"ops": options.ops and ",".join(options.ops), "python": options.python, "venv": options.venv, **request}
    if options.emit:
        text = dsdoctor.emit_install(options.emit, **shared)
        with destination(options.output) as stream:
            stream.write(text)
        return 0
    report = dsdoctor.install(agree=asker(options), timeout=options.timeout, on_output=progress_display(), **shared)
    status = write_report(report, options)
    # A dry run has done what was asked if there is a plan.
    return 0 if options.dry_run and any(step.outcome is Outcome.PLANNED for step in report.steps) else status
