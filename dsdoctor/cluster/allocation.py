"""The nodes and GPUs of the Slurm allocation that dsdoctor runs in."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping

from dsdoctor.cluster.link import LOGIN_TIMEOUT
from dsdoctor.errors import UsageError

# srun reads these as its options, and they describe the job's own tasks, not one task on each node.
TASK_VARIABLES = (
    "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND",
    "SLURM_NTASKS_PER_GPU", "SLURM_TRES_BIND", "SLURM_TRES_PER_TASK",
)  # fmt: skip
_DETAIL = re.compile(r"^\s*Nodes=(\S+) .*\bGRES=(\S*)", re.M)
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(]+)?:(\d+)(?=\(|,|$)")


def nodes(env: Mapping[str, str]) -> list[str]:
    if not env.get("SLURM_JOB_NODELIST"):
        raise UsageError("--slurm needs an allocation. Start one with salloc, or run dsdoctor in the batch script")
    return _scontrol(env, "show", "hostnames", env["SLURM_JOB_NODELIST"]).split()


def gpus_by_node(env: Mapping[str, str]) -> dict[str, int]:
    """Asks scontrol, because no variable gives this for every node, and with --gpus the counts can differ."""
    details = _scontrol(env, "--details", "show", "job", env["SLURM_JOB_ID"]) if env.get("SLURM_JOB_ID") else ""
    nodes_by_count: dict[int, list[str]] = {}
    for names, resources in _DETAIL.findall(details):
        if count := sum(map(int, _GPUS.findall(resources))):
            nodes_by_count.setdefault(count, []).append(names)
    return {
        host: count
        for count, names in nodes_by_count.items()
        for host in _scontrol(env, "show", "hostnames", ",".join(names)).split()
    }


def for_one_task_on_each_node(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in TASK_VARIABLES}


def _scontrol(env: Mapping[str, str], *arguments: str) -> str:
    try:
        command = ["scontrol", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=LOGIN_TIMEOUT, check=True)
        return done.stdout
    except (OSError, subprocess.SubprocessError) as error:
        reason = getattr(error, "stderr", None) or error
        raise UsageError(f"--slurm: scontrol could not list the nodes: {reason}") from None
