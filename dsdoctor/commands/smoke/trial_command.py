"""The command of the tiny job: the real one's launcher and flags, with our script."""

from __future__ import annotations

import os
import re
import shlex
import socket
from dataclasses import dataclass

from dsdoctor._util.unknowns import CLOSE, OPEN, is_known, unknown
from dsdoctor.cluster import allocation
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Launch, Launcher, slots_on
from dsdoctor.job.launchers import parse_command
from dsdoctor.job.options import normalized
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.launchers import MAIN_MODULES, variables_of_a_lone_rank

# These would run something else than our script, or take its output away.
DROPPED_FLAGS = (
    "m", "module", "no_python", "run_path", "r", "redirects", "log_dir", "local_ranks_filter", "enable_each_rank_log",
    "autotuning", "max_restarts", "save_pid",
)  # fmt: skip
# With these the deepspeed launcher chooses its hosts, its devices and its master.
CHOOSING_FLAGS = (
    "include", "i", "exclude", "e", "num_nodes", "num_gpus", "num_accelerators", "master_addr", "master_port",
)  # fmt: skip
_SET_BY_SLURM = re.compile(rf"{OPEN}(SLURM\w+){CLOSE}")


@dataclass(frozen=True)
class Spread:
    """For a job on several nodes."""

    folder: str  # On each of them, with the rank's script.
    slots: dict[str, int | None]
    is_by_slurm: bool
    only: tuple[str, ...] = ()  # Some of the hosts, in a search for the one at fault.
    gpus: int = 0  # That Slurm has allocated on the node with the fewest.


def make_trial_command(
    plan: Plan, script: str, argument: str, spread: Spread | None
) -> tuple[list[str], str, dict[str, str]]:
    """Its words, the same to show without the argument, and its variables."""
    (start, env), wrapper = _launcher(plan), plan.wrapper
    if spread and spread.only:
        start = _on_only(start, spread, plan.job.launch)
    elif spread and spread.is_by_slurm and not plan.job.launch:
        wrapper, start = _over_the_allocation(plan, spread)
        env = allocation.for_one_task_on_each_node(env)
    return _under(wrapper, [*start, script, argument]), shlex.join([*wrapper, *start, script]), env


def _launcher(plan: Plan) -> tuple[list[str], dict[str, str]]:
    job, started = plan.job, plan.started
    if started and started.launch.launcher is not Launcher.OTHER:
        command = started.command
        starts_own_ranks = job.entry and job.entry.starts_own_ranks and not started.launch.sets_rank_variables
        alone = variables_of_a_lone_rank(_free_port()) if starts_own_ranks else {}
        own = [word for words in command.own if normalized(words[0]) not in DROPPED_FLAGS for word in words]
        return [*(command.start or [plan.target.python]), *own], started.env | alone
    if not job.hostfile and (given := plan.env.get("CUDA_VISIBLE_DEVICES")):
        # The deepspeed launcher refuses UUIDs, and with --num_gpus takes devices from 0, whichever we were given.
        ranks = job.ranks or len(given.strip(",").split(","))
        torchrun = [plan.target.python, "-m", MAIN_MODULES[Launcher.TORCHRUN], "--nproc_per_node", str(ranks)]
        return [*torchrun, "--master_port", _free_port()], plan.env
    beside = os.path.join(os.path.dirname(plan.target.python), "deepspeed")
    start = [plan.target.python, *([beside] if os.path.isfile(beside) else ["-m", MAIN_MODULES[Launcher.DEEPSPEED]])]
    if job.hostfile:
        start += ["--hostfile", job.hostfile.path]
    elif job.ranks:
        start += ["--num_gpus", str(job.ranks)]
    return [*start, "--master_port", _free_port()], plan.env


def _on_only(start: list[str], spread: Spread, launch: Launch | None) -> list[str]:
    """The deepspeed launcher, on some hosts. Their first is then the master."""
    command = parse_command([*start, "script.py"])
    own = [word for words in command.own if normalized(words[0]) not in CHOOSING_FLAGS for word in words]
    slots = (f"{host}:{slots_on(launch, host, spread.slots[host] or 1)}" for host in spread.only)
    return [*command.start, *own, "--master_port", _free_port(), "--include", "@".join(slots)]


def _over_the_allocation(plan: Plan, spread: Spread) -> tuple[tuple[str, ...], list[str]]:
    nodes, ranks = len(spread.slots), plan.job.ranks
    each = str(max(1, ranks // nodes if ranks else spread.gpus))
    gpus = [f"--gpus-per-node={spread.gpus}"] if spread.gpus else []
    tasks = (
        "srun",
        f"--nodes={nodes}",
        f"--ntasks={nodes}",
        "--ntasks-per-node=1",
        *gpus,
    )
    master = next(iter(spread.slots))
    meeting = ["--master_addr", master, "--master_port", _free_port(), "--node_rank", unknown("SLURM_NODEID")]
    torchrun = [
        plan.target.python,
        "-m",
        MAIN_MODULES[Launcher.TORCHRUN],
        "--nnodes",
        str(nodes),
        "--nproc_per_node",
        each,
    ]
    return tasks, [*torchrun, *meeting]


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
