"""JOB: the options that describe a job, and their defaults in `[tool.dsdoctor]`."""

from __future__ import annotations

import argparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dsdoctor.plan import JobOptions

JOB_OPTIONS = ("config", "ranks", "model", "hostfile", "slurm", "script", "command", "launch_json", "name")


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    job = parser.add_argument_group("the job", "Put its launch command last, after --.")
    job.add_argument("--config", metavar="FILE", help="its DeepSpeed config")
    job.add_argument("--ranks", type=int, metavar="N", help="its ranks, over all nodes")
    job.add_argument("--model", metavar="DIR", help="its model: a folder, or a name in the Hugging Face cache")
    job.add_argument("--hostfile", metavar="FILE", help="its hostfile, whose nodes are then examined over ssh")
    job.add_argument(
        "--slurm", action="store_true", default=None, help="examine every node of the allocation that this runs in"
    )
    job.add_argument("--script", metavar="FILE", help="a shell or sbatch script, which is read and never run")
    job.add_argument("--launch-json", metavar="FILE", help="VS Code's launch.json, with the job as a configuration")
    job.add_argument("--name", metavar="N", help="which of its configurations")
    parser.set_defaults(command=None, takes_job=True)


def job_options(options: argparse.Namespace) -> JobOptions:
    return {name: getattr(options, name) for name in JOB_OPTIONS}  # type: ignore[return-value]
