"""JOB: the options that describe a job, and their defaults in `[tool.dsdoctor]`."""

from __future__ import annotations

import argparse
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dsdoctor.job.plan import JobOptions

JOB_OPTIONS = ("config", "ranks", "model", "hostfile", "slurm", "script", "command", "launch_json", "name")


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    job = parser.add_argument_group("the job", "Put the launch command last, after --.")
    job.add_argument("--config", metavar="FILE", help="the DeepSpeed config file")
    job.add_argument("--ranks", type=int, metavar="N", help="the total number of ranks, on all nodes")
    job.add_argument("--model", metavar="DIR", help="the model: a folder, or a name in the Hugging Face cache")
    job.add_argument("--hostfile", metavar="FILE", help="the hostfile; its nodes are checked over ssh")
    job.add_argument(
        "--slurm", action="store_true", default=None, help="check every node of the current Slurm allocation"
    )
    job.add_argument("--script", metavar="FILE", help="a shell or sbatch script, which is read and never run")
    job.add_argument("--launch-json", metavar="FILE", help="read the job from this VS Code launch.json")
    job.add_argument("--name", metavar="NAME", help="the name of the configuration in launch.json")
    parser.set_defaults(command=None, takes_job=True)


def inputs_of_job(options: argparse.Namespace) -> list[str]:
    """Returns the files that the job reads or that its command names, so that --output cannot overwrite one."""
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
        paths += (reference.value for reference in plan.job.data)
        if model and os.path.isdir(folder := os.path.join(workdir, model.value)):
            paths += (os.path.join(folder, name) for name in os.listdir(folder))
    return [*opened, *paths]


def job_options(options: argparse.Namespace) -> JobOptions:
    return {name: getattr(options, name) for name in JOB_OPTIONS}  # type: ignore[return-value]
