"""Programs that start the command which follows their own options: env, srun, nohup and the like."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from itertools import pairwise

from dsdoctor._util.unknowns import is_known, unknown, whole_number
from dsdoctor.job.launchers import PYTHON
from dsdoctor.job.shell import environments, projects, slurm
from dsdoctor.job.shell.state import State
from dsdoctor.knowledge.launchers import FRONT_ENDS, PROGRAMS

STARTERS = (*PROGRAMS, *FRONT_ENDS, "bash", "sh")
# Each with its options that take a value in the next word.
TRANSPARENT = {
    "command": "", "exec": "-a", "nohup": "", "setsid": "", "time": "-f -o", "nice": "-n", "stdbuf": "-i -o -e",
    "timeout": "-s -k --signal --kill-after", "taskset": "", "ionice": "-c -n", "unbuffer": "",
    "numactl": "-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave --preferred",
}  # fmt: skip
TAKE_ONE_OPERAND = ("timeout", "taskset")
MPI = ("mpirun", "mpiexec", "mpiexec.hydra")
OTHER_ENVIRONMENTS = ("singularity", "apptainer", "docker", "podman", "sudo", "ssh", "shifter")
PROFILERS = ("nsys", "ncu", "py-spy", "strace")
WRAPPERS = {
    *TRANSPARENT,
    "env",
    "srun",
    *MPI,
    *environments.CONDAS,
    *projects.TOOLS,
    *OTHER_ENVIRONMENTS,
    *PROFILERS,
    "dsdoctor",
}
DEBUGPY_SWITCHES = ("--wait-for-client", "--log-to-stderr")


@dataclass(frozen=True)
class Wrapping:
    """The allocation and wrappers that a command runs inside."""

    allocation: slurm.Allocation | None = None
    names: tuple[str, ...] = ()  # The names of the wrappers that start several tasks.
    words: tuple[str, ...] = ()  # Those wrappers, with their options.
    nodes: int | None = 1
    tasks: int | None = 1
    is_remote: bool = False  # In a container, or on another host.


@dataclass(frozen=True)
class Unwrapped:
    words: list[str]
    wrapping: Wrapping
    hides_environment: str = ""  # The wrapper's words, if it gives the command an environment that we cannot see.


def is_wrapper(words: list[str]) -> bool:
    return os.path.basename(words[0]) in WRAPPERS or _is_debugpy(words)


def unwrap(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped | None:
    """Returns the command inside a wrapper, and changes `state` to that command's environment."""
    name, rest = os.path.basename(words[0]), words[1:]
    if name in TRANSPARENT:
        if name == "command" and rest[:1] in (["-v"], ["-V"]):
            return None
        while rest and rest[0].startswith("-"):
            rest = rest[2 if rest[0] in TRANSPARENT[name].split() else 1 :]
        return Unwrapped(rest[1:] if name in TAKE_ONE_OPERAND else rest, wrapping)
    if name == "env":
        return _env(words, wrapping, state)
    if name == "srun":
        return _srun(words, wrapping, state)
    if name in projects.TOOLS:
        return Unwrapped(projects.enter(words, state) or [], wrapping)
    if name == "sudo" and {"apt", "apt-get", "yum", "dnf", "kill", "pkill", "killall", "fuser", "rm"} & set(rest[:1]):
        return Unwrapped(rest, wrapping)
    if _is_debugpy(words):
        rest = words[3:]
        while rest and rest[0].startswith("--"):
            rest = rest[1 if rest[0] in DEBUGPY_SWITCHES else 2 :]
        return Unwrapped([words[0], *rest], wrapping)
    start = next((at for at, word in enumerate(words) if at and _starts_a_job(word)), None)
    if start is None:
        return None
    wrapper_words, inner = words[:start], words[start:]
    if name in MPI:
        tasks = whole_number(_value_after(wrapper_words, "-n", "-np", "--np"))
        nodes = None if any("host" in word.lower() or word in ("-H", "-f") for word in wrapper_words) else 1
        return Unwrapped(
            inner, replace(wrapping, names=("mpirun",), words=tuple(wrapper_words), nodes=nodes, tasks=tasks)
        )
    if name in environments.CONDAS and rest[:1] == ["run"]:
        entered = environments.activate_conda(_value_after(wrapper_words, "-n", "--name", "-p", "--prefix"), "", state)
        return Unwrapped(inner, wrapping, "" if entered else " ".join(wrapper_words[:4]))
    if name in OTHER_ENVIRONMENTS and not {"pip", "add", "install", "apt", "apt-get", "venv"} & set(wrapper_words):
        return Unwrapped(inner, replace(wrapping, is_remote=name != "sudo"), " ".join(wrapper_words[:2]))
    return Unwrapped(inner, wrapping) if name in PROFILERS or wrapper_words[:2] == ["dsdoctor", "run"] else None


def _is_debugpy(words: list[str]) -> bool:
    return words[1:3] == ["-m", "debugpy"] and bool(PYTHON.fullmatch(os.path.basename(words[0])))


def _starts_a_job(word: str) -> bool:
    name = os.path.basename(word)
    return name in STARTERS or bool(PYTHON.fullmatch(name))


def _value_after(words: list[str], *flags: str) -> str:
    return next((value for flag, value in pairwise(words) if flag in flags), "")


def _env(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped:
    rest = words[1:]
    while rest and (rest[0].startswith("-") or "=" in rest[0]):
        flag, equals, value = rest.pop(0).partition("=")
        if flag in ("-u", "--unset", "-C", "--chdir"):
            if not equals:
                value = rest.pop(0) if rest else ""
            if "u" in flag:
                state.unset(value)
            else:
                state.change_folder(value)
        elif flag in ("-", "-i", "--ignore-environment"):
            state.exported.clear()
        elif not flag.startswith("-"):
            state.assign(flag, value, export=True)
    return Unwrapped(rest, wrapping)


def _srun(words: list[str], wrapping: Wrapping, state: State) -> Unwrapped:
    options, inner = slurm.split_options(words[1:])
    # `srun $SRUN_ARGS python ...`, where those are not known.
    start = next((at for at, word in enumerate(inner) if is_known(word[:1]) and not word.startswith("-")), 0)
    if start and _starts_a_job(inner[start]):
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
    wrapper_words = tuple(words[: len(words) - len(inner)])
    within = Wrapping(allocation, ("srun",), wrapper_words, nodes, tasks, in_container)
    return Unwrapped(inner, within, "srun --container-image" if in_container else "")
