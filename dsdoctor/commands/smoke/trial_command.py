"""The command of the tiny job: the real job's launcher and flags, with our script."""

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

# These would run something other than our script, or redirect its output.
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
class NodeLayout:
    """Where the tiny job runs, if it has several nodes."""

    folder: str  # It holds the rank's script on every node.
    slots: dict[str, int | None]
    is_by_slurm: bool
    only: tuple[str, ...] = ()  # The hosts to use while searching for the bad one.
    gpus: int = 0  # The fewest that Slurm has allocated on any node.


def make_trial_command(
    plan: Plan, script: str, argument: str, layout: NodeLayout | None
) -> tuple[list[str], str, dict[str, str]]:
    """Returns the command's words, its text for the report (without `argument`), and its variables."""
    (start, env), wrapper = _launcher(plan), plan.wrapper
    if layout and layout.only:
        start = _on_some_hosts(start, layout, plan.job.launch)
    elif layout and layout.is_by_slurm and not plan.job.launch:
        wrapper, start = _over_the_allocation(plan, layout)
        env = allocation.for_one_task_on_each_node(env)
    return _wrapped(wrapper, [*start, script, argument]), shlex.join([*wrapper, *start, script]), env


def _launcher(plan: Plan) -> tuple[list[str], dict[str, str]]:
    job, started = plan.job, plan.started
    if started and started.launch.launcher is not Launcher.OTHER:
        command = started.command
        starts_own_ranks = job.entry and job.entry.starts_own_ranks and not started.launch.sets_rank_variables
        rank_variables = variables_of_a_lone_rank(_free_port()) if starts_own_ranks else {}
        flags = [word for words in command.own if normalized(words[0]) not in DROPPED_FLAGS for word in words]
        return [*(command.start or [plan.target.python]), *flags], started.env | rank_variables
    if not job.hostfile and (given := plan.env.get("CUDA_VISIBLE_DEVICES")):
        # The deepspeed launcher rejects UUIDs, and with --num_gpus it ignores the variable and counts from GPU 0.
        ranks = job.ranks or len(given.strip(",").split(","))
        torchrun = [plan.target.python, "-m", MAIN_MODULES[Launcher.TORCHRUN], "--nproc_per_node", str(ranks)]
        return [*torchrun, "--master_port", _free_port()], plan.env
    program = os.path.join(os.path.dirname(plan.target.python), "deepspeed")
    if os.path.isfile(program):
        start = [plan.target.python, program]
    else:
        start = [plan.target.python, "-m", MAIN_MODULES[Launcher.DEEPSPEED]]
    if job.hostfile:
        start += ["--hostfile", job.hostfile.path]
    elif job.ranks:
        start += ["--num_gpus", str(job.ranks)]
    return [*start, "--master_port", _free_port()], plan.env


def _on_some_hosts(start: list[str], layout: NodeLayout, launch: Launch | None) -> list[str]:
    """Limits the deepspeed launcher to some hosts. The first of them becomes the master."""
    command = parse_command([*start, "script.py"])
    flags = [word for words in command.own if normalized(words[0]) not in CHOOSING_FLAGS for word in words]
    slots = (f"{host}:{slots_on(launch, host, layout.slots[host] or 1)}" for host in layout.only)
    return [*command.start, *flags, "--master_port", _free_port(), "--include", "@".join(slots)]


def _over_the_allocation(plan: Plan, layout: NodeLayout) -> tuple[tuple[str, ...], list[str]]:
    nodes, ranks = len(layout.slots), plan.job.ranks
    per_node = max(1, ranks // nodes if ranks else layout.gpus)
    srun = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
    if layout.gpus:
        srun.append(f"--gpus-per-node={layout.gpus}")
    master = next(iter(layout.slots))
    torchrun = [plan.target.python, "-m", MAIN_MODULES[Launcher.TORCHRUN]]
    torchrun += ["--nnodes", str(nodes), "--nproc_per_node", str(per_node)]
    torchrun += ["--master_addr", master, "--master_port", _free_port(), "--node_rank", unknown("SLURM_NODEID")]
    return tuple(srun), torchrun


def _free_port() -> str:
    with socket.socket() as trial:
        trial.bind(("", 0))
        return str(trial.getsockname()[1])


def _wrapped(wrapper: tuple[str, ...], words: list[str]) -> list[str]:
    """Slurm's variables differ from task to task, so each task's own shell fills them in."""
    if any(map(_SET_BY_SLURM.search, words)):
        words = ["sh", "-c", "exec " + " ".join(_SET_BY_SLURM.sub(r"""'"$\1"'""", shlex.quote(word)) for word in words)]
    unresolved = [word for word in (*wrapper, *words) if not is_known(word)]
    if unresolved:
        raise UsageError(
            f"smoke cannot determine {unresolved[0]} without running the script."
            " Put `dsdoctor smoke --` before the launch command, inside the script"
        )
    return [*wrapper, *words]
