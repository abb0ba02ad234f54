"""Programs that start the command which follows their own options: env, srun, nohup and the like."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from dsdoctor.reading import slurm
from dsdoctor.reading.shell import environments
from dsdoctor.reading.shell.state import State
from dsdoctor.unknowns import unknown, whole_number

PYTHON = re.compile(r"python[\d.]*")
STARTS_A_JOB = re.compile(r"python[\d.]*|deepspeed|ds|torchrun|accelerate|llamafactory-cli|axolotl|trl|bash|sh")
# Each with its options that take a value in the next word.
TRANSPARENT = {
    "command": "", "exec": "-a", "nohup": "", "setsid": "", "time": "-f -o", "nice": "-n", "stdbuf": "-i -o -e",
    "timeout": "-s -k --signal --kill-after", "taskset": "", "ionice": "-c -n", "unbuffer": "",
    "numactl": "-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred",
}  # fmt: skip
TAKE_ONE_OPERAND = ("timeout", "taskset")
MPI = ("mpirun", "mpiexec", "mpiexec.hydra")
OTHER_ENVIRONMENTS = ("singularity", "apptainer", "docker", "podman", "uv", "poetry", "pixi", "sudo", "ssh", "shifter")
PROFILERS = ("nsys", "ncu", "py-spy", "strace")


@dataclass(frozen=True)
class Wrapping:
    """What a command runs within."""

    allocation: slurm.Allocation | None = None
    names: tuple[str, ...] = ()  # Of the wrappers that start several tasks.
    words: tuple[str, ...] = ()  # Those wrappers, with their options.
    nodes: int | None = 1
    tasks: int | None = 1
    is_remote: bool = False  # In a container, or on another host.


@dataclass(frozen=True)
class Unwrapped:
    words: list[str]
    wrapping: Wrapping
    hides_environment: str = ""  # How it gives the command one that we cannot see.


def unwrap(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped | None:
    """If it is a wrapper, the command inside. `state` becomes that command's."""
    name, rest = os.path.basename(words[0]), words[1:]
    if name in TRANSPARENT:
        if name == "command" and rest[:1] in (["-v"], ["-V"]):
            return None
        while rest and rest[0].startswith("-"):
            rest = rest[2 if rest[0] in TRANSPARENT[name].split() else 1 :]
        return Unwrapped(rest[name in TAKE_ONE_OPERAND :], wrapping)
    special: dict[str, Callable[[list[str], Wrapping, State], Unwrapped]] = {"env": _env, "srun": _srun}
    if name in special:
        return special[name](words, wrapping, state)
    start = next((at for at, word in enumerate(words) if at and STARTS_A_JOB.fullmatch(os.path.basename(word))), None)
    if start is None:
        return None
    own, inner = words[:start], words[start:]
    if name in MPI:
        tasks = whole_number(_value_after(own, "-n", "-np", "--np"))
        nodes = None if any("host" in word.lower() or word in ("-H", "-f") for word in own) else 1
        return Unwrapped(inner, replace(wrapping, names=("mpirun",), words=tuple(own), nodes=nodes, tasks=tasks))
    if name in environments.CONDAS and rest[:1] == ["run"]:
        entered = environments.activate_conda(_value_after(own, "-n", "--name", "-p", "--prefix"), "", state)
        return Unwrapped(inner, wrapping, "" if entered else " ".join(own[:4]))
    if name in OTHER_ENVIRONMENTS and not {"pip", "add", "install", "apt", "apt-get", "venv"} & set(own):
        is_remote = name not in ("uv", "poetry", "pixi", "sudo")
        return Unwrapped(inner, replace(wrapping, is_remote=is_remote), " ".join(own[:2]))
    return Unwrapped(inner, wrapping) if name in PROFILERS or own[:2] == ["dsdoctor", "run"] else None


def is_wrapper(name: str) -> bool:
    return name in (
        *TRANSPARENT,
        "env",
        "srun",
        *MPI,
        *environments.CONDAS,
        *OTHER_ENVIRONMENTS,
        *PROFILERS,
        "dsdoctor",
    )


def _value_after(words: list[str], *flags: str) -> str:
    return next((value for flag, value in pairwise(words) if flag in flags), "")


def _env(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped:
    rest = words[1:]
    while rest and (rest[0].startswith("-") or "=" in rest[0]):
        flag, equals, value = rest.pop(0).partition("=")
        if flag in ("-u", "--unset", "-C", "--chdir"):
            value = value if equals else "".join(rest[:1])
            rest = rest[not equals :]
            state.unset(value) if "u" in flag else state.change_folder(value)
        elif flag in ("-", "-i", "--ignore-environment"):
            state.exported.clear()
        elif not flag.startswith("-"):
            state.assign(flag, value, export=True)
    return Unwrapped(rest, wrapping)


def _srun(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped:
    options, inner = slurm.split_options(words[1:])
    # `srun $SRUN_ARGS python ...`, where those are not known.
    start = next((at for at, word in enumerate(inner) if "⟪" not in word[:1] and not word.startswith("-")), 0)
    if start and STARTS_A_JOB.fullmatch(os.path.basename(inner[start])):
        inner, options = inner[start:], {"nodes": "", "ntasks": "", **options}
    allocation = wrapping.allocation or slurm.allocate(options, state)
    nodes, tasks = slurm.shape(options, wrapping.allocation)
    for name in slurm.PER_TASK:
        state.assign(name, "0" if tasks == 1 and name != "SLURMD_NODENAME" else unknown(name), export=True)
    for entry in options.get("export", "").split(","):
        if "=" in entry:
            state.assign(*entry.split("=", 1), export=True)
    if "chdir" in options and wrapping.allocation:
        state.change_folder(options["chdir"])
    in_container = any(name.startswith("container") for name in options)
    own = tuple(words[: len(words) - len(inner)])
    within = Wrapping(allocation, ("srun",), own, nodes, tasks, in_container)
    return Unwrapped(inner, within, "srun --container-image" * in_container)
