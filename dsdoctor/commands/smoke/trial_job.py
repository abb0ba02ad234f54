"""The tiny job, as the `smoke` probe is told of it."""

from __future__ import annotations

import base64
import json
import os
from dataclasses import dataclass

from dsdoctor.commands.smoke.trial_command import Spread, make_trial_command
from dsdoctor.commands.smoke.trial_config import make_trial_config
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
    own_folders: list[str]  # That the ranks make, and that are removed afterwards.


def make_trial_job(plan: Plan, checkpoint_folder: str, spread: Spread | None = None) -> TrialJob:
    job, launch, script = plan.job, plan.job.launch, RANK_SCRIPT
    folder_name, is_on_some = os.path.basename(checkpoint_folder), bool(spread and spread.only)
    if spread:
        script = os.path.join(spread.folder, os.path.basename(RANK_SCRIPT))
        checkpoint_folder = os.path.join(spread.folder, folder_name)
    config = make_trial_config(job, plan.target.workdir, folder_name, has_fewer_ranks=is_on_some)
    settings = {
        "config": plan.redactor.tree(config.data),
        "optimizer": config.optimizer,
        "checkpoints": checkpoint_folder,
        "node_folder": spread and spread.folder,
    }
    argument = base64.urlsafe_b64encode(json.dumps(settings).encode()).decode()
    command, shown, env = make_trial_command(plan, script, argument, spread)
    expected = job.ranks or (launch.ranks if launch else sum(job.hostfile.hosts.values()) if job.hostfile else None)
    folders = config.swap_folders if spread else [checkpoint_folder, *config.swap_folders]
    return TrialJob(command, shown, env, None if is_on_some else expected, config.left_out, folders)
