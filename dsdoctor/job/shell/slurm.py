"""Reads the options of sbatch and srun."""

from __future__ import annotations

import contextlib
import platform
import re
import shlex
from dataclasses import dataclass

from dsdoctor._util.unknowns import unknown, whole_number
from dsdoctor.job.shell.state import State

SHORT = {"N": "nodes", "n": "ntasks", "G": "gpus", "D": "chdir", "c": "cpus-per-task", "w": "nodelist"}
SHORT_SWITCHES = set("EhHIKklOQsuvVXZ")
# These options take no value, or take one only after "=".
SWITCHES = {
    "contiguous", "container-mount-home", "container-remap-root", "container-writable", "disable-status", "exact",
    "exclusive", "get-user-env", "hold", "immediate", "kill-on-bad-exit", "label", "multi-prog", "nice", "no-allocate",
    "no-container-mount-home", "no-container-remap-root", "no-kill", "no-requeue", "overcommit", "overlap",
    "oversubscribe", "parsable", "preserve-env", "propagate", "pty", "quiet", "quit-on-interrupt", "requeue",
    "resv-ports", "spread-job", "test-only", "unbuffered", "use-min-nodes", "verbose", "x11",
}  # fmt: skip
PER_TASK = ("SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID", "SLURMD_NODENAME")
PER_JOB = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_JOB_NAME", *PER_TASK)


@dataclass(frozen=True)
class Allocation:
    nodes: int | None
    tasks: int | None
    wants_gpus: bool
    is_here: bool  # dsdoctor runs on one of its nodes.
    is_to_come: bool = False


def split_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options by long name, and the command after them."""
    options, position = {}, 0
    while position < len(words) and words[position].startswith("-"):
        word = words[position]
        position += 1
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            takes_next = bool(name) and not equals and name not in SWITCHES
        else:
            name, value = SHORT.get(word[1:2], word[1:2]), word[2:].removeprefix("=")
            takes_next = not value and word[1:2] not in SHORT_SWITCHES
        if takes_next:
            value, position = "".join(words[position : position + 1]), position + 1
        options[name] = value
    return options, words[position:]


def directives(script: str) -> dict[str, str]:
    """Returns the #SBATCH options. Like sbatch, it stops at the first command."""
    options: dict[str, str] = {}
    for line in map(str.strip, script.split("\n")):
        if line and not line.startswith("#"):
            break
        if line.startswith("#SBATCH"):
            with contextlib.suppress(ValueError):
                options.update(split_options(shlex.split(line.removeprefix("#SBATCH"), comments=True))[0])
    return options


def shape(options: dict[str, str], within: Allocation | None = None) -> tuple[int | None, int | None]:
    """Returns the numbers of nodes and tasks."""
    if "nodes" in options:
        nodes = whole_number(options["nodes"])
    elif options.get("ntasks") == "1":
        nodes = 1
    elif within:
        nodes = within.nodes
    elif {"ntasks", "gpus", "nodelist"} & options.keys():
        nodes = None  # Slurm decides.
    else:
        nodes = 1
    if "ntasks" in options:
        return nodes, whole_number(options["ntasks"])
    if "ntasks-per-node" not in options:
        return nodes, within.tasks if within and within.nodes == nodes else nodes
    per_node = whole_number(options["ntasks-per-node"])
    return nodes, nodes and per_node and nodes * per_node


def allocate(options: dict[str, str], state: State) -> Allocation:
    """Gives `state` the variables of a job that has yet to start."""
    nodes, tasks = shape(options)
    gpus = re.search(
        r"gpu(?::[a-zA-Z][\w.-]*)?:(\d+)", options.get("gres", "") + ",gpu:" + options.get("gpus-per-node", "")
    )
    known = {"SLURM_NNODES": nodes, "SLURM_JOB_NUM_NODES": nodes, "SLURM_SUBMIT_DIR": state.cwd}
    if gpus:
        known["SLURM_GPUS_ON_NODE"] = gpus[1]
    if {"ntasks", "ntasks-per-node"} & options.keys():
        known["SLURM_NTASKS"] = tasks
    for name, value in {**dict.fromkeys(PER_JOB), **known}.items():
        state.assign(name, unknown(name) if value is None else str(value), export=True)
    state.unset("CUDA_VISIBLE_DEVICES")  # Slurm sets its own.
    state.is_open = True
    if "chdir" in options:
        state.change_folder(options["chdir"])
    wants_gpus = "gpu" in options.get("gres", "") or any(name.startswith("gpus") for name in options)
    return Allocation(nodes, tasks, wants_gpus, is_here=False, is_to_come=True)


def current_allocation(state: State) -> Allocation | None:
    if not state.value("SLURM_JOB_ID"):
        return None
    nodes = whole_number(state.value("SLURM_JOB_NUM_NODES") or state.value("SLURM_NNODES"))
    hosts = state.value("SLURM_JOB_NODELIST")
    # salloc leaves its shell on the login node.
    is_here = bool(state.value("SLURMD_NODENAME")) or not hosts or platform.node().partition(".")[0] in hosts.split(",")
    wants_gpus = any(name.startswith(("SLURM_GPUS", "SLURM_JOB_GPUS")) for name in state.variables)
    return Allocation(nodes, whole_number(state.value("SLURM_NTASKS")) or nodes, wants_gpus, is_here)
