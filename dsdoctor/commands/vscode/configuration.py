"""One launch of a job as a debugpy configuration."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from dsdoctor._util.unknowns import is_known
from dsdoctor.commands.vscode.one_node import Local
from dsdoctor.commands.vscode.portable import Portable
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Launcher
from dsdoctor.job.launch import ResolvedLaunch
from dsdoctor.job.launchers import find_program
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.launchers import MODULES, RANK_VARIABLES

# The keys that follow from the job. An update leaves the others to the user.
OURS = ("type", "request", "python", "pythonArgs", "module", "program", "args", "cwd", "env", "subProcess")
TOOLS = ("ninja", "c++", "gcc", "nvcc")
EDITORS_PATH = "${env:PATH}"
SYSTEM_FOLDERS = ("/usr/bin", "/bin")
# Of the variables of dsdoctor's own shell, those that an editor would lack and the job would miss.
CARRIED_OVER = re.compile(
    r"(PYTHON|LIBRARY_|LD_LIBRARY_|C|CUDA_|CPLUS_INCLUDE_|CUTLASS_)PATH|LD_PRELOAD|(CUDA|ROCM|HF)_HOME|CC|CXX|MAX_JOBS"
    r"|(CUDA|HIP)_VISIBLE_DEVICES|(DS|TORCH|PYTORCH|TRITON|NCCL|GLOO)_\w+|OMP_NUM_THREADS|HF_\w*(CACHE|OFFLINE|ENDPOINT)"
)
THE_SHELLS_OWN = re.compile(
    r"(OLD)?PWD|SHLVL|_|PS1|PATH|VIRTUAL_ENV\w*|CONDA_\w+|SLURM\w+|PET_(NNODES|NODE_RANK|RDZV_\w+|MASTER_ADDR)"
)


def configuration_of(
    name: str, plan: Plan, local: Local, portable: Portable, shell: Mapping[str, str]
) -> dict[str, Any]:
    """`shell` has the variables that dsdoctor was started with."""
    started = plan.started
    assert started
    start, arguments = _start(started, local, plan.target.workdir)
    settings: dict[str, Any] = {"name": name, "type": "debugpy", "request": "launch"}
    settings["python"] = portable.path(plan.target.python)
    if own := _python_flags(started):
        settings["pythonArgs"] = own
    settings.update({key: portable.path(value) for key, value in start.items()})
    settings["args"] = portable.arguments(arguments)
    settings["cwd"] = portable.path(plan.target.workdir)
    path = ":".join(
        each if each == EDITORS_PATH else portable.path(each) for each in _path_folders(plan, started, shell)
    )
    settings["env"] = {"PATH": path, **_variables(plan, started, local, portable, shell)}
    return settings | {"subProcess": True, "justMyCode": False}


def is_written_by_us(configuration: Mapping[str, Any]) -> bool:
    """By what each of ours has, and people do not write."""
    variables = configuration.get("env")
    has_our_path = isinstance(variables, dict) and EDITORS_PATH in str(variables.get("PATH"))
    return has_our_path and configuration.keys() >= {"python", "cwd", "args", "subProcess"}


def _start(started: ResolvedLaunch, local: Local, cwd: str) -> tuple[dict[str, str], list[str]]:
    command = started.command
    if local.launcher is Launcher.OTHER:
        program = find_program(command.start[0], started.env.get("PATH"), cwd)
        if not (program and started.python):
            raise UsageError(
                f"{command.start[0]} is not a Python program on the job's PATH, so debugpy cannot start it"
            )
        return {"program": program}, command.arguments
    if command.script in ("", "-", "-c"):
        raise UsageError(f"the command starts no script{': ' + command.refusal if command.refusal else ''}")
    if local.launcher is Launcher.PYTHON:
        start = {"module": command.script} if command.is_module else {"program": os.path.join(cwd, command.script)}
        return start, command.arguments
    module = next(module for module, launcher in MODULES.items() if launcher == local.launcher)
    as_module = ["--module"] * (command.is_module and command.launcher is Launcher.PYTHON)
    own = [word for words in local.flags for word in words]
    return {"module": module}, [*own, *as_module, command.script, *command.arguments]


def _python_flags(started: ResolvedLaunch) -> list[str]:
    words = started.command.start[1:] if started.launch.launcher is not Launcher.OTHER else []
    words = words[: words.index("-m")] if "-m" in words else words if started.launch.launcher is Launcher.PYTHON else []
    return [word for word in words if word != "-u"]


def _path_folders(plan: Plan, started: ResolvedLaunch, shell: Mapping[str, str]) -> list[str]:
    """The editor activates nothing, so the job gets the folders that its tools are in, in the job's own order."""
    path, own = started.env.get("PATH", ""), os.path.dirname(plan.target.python)
    tools = (find_program(name, path, plan.target.workdir) for name in TOOLS)
    needed = {own, *(os.path.dirname(tool) for tool in tools if tool)}.difference(SYSTEM_FOLDERS)
    entries, inherited = [*filter(None, path.split(":"))], shell.get("PATH", "").split(":")
    end = max((number for number, each in enumerate(entries, 1) if each in inherited), default=len(entries))
    first = [
        *[own] * (own in needed and own not in entries),
        *(each for each in entries[:end] if each in needed or each not in inherited),
    ]
    return list(dict.fromkeys([*first, EDITORS_PATH, *entries[end:]]))


def _variables(
    plan: Plan, started: ResolvedLaunch, local: Local, portable: Portable, shell: Mapping[str, str]
) -> dict[str, str | None]:
    given = started.variables | local.variables
    wanted = {
        name: value
        for name, value in given.items()
        if name in plan.assigned or shell.get(name) != value or CARRIED_OVER.fullmatch(name)
        if not THE_SHELLS_OWN.fullmatch(name)
        # The launcher sets these, and a value from Slurm means nothing here.
        if is_known(value) or not (name in RANK_VARIABLES or "SLURM" in value)
    }
    removed = dict.fromkeys(name for name in shell if name not in given and not THE_SHELLS_OWN.fullmatch(name))
    return {**{name: portable.value(name, value, is_variable=True) for name, value in wanted.items()}, **removed}
