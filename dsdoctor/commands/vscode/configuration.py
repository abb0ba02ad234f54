"""One launch of a job as a debugpy configuration."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from dsdoctor._util.unknowns import is_known
from dsdoctor.commands.vscode.one_node import LocalLaunch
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
# These variables are copied from the user's shell, because the job needs them and the editor may lack them.
CARRIED_OVER = re.compile(
    r"(PYTHON|LIBRARY_|LD_LIBRARY_|C|CUDA_|CPLUS_INCLUDE_|CUTLASS_)PATH|LD_PRELOAD|(CUDA|ROCM|HF)_HOME|CC|CXX|MAX_JOBS"
    r"|(CUDA|HIP)_VISIBLE_DEVICES|(DS|TORCH|PYTORCH|TRITON|NCCL|GLOO)_\w+|OMP_NUM_THREADS|HF_\w*(CACHE|OFFLINE|ENDPOINT)"
)
THE_SHELLS_OWN = re.compile(
    r"(OLD)?PWD|SHLVL|_|PS1|PATH|VIRTUAL_ENV\w*|CONDA_\w+|SLURM\w+|PET_(NNODES|NODE_RANK|RDZV_\w+|MASTER_ADDR)"
)


def configuration_of(
    name: str, plan: Plan, local: LocalLaunch, portable: Portable, shell: Mapping[str, str]
) -> dict[str, Any]:
    """`shell` has the variables that dsdoctor was started with."""
    resolved = plan.started
    assert resolved
    start, arguments = _start(resolved, local, plan.target.workdir)
    settings: dict[str, Any] = {"name": name, "type": "debugpy", "request": "launch"}
    settings["python"] = portable.path(plan.target.python)
    if python_flags := _python_flags(resolved):
        settings["pythonArgs"] = python_flags
    settings.update({key: portable.path(value) for key, value in start.items()})
    settings["args"] = portable.arguments(arguments)
    settings["cwd"] = portable.path(plan.target.workdir)
    path = ":".join(
        folder if folder == EDITORS_PATH else portable.path(folder) for folder in _path_folders(plan, resolved, shell)
    )
    settings["env"] = {"PATH": path, **_variables(plan, resolved, local, portable, shell)}
    return settings | {"subProcess": True, "justMyCode": False}


def is_written_by_us(configuration: Mapping[str, Any]) -> bool:
    """Recognises our configurations by the keys that we always write and people rarely do."""
    variables = configuration.get("env")
    has_our_path = isinstance(variables, dict) and EDITORS_PATH in str(variables.get("PATH"))
    return has_our_path and configuration.keys() >= {"python", "cwd", "args", "subProcess"}


def _start(resolved: ResolvedLaunch, local: LocalLaunch, cwd: str) -> tuple[dict[str, str], list[str]]:
    command = resolved.command
    if local.launcher is Launcher.OTHER:
        program = find_program(command.start[0], resolved.env.get("PATH"), cwd)
        if not (program and resolved.python):
            raise UsageError(
                f"{command.start[0]} is not a Python program on the job's PATH, so debugpy cannot start it"
            )
        return {"program": program}, command.arguments
    if command.script in ("", "-", "-c"):
        reason = f": {command.refusal}" if command.refusal else ""
        raise UsageError(f"the command starts no script{reason}")
    if local.launcher is Launcher.PYTHON:
        start = {"module": command.script} if command.is_module else {"program": os.path.join(cwd, command.script)}
        return start, command.arguments
    module = next(module for module, launcher in MODULES.items() if launcher == local.launcher)
    flags = [word for words in local.flags for word in words]
    if command.is_module and command.launcher is Launcher.PYTHON:
        flags.append("--module")
    return {"module": module}, [*flags, command.script, *command.arguments]


def _python_flags(resolved: ResolvedLaunch) -> list[str]:
    words = resolved.command.start[1:] if resolved.launch.launcher is not Launcher.OTHER else []
    if "-m" in words:
        words = words[: words.index("-m")]
    elif resolved.launch.launcher is not Launcher.PYTHON:
        return []
    return [word for word in words if word != "-u"]


def _path_folders(plan: Plan, resolved: ResolvedLaunch, shell: Mapping[str, str]) -> list[str]:
    """The editor activates no environment, so PATH gets the folders of the job's tools, in the job's order."""
    path, python_folder = resolved.env.get("PATH", ""), os.path.dirname(plan.target.python)
    tools = (find_program(name, path, plan.target.workdir) for name in TOOLS)
    needed = {python_folder, *(os.path.dirname(tool) for tool in tools if tool)}.difference(SYSTEM_FOLDERS)
    entries, inherited = [*filter(None, path.split(":"))], shell.get("PATH", "").split(":")
    end = max((number for number, folder in enumerate(entries, 1) if folder in inherited), default=len(entries))
    first = [folder for folder in entries[:end] if folder in needed or folder not in inherited]
    if python_folder in needed and python_folder not in entries:
        first.insert(0, python_folder)
    return list(dict.fromkeys([*first, EDITORS_PATH, *entries[end:]]))


def _variables(
    plan: Plan, resolved: ResolvedLaunch, local: LocalLaunch, portable: Portable, shell: Mapping[str, str]
) -> dict[str, str | None]:
    given = resolved.variables | local.variables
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
