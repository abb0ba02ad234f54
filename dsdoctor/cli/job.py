"""JOB: the options that describe a job, and their defaults in `[tool.dsdoctor]`."""

from __future__ import annotations

import argparse
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dsdoctor.job.plan import JobOptions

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


def inputs_of_job(options: argparse.Namespace) -> list[str]:
    """The files that it reads, or that its command names."""
    from dsdoctor.facts.job import Job
    from dsdoctor.job import env_file, files
    from dsdoctor.job.plan import make_plans
    from dsdoctor.job.target import working_folder

    cwd, job = working_folder(options.cwd), Job(is_static=bool(getattr(options, "static", False)))
    paths = [options.project_file, os.path.join(cwd, env_file.NAME)]
    with files.recorded() as opened:
        plans = make_plans(job, job_options(options), options.python, dict(os.environ), cwd)
    for plan in plans:
        launch, model, workdir = plan.job.launch, plan.job.model, plan.target.workdir
        words = [launch.script, *launch.arguments, *launch.flags.values()] if launch else []
        paths += (os.path.join(workdir, word.rpartition("=")[2]) for word in words)
        paths += (each.value for each in plan.job.data)
        if model and os.path.isdir(folder := os.path.join(workdir, model.value)):
            paths += (os.path.join(folder, name) for name in os.listdir(folder))
    return [*opened, *paths]


def job_options(options: argparse.Namespace) -> JobOptions:
    return {name: getattr(options, name) for name in JOB_OPTIONS}  # type: ignore[return-value]
