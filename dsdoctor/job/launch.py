"""From one command of a script to its `Launch`, and the variables that its ranks get."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.job import Elsewhere, Hostfile, Launch, Launcher, NoteKind, RefusalKind, ScriptNote
from dsdoctor.job import accelerate, resources
from dsdoctor.job.files import Files
from dsdoctor.job.hostfile import may_be_this_machine, read_hostfile
from dsdoctor.job.launchers import Command, find_program, interpreter_behind, parse_command
from dsdoctor.job.shell.interpreter import Invocation
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.wrappers import Wrapping
from dsdoctor.knowledge.launchers import DEFAULT_HOSTFILE

BEARS_ON_THE_STACK = re.compile(r"\w*PATH|LD_\w+|CUDA_HOME|CC|CXX|DS_\w+|TORCH_\w+|PYTHONHOME")


@dataclass(frozen=True)
class ResolvedLaunch:
    launch: Launch
    command: Command
    files: Files
    variables: dict[str, str]  # Of the launcher.
    env: dict[str, str]  # The same, less what is not known.
    python: str | None
    wrapper: tuple[str, ...]  # srun or mpirun, with its options.
    script_notes: tuple[ScriptNote, ...]
    hostfile: Hostfile | None
    settings: accelerate.Settings | None = None
    elsewhere: Elsewhere | None = None

    @property
    def rank_env(self) -> dict[str, str]:
        chosen = ",".join(map(str, self.launch.slots))
        if self.settings and self.settings.values.get("gpu_ids") not in (None, "all"):
            chosen = str(self.settings.values["gpu_ids"])
        env = dict(self.env)
        if chosen and is_known(chosen):
            env["CUDA_VISIBLE_DEVICES"] = chosen
        elif self.launch.discards_visible_devices and self.launch.one_per_device:
            env.pop("CUDA_VISIBLE_DEVICES", None)
        return env

    @property
    def workdir(self) -> str:
        """The nearest that exists, since the script may have yet to make it."""
        folder = self.files.cwd
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder

    def import_folders(self, has_entry: bool) -> list[str]:
        """A rank gets its script's folder. `python -m` gets the working folder, and the deepspeed launcher runs one."""
        launch, cwd = self.launch, os.path.realpath(self.files.cwd)
        if not has_entry or launch.is_module:
            return [cwd]
        own = os.path.dirname(os.path.realpath(self.files.path(launch.script)))
        uses_cwd = launch.launcher in (Launcher.DEEPSPEED, Launcher.ACCELERATE) or "-m" in self.command.start
        return list(dict.fromkeys([*[cwd] * uses_cwd, *filter(os.path.isdir, [own])]))


def read_launch(invocation: Invocation, start: str, hostfile: Hostfile | None) -> ResolvedLaunch:
    """`start` is where dsdoctor runs, and `hostfile` the one given to it."""
    state, wrapping, program = invocation.state, invocation.wrapping, invocation.words[0]
    command, variables = parse_command(invocation.words), state.environment()
    env = _known(variables)
    path = find_program(program, env.get("PATH"), state.cwd) if is_known(program) else None
    launch = _as_written(invocation, command, found=bool(path) if is_known(program) else None)
    refusal = resources.wrong_number(launch) or command.refusal
    started = ResolvedLaunch(
        resources.refused(launch, RefusalKind.ARGUMENTS, refusal) if refusal else launch,
        command,
        Files(start, state.cwd, state.files),
        variables,
        env,
        path and interpreter_behind(path, env.get("PATH"), state.cwd),
        wrapping.words,
        (*state.script_notes, *(ScriptNote(*each, state.location) for each in _not_known(program, command, variables))),
        hostfile,
    )
    if not refusal:
        started = _with_ranks(started, state, wrapping)
    if not command.is_complete:
        started = replace(started, launch=replace(launch, nodes=None))
    return replace(started, elsewhere=_elsewhere(started.launch, wrapping))


