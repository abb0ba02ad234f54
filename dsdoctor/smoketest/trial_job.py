"""The command and config of the tiny job, made from the real one's."""

from __future__ import annotations

import base64
import json
import os
import re
import shlex
import socket
from dataclasses import dataclass
from typing import Any

from dsdoctor.errors import UsageError
from dsdoctor.job import Job
from dsdoctor.knowledge.config import BATCH_KEYS, forces_cpu_optimizer, nvme_paths
from dsdoctor.knowledge.launchers import MAIN_MODULES, variables_of_a_lone_rank
from dsdoctor.plan import Plan
from dsdoctor.probes import channel
from dsdoctor.reading.launchers import parse_command
from dsdoctor.reading.options import normalized
from dsdoctor.unknowns import CLOSE, OPEN, is_known, unknown

RANK_SCRIPT = os.path.join(os.path.dirname(channel.__file__), "smoke_rank.py")
USUAL_CONFIG = {"optimizer": {"type": "AdamW", "params": {"lr": 0.001}}, "zero_optimization": {"stage": 2}}
# These need the real model, or would write to the user's logs and accounts.
LEFT_OUT = (
    "autotuning", "comet", "compile", "compression_training", "csv_monitor", "data_efficiency", "data_parallel_size",
    "expert_parallel", "flops_profiler", "hybrid_engine", "pipeline", "sequence_parallel_size", "tensor_parallel",
    "tensorboard", "wandb",
)  # fmt: skip
# These would run something else than our script, or take its output away.
DROPPED_FLAGS = (
    "m",
    "module",
    "no_python",
    "run_path",
    "r",
    "redirects",
    "log_dir",
    "local_ranks_filter",
    "enable_each_rank_log",
    "autotuning",
    "max_restarts",
    "save_pid",
)
_SET_BY_SLURM = re.compile(rf"{OPEN}(SLURM\w+){CLOSE}")


@dataclass(frozen=True)
class TrialJob:
    command: list[str]
    shown: str
    env: dict[str, str]
    expected_ranks: int | None
    left_out: list[str]
    own_folders: list[str]  # That the ranks make, and that are removed afterwards.


@dataclass(frozen=True)
class Spread:
    """For a job on several nodes."""

    folder: str  # On each of them, with the rank's script.
    slots: dict[str, int | None]
    is_by_slurm: bool
    only: tuple[str, ...] = ()  # Some of the hosts, in a search for the one at fault.


def uses_our_allocation(plan: Plan) -> bool:
    return bool(plan.job.launch and "srun" in plan.job.launch.wrappers and plan.env.get("SLURM_JOB_ID"))


def refuse_unless_it_runs_here(plan: Plan) -> None:
    job = plan.job
    hidden = next((f"`{gap.text}` cannot be followed" for gap in job.gaps if gap.kind == "environment"), "")
    is_in_reach = "hostfile" in job.elsewhere or ("Slurm" in job.elsewhere and uses_our_allocation(plan))
    reason = f"the job runs {job.elsewhere}" if job.elsewhere and not is_in_reach else hidden
    if reason and job.launch:
        advice = f"Put this inside the job, just before its launch:\n  dsdoctor smoke -- {job.launch.written}"
        raise UsageError(plan.redactor.text(f"smoke cannot start it from here: {reason}. {advice}"))


def make_trial_job(plan: Plan, checkpoint_folder: str, spread: Spread | None = None) -> TrialJob:
    job, launch, script = plan.job, plan.job.launch, RANK_SCRIPT
    if spread:
        script = os.path.join(spread.folder, "smoke_rank.py")
        checkpoint_folder = os.path.join(spread.folder, os.path.basename(checkpoint_folder))
    data = json.loads(json.dumps(USUAL_CONFIG if job.settings is None else job.settings))
    left_out = [key for key in LEFT_OUT if data.pop(key, None) is not None]
    _settle_batch(job, data)
    if spread and spread.only:
        data.pop(BATCH_KEYS[0], None)
        data.setdefault(BATCH_KEYS[1], 1)
    folders = [] if spread else [checkpoint_folder]
    for block, path in nvme_paths(data, plan.target.workdir).items():
        # Never among the swap files of a job that is running.
        folders.append(os.path.join(path, os.path.basename(checkpoint_folder)))
        data["zero_optimization"][block.rpartition(".")[2]]["nvme_path"] = folders[-1]
    settings = {
        "config": plan.redactor.tree(data),
        "optimizer": _optimizer(job, data),
        "checkpoints": checkpoint_folder,
        "node_folder": spread and spread.folder,
    }
    argument = base64.urlsafe_b64encode(json.dumps(settings).encode()).decode()
    (start, env), wrapper = _launcher(plan), plan.wrapper
    expected = job.ranks or (launch.ranks if launch else sum(job.hostfile.hosts.values()) if job.hostfile else None)
    if spread and spread.only:
        start, expected = _on_only(start, spread), None
    elif spread and spread.is_by_slurm and not launch:
        wrapper, start = _over_the_allocation(plan, spread)
    shown = shlex.join([*wrapper, *start, script])
    return TrialJob(_under(wrapper, [*start, script, argument]), shown, env, expected, left_out, folders)


