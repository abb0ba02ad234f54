"""The config of the tiny job: the real job's config, without the blocks that need the real model."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Job, lookup
from dsdoctor.knowledge.config import BATCH_KEYS, forces_cpu_optimizer, nvme_paths

SMALL_ZERO_2 = {"stage": 2, "reduce_bucket_size": 1_000_000}  # By default the bucket takes 2 GB of each GPU.
USUAL_CONFIG = {"optimizer": {"type": "AdamW", "params": {"lr": 0.001}}, "zero_optimization": SMALL_ZERO_2}
# These need the real model, or would write to the user's logs and accounts.
LEFT_OUT = (
    "autotuning", "comet", "compile", "compression_training", "csv_monitor", "data_efficiency", "data_parallel_size",
    "expert_parallel", "flops_profiler", "hybrid_engine", "pipeline", "sequence_parallel_size", "tensor_parallel",
    "tensorboard", "wandb",
)  # fmt: skip


@dataclass(frozen=True)
class TrialConfig:
    data: dict[str, Any]
    optimizer: str
    left_out: list[str]
    swap_folders: list[str]


def make_trial_config(job: Job, workdir: str, folder_name: str, has_fewer_ranks: bool) -> TrialConfig:
    data = json.loads(json.dumps(USUAL_CONFIG if job.settings is None else job.settings))
    left_out = [key for key in LEFT_OUT if data.pop(key, None) is not None]
    if has_fewer_ranks or _batch_depends_on_the_real_job(job):
        data.pop(BATCH_KEYS[0], None)
        data.setdefault(BATCH_KEYS[1], 1)
    folders = []
    for block, path in nvme_paths(data, workdir).items():
        # A folder of our own keeps us away from the swap files of a running job.
        folders.append(os.path.join(path, folder_name))
        lookup(data, block)["nvme_path"] = folders[-1]
    return TrialConfig(data, _optimizer(job, data), left_out, folders)


def _batch_depends_on_the_real_job(job: Job) -> bool:
    """Whether the batch size depends on the real data-parallel size, or on a value that the real job computes."""
    written = job.config.written if job.config and job.config.written is not None else {BATCH_KEYS[1]: "auto"}
    is_computed = not is_known([*written, *map(written.get, BATCH_KEYS)]) or bool(job.config and job.config.doubt)
    is_filled = not job.framework.script_initializes and "auto" in map(written.get, BATCH_KEYS)
    return job.splits_model or is_computed or is_filled


def _optimizer(job: Job, data: dict[str, Any]) -> str:
    """The class that the rank makes itself, if the config names none or the script passes its own."""
    made = [optimizer.name for optimizer in job.entry.optimizers if optimizer.is_certain] if job.entry else []
    if made and job.framework.script_initializes:
        return made[0]
    if "optimizer" in data:
        return ""
    return "deepspeed.ops.adam.DeepSpeedCPUAdam" if forces_cpu_optimizer(data) else "torch.optim.AdamW"