def _as_written(invocation: Invocation, command: Command, found: bool | None) -> Launch:
    wrapping = invocation.wrapping
    return Launch(
        command.launcher,
        invocation.words[0],
        found,
        written=invocation.written,
        location=invocation.state.location,
        flags=command.flags,
        spellings=tuple(words[0].partition("=")[0] for words in command.own),
        script=command.script,
        is_module=command.is_module,
        arguments=tuple(command.arguments),
        wrappers=wrapping.names,
        tasks=wrapping.tasks,
        allocated_nodes=(wrapping.allocation if wrapping.allocation and not wrapping.names else wrapping).nodes,
    )


def _known(variables: Mapping[str, str]) -> dict[str, str]:
    """Of a search path, the folders that are known."""
    env = {
        name: value if is_known(value) else ":".join(filter(is_known, value.split(":")))
        for name, value in variables.items()
        if is_known(value) or name.endswith("PATH")
    }
    # The system takes neither of these in a variable.
    return {name: value for name, value in env.items() if name and "\0" not in name + value}


def _not_known(program: str, command: Command, variables: Mapping[str, str]) -> Iterator[tuple[NoteKind, str]]:
    """The kind and text of each gap."""
    for name, value in variables.items():
        if not is_known(value) and BEARS_ON_THE_STACK.fullmatch(name):
            yield NoteKind.ENVIRONMENT, f"the value of {name}"
    if not is_known(program):
        yield NoteKind.ENVIRONMENT, program
    flags = (f"--{name} {value}" for name, value in command.flags.items() if not is_known(value))
    for text in (*flags, command.script, variables.get("CUDA_VISIBLE_DEVICES", "")):
        if not is_known(text):
            yield NoteKind.VALUE, text
    if not command.is_complete:
        yield NoteKind.VALUE, "some of the launcher's flags"


def _with_ranks(started: ResolvedLaunch, state: State, wrapping: Wrapping) -> ResolvedLaunch:
    launch, variables = started.launch, started.variables
    match launch.launcher:
        case "deepspeed":
            started = _with_own_hostfile(started, state)
            launch = resources.of_deepspeed(launch, started.hostfile, variables.get("CUDA_VISIBLE_DEVICES", ""))
        case "accelerate":
            settings = accelerate.read_settings(launch.flags, variables, started.files)
            started, launch = replace(started, settings=settings), resources.of_accelerate(launch, settings)
        case "python":
            launch = resources.of_python(replace(launch, nodes=wrapping.nodes), variables)
        case "other":
            launch = replace(launch, nodes=None)
        case _:
            launch = resources.of_torchrun(launch, variables)
    return replace(started, launch=launch)


def _with_own_hostfile(started: ResolvedLaunch, state: State) -> ResolvedLaunch:
    name = started.launch.flags.get("hostfile", DEFAULT_HOSTFILE if started.files.exists(DEFAULT_HOSTFILE) else None)
    if name is None:
        return started
    if not is_known(name):
        return replace(started, hostfile=None)
    hostfile = read_hostfile(name, started.files)
    if hostfile and (hostfile.exists or not (state.may_have_other_files or (state.is_open and os.path.isabs(name)))):
        return replace(started, hostfile=hostfile)
    note = ScriptNote(NoteKind.VALUE, f"the hostfile {name}", state.location)
    return replace(started, hostfile=None, script_notes=(*started.script_notes, note))


def _elsewhere(launch: Launch, wrapping: Wrapping) -> Elsewhere | None:
    allocation = wrapping.allocation
    if allocation and not allocation.is_here and ("srun" in wrapping.names or allocation.is_to_come):
        return Elsewhere.SLURM
    if wrapping.is_remote:
        return Elsewhere.CONTAINER_OR_HOST
    if launch.hosts and "no_ssh" not in launch.flags and not any(map(may_be_this_machine, launch.hosts)):
        return Elsewhere.HOSTFILE
    return None
