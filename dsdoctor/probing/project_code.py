"""Keeps the project's own code out of the probes."""

from __future__ import annotations

import os
from collections.abc import Mapping

from dsdoctor.job.plan import Plan
from dsdoctor.job.target import is_in_project
from dsdoctor.probes import procfs


def own_folders(plan: Plan) -> list[str]:
    """The project's folders on the job's import path. Probes list their contents, but import nothing from them."""
    first = plan.import_folders or [os.path.realpath(plan.target.workdir)]
    return list(dict.fromkeys([*first, *_own_entries(plan, plan.env).values()]))


def for_probes(plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
    """With --static, probes get none of the script's variables, because many can make Python run a file."""
    env = dict(plan.callers_env if plan.job.is_static else env)
    if own := _own_entries(plan, env):
        env["PYTHONPATH"] = os.pathsep.join(entry for entry in env["PYTHONPATH"].split(os.pathsep) if entry not in own)
    return env


def _own_entries(plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
    """The project's entries in PYTHONPATH, with real paths. A folder that pip installed into is not the project's."""
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    paths = {entry: os.path.realpath(os.path.join(plan.target.workdir, entry)) for entry in entries}
    return {
        entry: path
        for entry, path in paths.items()
        if is_in_project(path, plan.start or plan.target.workdir) or path == os.path.realpath(plan.target.workdir)
        if plan.job.is_static or not any(name.endswith(".dist-info") for name in procfs.listdir(path))
    }
