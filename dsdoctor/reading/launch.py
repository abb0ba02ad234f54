"""From one command of a script to its `Launch`, and the variables that its ranks get."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dsdoctor.job import Hostfile, Launch, Remark
from dsdoctor.knowledge.launchers import DEFAULT_HOSTFILE, RANK_VARIABLES
from dsdoctor.reading import accelerate, resources
from dsdoctor.reading.files import Files
from dsdoctor.reading.hostfile import may_be_this_machine, read_hostfile
from dsdoctor.reading.launchers import Command, find_program, interpreter_behind, parse_command
from dsdoctor.reading.shell.interpreter import Invocation
from dsdoctor.unknowns import is_known, whole_number

BEARS_ON_THE_STACK = re.compile(r"\w*PATH|LD_\w+|CUDA_HOME|CC|CXX|DS_\w+|TORCH_\w+|PYTHONHOME")


@dataclass
class Started:
    launch: Launch
    command: Command
    env: dict[str, str]  # Of the launcher, less what is not known.
    python: str | None
    gaps: list[Remark]
    hostfile: Hostfile | None = None
    settings: accelerate.Settings | None = None
    elsewhere: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # `env`, with what is not known.

    @property
    def rank_env(self) -> dict[str, str]:
        chosen = ",".join(map(str, self.launch.slots))
        if self.settings and self.settings.values.get("gpu_ids") not in (None, "all"):
            chosen = str(self.settings.values["gpu_ids"])
        return self.env | ({"CUDA_VISIBLE_DEVICES": chosen} if chosen and is_known(chosen) else {})


def read_launch(invocation: Invocation, files: Files, hostfile: Hostfile | None) -> Started:
    """`hostfile` is the one given to dsdoctor."""
    command, wrapping, given = parse_command(invocation.words), invocation.wrapping, invocation.state.environment()
    env, gaps = _known_variables(given, invocation)
    program = invocation.words[0]
    path = find_program(program, env.get("PATH"), files.cwd) if is_known(program) else None
    if not is_known(program):
        gaps.append(Remark("environment", program, invocation.location))
    launch = Launch(
        command.launcher,
        program,
        found=bool(path) if is_known(program) else None,
        written=invocation.written,
        location=invocation.location,
        flags=command.flags,
        spellings=tuple(words[0].partition("=")[0] for words in command.own),
        script=command.script,
        is_module=command.is_module,
        arguments=tuple(command.arguments),
        wrappers=wrapping.names,
        tasks=wrapping.tasks,
        allocated_nodes=(wrapping.allocation if wrapping.allocation and not wrapping.names else wrapping).nodes,
    )
    started = Started(
        launch, command, env, path and interpreter_behind(path, env.get("PATH"), files.cwd), gaps, hostfile
    )
    started.variables = dict(given)
    started.launch = resources.with_valid_numbers(launch)
    if command.refusal and not started.launch.refusals:
        started.launch = resources.refused(launch, "arguments", command.refusal)
    if not started.launch.refusals:
        _count_ranks(started, given, files, wrapping.nodes, invocation.state.is_open)
    if not command.is_complete:
        started.launch = replace(launch, nodes=None)
    unsettled = [f"--{name} {value}" for name, value in command.flags.items() if not is_known(value)]
    unsettled += [word for word in (command.script, given.get("CUDA_VISIBLE_DEVICES", "")) if not is_known(word)]
    unsettled += ["some of the launcher's flags"] * (not command.is_complete)
    gaps += (Remark("value", text, invocation.location) for text in unsettled)
    started.elsewhere = _elsewhere(started, invocation)
    return started


def _known_variables(given: Mapping[str, str], invocation: Invocation) -> tuple[dict[str, str], list[Remark]]:
    env, gaps = {}, list(invocation.state.gaps)
    for name, value in given.items():
        if is_known(value):
            env[name] = value
        elif BEARS_ON_THE_STACK.fullmatch(name):
            env.update({name: ":".join(filter(is_known, value.split(":")))} if name.endswith("PATH") else {})
            gaps.append(Remark("environment", f"the value of {name}", invocation.location))
    # The system takes neither of these in a variable.
    return {name: value for name, value in env.items() if name and "\0" not in name + value}, gaps


def _count_ranks(started: Started, env: Mapping[str, str], files: Files, nodes: int | None, is_open: bool) -> None:
    launch = started.launch
    if launch.launcher == "deepspeed":
        name = launch.flags.get("hostfile", DEFAULT_HOSTFILE if files.exists(DEFAULT_HOSTFILE) else None)
        if name is not None:
            started.hostfile = read_hostfile(name, files) if is_known(name) else None
            may_appear = any(gap.kind in ("files", "folder") for gap in started.gaps) or (
                is_open and os.path.isabs(name)
            )
            if started.hostfile is None or (may_appear and not started.hostfile.exists):
                started.hostfile = None
                started.gaps += [Remark("value", f"the hostfile {name}", launch.location)] * is_known(name)
        launch = resources.of_deepspeed(launch, started.hostfile, env.get("CUDA_VISIBLE_DEVICES", ""))
    elif launch.launcher == "accelerate":
        started.settings = accelerate.read_settings(launch.flags, env, files)
        launch = accelerate.resources(launch, started.settings)
    elif launch.launcher == "python":
        is_set = all(name in env for name in RANK_VARIABLES)
        ranks = whole_number(env["WORLD_SIZE"]) if is_set else launch.tasks
        port = whole_number(env["MASTER_PORT"]) if is_set and env["RANK"] == "0" else None
        launch = replace(launch, sets_rank_variables=is_set, ranks=ranks, port=port, nodes=nodes)
    elif launch.launcher == "other":
        launch = replace(launch, nodes=None)
    else:
        launch = resources.of_torchrun(launch, env)
    started.launch = launch


def _elsewhere(started: Started, invocation: Invocation) -> str:
    allocation, hosts = invocation.wrapping.allocation, started.launch.hosts
    if allocation and not allocation.is_here and ("srun" in invocation.wrapping.names or allocation.is_to_come):
        return "on Slurm's nodes"
    if invocation.wrapping.is_remote:
        return "in a container or on another host"
    if hosts and "no_ssh" not in started.launch.flags and not any(map(may_be_this_machine, hosts)):
        return "on the hostfile's hosts"
    return ""
