"""Turns one command of a script into a `Launch`, and finds the variables that its ranks get."""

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
from dsdoctor.job.launchers import ParsedCommand, find_program, interpreter_behind, parse_command
from dsdoctor.job.shell.interpreter import Invocation
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.wrappers import Wrapping
from dsdoctor.knowledge.launchers import DEFAULT_HOSTFILE

BEARS_ON_THE_STACK = re.compile(r"\w*PATH|LD_\w+|CUDA_HOME|CC|CXX|DS_\w+|TORCH_\w+|PYTHONHOME")


@dataclass(frozen=True)
class ResolvedLaunch:
    launch: Launch
    command: ParsedCommand
    files: Files
    variables: dict[str, str]  # The variables that the launcher gets.
    env: dict[str, str]  # The same variables, without the unknown values.
    python: str | None
    wrapper: tuple[str, ...]  # srun or mpirun, with its options.
    script_notes: tuple[ScriptNote, ...]
    hostfile: Hostfile | None
    settings: accelerate.AccelerateSettings | None = None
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
        """Returns the nearest folder that exists, because the script may create the real one later."""
        folder = self.files.cwd
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return folder

    def import_folders(self, has_entry: bool) -> list[str]:
        """A rank gets its script's folder. `python -m` gets the working folder, and the deepspeed launcher runs one."""
        launch, cwd = self.launch, os.path.realpath(self.files.cwd)
        if not has_entry or launch.is_module:
            return [cwd]
        script_folder = os.path.dirname(os.path.realpath(self.files.path(launch.script)))
        folders = []
        if launch.launcher in (Launcher.DEEPSPEED, Launcher.ACCELERATE) or "-m" in self.command.start:
            folders.append(cwd)
        if os.path.isdir(script_folder) and script_folder not in folders:
            folders.append(script_folder)
        return folders


def read_launch(invocation: Invocation, start: str, hostfile: Hostfile | None) -> ResolvedLaunch:
    """`start` is the folder where dsdoctor runs. `hostfile` is the one that was given to dsdoctor."""
    state, wrapping, program = invocation.state, invocation.wrapping, invocation.words[0]
    command, variables = parse_command(invocation.words), state.environment()
    env = _known(variables)
    path = find_program(program, env.get("PATH"), state.cwd) if is_known(program) else None
    launch = _as_written(invocation, command, found=bool(path) if is_known(program) else None)
    refusal = resources.wrong_number(launch) or command.refusal
    unknowns = [ScriptNote(kind, text, state.location) for kind, text in _not_known(program, command, variables)]
    resolved = ResolvedLaunch(
        resources.refused(launch, RefusalKind.ARGUMENTS, refusal) if refusal else launch,
        command,
        Files(start, state.cwd, state.files),
        variables,
        env,
        path and interpreter_behind(path, env.get("PATH"), state.cwd),
        wrapping.words,
        (*state.script_notes, *unknowns),
        hostfile,
    )
    if not refusal:
        resolved = _with_ranks(resolved, state, wrapping)
    if not command.is_complete:
        resolved = replace(resolved, launch=replace(launch, nodes=None))
    return replace(resolved, elsewhere=_elsewhere(resolved.launch, wrapping))


def _as_written(invocation: Invocation, command: ParsedCommand, found: bool | None) -> Launch:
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
    """Drops the unknown values. A search path keeps the folders that are known."""
    env = {
        name: value if is_known(value) else ":".join(filter(is_known, value.split(":")))
        for name, value in variables.items()
        if is_known(value) or name.endswith("PATH")
    }
    # The system rejects an empty name and a NUL character.
    return {name: value for name, value in env.items() if name and "\0" not in name + value}


def _not_known(program: str, command: ParsedCommand, variables: Mapping[str, str]) -> Iterator[tuple[NoteKind, str]]:
    """Yields the kind and text of a note for each value that could not be determined."""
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


def _with_ranks(resolved: ResolvedLaunch, state: State, wrapping: Wrapping) -> ResolvedLaunch:
    launch, variables = resolved.launch, resolved.variables
    match launch.launcher:
        case Launcher.DEEPSPEED:
            resolved = _with_own_hostfile(resolved, state)
            launch = resources.of_deepspeed(launch, resolved.hostfile, variables.get("CUDA_VISIBLE_DEVICES", ""))
        case Launcher.ACCELERATE:
            settings = accelerate.read_settings(launch.flags, variables, resolved.files)
            resolved, launch = replace(resolved, settings=settings), resources.of_accelerate(launch, settings)
        case Launcher.PYTHON:
            launch = resources.of_python(replace(launch, nodes=wrapping.nodes), variables)
        case Launcher.OTHER:
            launch = replace(launch, nodes=None)
        case _:
            launch = resources.of_torchrun(launch, variables)
    return replace(resolved, launch=launch)


def _with_own_hostfile(resolved: ResolvedLaunch, state: State) -> ResolvedLaunch:
    name = resolved.launch.flags.get("hostfile", DEFAULT_HOSTFILE if resolved.files.exists(DEFAULT_HOSTFILE) else None)
    if name is None:
        return resolved
    if not is_known(name):
        return replace(resolved, hostfile=None)
    hostfile = read_hostfile(name, resolved.files)
    if hostfile and (hostfile.exists or not (state.may_have_other_files or (state.is_open and os.path.isabs(name)))):
        return replace(resolved, hostfile=hostfile)
    note = ScriptNote(NoteKind.VALUE, f"the hostfile {name}", state.location)
    return replace(resolved, hostfile=None, script_notes=(*resolved.script_notes, note))


def _elsewhere(launch: Launch, wrapping: Wrapping) -> Elsewhere | None:
    allocation = wrapping.allocation
    if allocation and not allocation.is_here and ("srun" in wrapping.names or allocation.is_to_come):
        return Elsewhere.SLURM
    if wrapping.is_remote:
        return Elsewhere.CONTAINER_OR_HOST
    if launch.hosts and "no_ssh" not in launch.flags and not any(map(may_be_this_machine, launch.hosts)):
        return Elsewhere.HOSTFILE
    return None
