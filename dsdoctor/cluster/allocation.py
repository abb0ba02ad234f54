"""The Slurm allocation that dsdoctor runs in: its nodes, their GPUs, and how a step gets all of a node's."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping

from dsdoctor.cluster.link import TO_LOG_IN
from dsdoctor.errors import UsageError

# srun reads these as its options, and they describe the job's own tasks, not one task on each node.
ABOUT_THE_JOBS_TASKS = (
    "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND",
    "SLURM_NTASKS_PER_GPU", "SLURM_TRES_BIND", "SLURM_TRES_PER_TASK",
)  # fmt: skip
_DETAIL = re.compile(r"^\s*Nodes=(\S+) .*\bGRES=(\S*)", re.M)
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(]+)?:(\d+)(?=\(|,|$)")


def nodes(env: Mapping[str, str]) -> list[str]:
    if not env.get("SLURM_JOB_NODELIST"):
        raise UsageError("--slurm works inside an allocation: start one with salloc, or put this in the batch script")
    return _scontrol(env, "show", "hostnames", env["SLURM_JOB_NODELIST"]).split()


def gpus_by_node(env: Mapping[str, str]) -> dict[str, int]:
    """No variable says this for every node, and with --gpus they need not all have as many."""
    details = _scontrol(env, "--details", "show", "job", env["SLURM_JOB_ID"]) if env.get("SLURM_JOB_ID") else ""
    lists: dict[int, list[str]] = {}
    for names, resources in _DETAIL.findall(details):
        if count := sum(map(int, _GPUS.findall(resources))):
            lists.setdefault(count, []).append(names)
    return {
        host: count
        for count, names in lists.items()
        for host in _scontrol(env, "show", "hostnames", ",".join(names)).split()
    }


def for_one_task_on_each_node(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in ABOUT_THE_JOBS_TASKS}


def _scontrol(env: Mapping[str, str], *arguments: str) -> str:
    try:
        command = ["scontrol", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=TO_LOG_IN, check=True).stdout
    except (OSError, subprocess.SubprocessError) as error:
        said = getattr(error, "stderr", None) or error
        raise UsageError(f"--slurm: scontrol does not list the nodes: {said}") from None