def _over_the_allocation(plan: Plan, spread: Spread) -> tuple[tuple[str, ...], list[str]]:
    nodes, ranks = len(spread.slots), plan.job.ranks
    has_gpus = any(map(plan.env.get, ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_GPUS", "SLURM_GPUS_PER_NODE")))
    each = str(max(1, ranks // nodes)) if ranks else "gpu" if has_gpus else "1"
    tasks = ("srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1")
    meeting = [
        "--master_addr",
        next(iter(spread.slots)),
        "--master_port",
        _free_port(),
        "--node_rank",
        unknown("SLURM_NODEID"),
    ]
    torchrun = [plan.target.python, "-m", MAIN_MODULES["torchrun"], "--nnodes", str(nodes), "--nproc_per_node", each]
    return tasks, [*torchrun, *meeting]


def _on_only(start: list[str], spread: Spread) -> list[str]:
    """The deepspeed launcher, on some hosts. Their first is then the master."""
    command = parse_command([*start, "script.py"])
    choosing = (
        "include",
        "i",
        "exclude",
        "e",
        "num_nodes",
        "num_gpus",
        "num_accelerators",
        "master_addr",
        "master_port",
    )
    own = [word for words in command.own if normalized(words[0]) not in choosing for word in words]
    slots = (f"{host}:{','.join(map(str, range(spread.slots[host] or 1)))}" for host in spread.only)
    return [*command.start, *own, "--master_port", _free_port(), "--include", "@".join(slots)]


def _settle_batch(job: Job, data: dict[str, Any]) -> None:
    """Where the real job's data-parallel size, or a value that it computes, is not ours."""
    written = job.config.written if job.config and job.config.written is not None else {BATCH_KEYS[1]: "auto"}
    is_computed = not is_known([*written, *map(written.get, BATCH_KEYS)]) or bool(job.config and job.config.doubt)
    is_filled = job.framework != "script" and "auto" in map(written.get, BATCH_KEYS)
    if job.splits_model or is_computed or is_filled:
        data.pop(BATCH_KEYS[0], None)
        data.setdefault(BATCH_KEYS[1], 1)


def _optimizer(job: Job, data: dict[str, Any]) -> str:
    """The class that the rank makes itself, if the config names none or the script passes its own."""
    made = [each.name for each in job.entry.optimizers if each.is_certain] if job.entry else []
    if made and job.framework == "script":
        return made[0]
    if "optimizer" in data:
        return ""
    return "deepspeed.ops.adam.DeepSpeedCPUAdam" if forces_cpu_optimizer(data) else "torch.optim.AdamW"


def _launcher(plan: Plan) -> tuple[list[str], dict[str, str]]:
    job, started = plan.job, plan.started
    if started and started.launch.launcher != "other":
        command = started.command
        starts_own_ranks = job.entry and job.entry.starts_own_ranks and not started.launch.sets_rank_variables
        alone = variables_of_a_lone_rank(_free_port()) if starts_own_ranks else {}
        own = [word for words in command.own if normalized(words[0]) not in DROPPED_FLAGS for word in words]
        return [*(command.start or [plan.target.python]), *own], started.env | alone
    beside = os.path.join(os.path.dirname(plan.target.python), "deepspeed")
    start = [plan.target.python, *([beside] if os.path.isfile(beside) else ["-m", MAIN_MODULES["deepspeed"]])]
    if job.hostfile:
        start += ["--hostfile", job.hostfile.path]
    elif job.ranks:
        visible = plan.env.get("CUDA_VISIBLE_DEVICES", "").split(",")
        # --num_gpus would take devices from 0, whichever we were given.
        if len(visible) >= job.ranks and all(each.isdecimal() for each in visible):
            return [*start, "--master_port", _free_port()], plan.env | {
                "CUDA_VISIBLE_DEVICES": ",".join(visible[: job.ranks])
            }
        start += ["--num_gpus", str(job.ranks)]
    return [*start, "--master_port", _free_port()], plan.env


def _free_port() -> str:
    with socket.socket() as trial:
        trial.bind(("", 0))
        return str(trial.getsockname()[1])


def _under(wrapper: tuple[str, ...], words: list[str]) -> list[str]:
    """Slurm's variables differ from task to task, so each task's own shell fills them in."""
    if any(map(_SET_BY_SLURM.search, words)):
        words = ["sh", "-c", "exec " + " ".join(_SET_BY_SLURM.sub(r"""'"$\1"'""", shlex.quote(word)) for word in words)]
    for word in (word for word in (*wrapper, *words) if not is_known(word)):
        raise UsageError(
            f"smoke cannot know {word} without running the script; put `dsdoctor smoke -- COMMAND` inside it"
        )
    return [*wrapper, *words]
