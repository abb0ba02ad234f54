"""Load dsdoctor.env, check the job, and start it if it is ready."""

from __future__ import annotations

import argparse
import os
import sys

import dsdoctor
from dsdoctor._util.defaults import DEFAULT_TIMEOUT
from dsdoctor.cli.common import TIMEOUT_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- LAUNCH COMMAND"
    parser.add_argument("--strict", action=argparse.BooleanOptionalAction, help="treat warnings as failures")
    parser.add_argument("--min-gpus", type=int, metavar="N", help="fail if the job has fewer than N usable GPUs here")
    parser.add_argument("--skip", action="append", metavar="ID,..", help="ignore these problems, checks or areas")
    parser.add_argument("--timeout", type=float, metavar="S", help=f"{TIMEOUT_HELP} (default: {DEFAULT_TIMEOUT})")
    parser.add_argument("-v", "--verbose", action="store_true", help="show the whole report, even if the job is ready")
    parser.set_defaults(takes_job=True, usual_timeout=DEFAULT_TIMEOUT, script="", command=None)


def run(options: argparse.Namespace) -> int:
    import signal

    from dsdoctor.job import env_file
    from dsdoctor.job.shell.lexer import ASSIGNMENT
    from dsdoctor.job.target import working_folder
    from dsdoctor.render import text
    from dsdoctor.render.progress import show_progress

    if not options.command:
        raise dsdoctor.UsageError("give the launch command after --, for example: dsdoctor run -- deepspeed train.py")
    folder = working_folder(options.cwd)
    env = env_file.applied(os.environ, folder)
    with show_progress(options.timeout) as progress:
        report = dsdoctor.check(
            command=options.command,
            strict=bool(options.strict),
            min_gpus=options.min_gpus or 0,
            skip=options.skip or (),
            timeout=options.timeout,
            env=env,
            cwd=folder,
            on_stage=progress.set_stage,
        )
    # Standard output belongs to the job.
    if report.exit_status or options.verbose:
        text.write(report, sys.stderr, options.verbose)
    else:
        sys.stderr.writelines(f"dsdoctor: warning: {finding.summary}\n" for finding in report.problems)
    if report.exit_status:
        return report.exit_status
    command = options.command
    if len(command) == 1 and not os.path.exists(os.path.join(folder, command[0])) and " " in command[0]:
        command = ["bash", "-c", command[0]]  # `check` also read it as a shell command.
    elif ASSIGNMENT.fullmatch(command[0]):
        command = ["env", *command]
    sys.stderr.flush()
    os.chdir(folder)
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores them, and the job would inherit that.
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        raise dsdoctor.UsageError(f"cannot start {command[0]}: {error.strerror}") from None
