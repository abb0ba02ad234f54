"""Keeps the project's own code out of the probes."""

from __future__ import annotations

import os
from collections.abc import Mapping

from dsdoctor.job.plan import Plan
from dsdoctor.job.target import is_in_project
from dsdoctor.probes import procfs


def own_folders(plan: Plan) -> list[str]:
    """Those that the job has first on its path. Probes learn what is in them, and import none of it."""
    return list(
        dict.fromkeys(
            [*(plan.import_folders or [os.path.realpath(plan.target.workdir)]), *_own_entries(plan, plan.env).values()]
        )
    )


def for_probes(plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
    """Under --static, none of the script's variables: too many of them make Python, or the loader, run a file."""
    env = dict(plan.callers_env if plan.job.is_static else env)
    if own := _own_entries(plan, env):
        env["PYTHONPATH"] = os.pathsep.join(each for each in env["PYTHONPATH"].split(os.pathsep) if each not in own)
    return env


def _own_entries(plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
    """Of PYTHONPATH, with their real paths. A folder that pip has installed into holds libraries, not the project."""
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    paths = {each: os.path.realpath(os.path.join(plan.target.workdir, each)) for each in entries}
    return {
        each: path
        for each, path in paths.items()
        if is_in_project(path, plan.start or plan.target.workdir) or path == os.path.realpath(plan.target.workdir)
        if plan.job.is_static or not any(name.endswith(".dist-info") for name in procfs.listdir(path))
    }
