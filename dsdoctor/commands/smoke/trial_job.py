"""The request that describes the tiny job to the `smoke` probe."""

from __future__ import annotations

import base64
import json
import os
from dataclasses import dataclass

from dsdoctor.commands.smoke.trial_command import NodeLayout, make_trial_command
from dsdoctor.commands.smoke.trial_config import make_trial_config
from dsdoctor.facts.job import Job
from dsdoctor.job.plan import Plan
from dsdoctor.probes import channel

RANK_SCRIPT = os.path.join(os.path.dirname(channel.__file__), "smoke_rank.py")


@dataclass(frozen=True)
class TrialJob:
    command: list[str]
    shown: str
    env: dict[str, str]
    expected_ranks: int | None
    left_out: list[str]
    own_folders: list[str]  # The ranks create these, and the probe removes them.


def make_trial_job(plan: Plan, checkpoint_folder: str, layout: NodeLayout | None = None) -> TrialJob:
    job, script = plan.job, RANK_SCRIPT
    folder_name, is_on_some_hosts = os.path.basename(checkpoint_folder), bool(layout and layout.only)
    if layout:
        script = os.path.join(layout.folder, os.path.basename(RANK_SCRIPT))
        checkpoint_folder = os.path.join(layout.folder, folder_name)
    config = make_trial_config(job, plan.target.workdir, folder_name, has_fewer_ranks=is_on_some_hosts)
    settings = {
        "config": plan.redactor.tree(config.data),
        "optimizer": config.optimizer,
        "checkpoints": checkpoint_folder,
        "node_folder": layout and layout.folder,
    }
    argument = base64.urlsafe_b64encode(json.dumps(settings).encode()).decode()
    command, shown, env = make_trial_command(plan, script, argument, layout)
    expected = None if is_on_some_hosts else _expected_ranks(job)
    folders = config.swap_folders if layout else [checkpoint_folder, *config.swap_folders]
    return TrialJob(command, shown, env, expected, config.left_out, folders)


def _expected_ranks(job: Job) -> int | None:
    if job.ranks:
        return job.ranks
    if job.launch:
        return job.launch.ranks
    return sum(job.hostfile.hosts.values()) if job.hostfile else None
