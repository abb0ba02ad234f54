"""Finds the launch commands in a script or a command line."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from dsdoctor._util.redact import Redactor
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Launcher, Location, NoteKind
from dsdoctor.job import line_ends
from dsdoctor.job.files import Files, why_unreadable
from dsdoctor.job.launchers import ParsedCommand, parse_command
from dsdoctor.job.shell import slurm
from dsdoctor.job.shell.control import Leave
from dsdoctor.job.shell.interpreter import Invocation, Shell, shell_named_in
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.wrappers import Wrapping
from dsdoctor.knowledge.launchers import FRONT_ENDS, TRAINS_NOTHING

MOST_LAUNCHES = 32


class FoundLaunches(NamedTuple):
    invocations: list[Invocation]
    assigned: dict[str, str]  # The variables that the script sets, exported or not.
    secrets: set[tuple[str, str]]  # The secrets among them, including values that were replaced later.


def in_script(name: str, arguments: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> FoundLaunches:
    try:
        text = Files(cwd, cwd).script(name)
    except OSError as error:
        raise UsageError(f"--script: cannot read {name}: {why_unreadable(error)}") from None
    if name.endswith(".py"):
        raise UsageError(f"--script: {name} is not a shell script; put its launch command after --")
    if "\0" in text:
        raise UsageError(f"--script: {name} is not a shell script in UTF-8")
    is_submitted = slurm.directives(text) and "SLURM_JOB_ID" not in env

    def follow(shell: Shell) -> None:
        shell.state.arguments = [name, *arguments]
        # People start a script with bash, whatever its first line says, but sbatch follows that line.
        shell_name = shell_named_in(text)
        if shell_name == "sh" and not is_submitted:
            shell_name = "bash"
        shell.run_script(name, text, {} if is_submitted else None, shell_name)

    return _find(follow, name, env, cwd, is_open, any_program=False)


def in_command(words: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> FoundLaunches:
    is_one_string = len(words) == 1 and not os.path.exists(os.path.join(cwd, words[0]))

    def follow(shell: Shell) -> object:
        return shell.run_text(words[0]) if is_one_string else shell.run_words(words)

    return _find(follow, "the command", env, cwd, is_open, any_program=True)


def without_a_shell(words: list[str], env: Mapping[str, str], cwd: str, is_open: bool, at: Location) -> Invocation:
    state = State.of(cwd, env, is_open)
    state.location = at
    return Invocation(words, state, Wrapping(slurm.current_allocation(state)), shlex.join(words))


def _find(
    follow: Callable[[Shell], object],
    source_name: str,
    env: Mapping[str, str],
    cwd: str,
    is_open: bool,
    any_program: bool,
) -> FoundLaunches:
    for stops_at_exit in (True, False):
        choice = _Choice(any_program and not stops_at_exit)
        shell = Shell(State.of(cwd, env, is_open), choice.consider, stops_at_exit)
        try:
            with suppress(Leave):
                follow(shell)
        except RecursionError:
            raise UsageError(f"{source_name} is nested too deeply to follow") from None
        if launches := choice.chosen():
            if any(note.kind is NoteKind.LINE_ENDS for launch in launches for note in launch.state.script_notes):
                as_saved = _Choice(any_program and not stops_at_exit)
                with suppress(Leave, RecursionError, UsageError):
                    follow(Shell(State.of(cwd, env, is_open), as_saved.consider, stops_at_exit, line_ends.KEPT))
                line_ends.judge(launches, as_saved.chosen())
            return FoundLaunches(launches, shell.assignments.latest, shell.assignments.secrets)
    # A syntax error may hide the launch command. Then that error is what the user needs to see.
    if any(note.kind is NoteKind.STOPS for note in shell.state.script_notes):
        script = Invocation(["bash", source_name], shell.state, Wrapping(), shlex.join(["bash", source_name]))
        return FoundLaunches([script], shell.assignments.latest, shell.assignments.secrets)
    message = f"{source_name} reaches no deepspeed, torchrun, accelerate or python command"
    notes = shell.state.script_notes
    if notes and notes[-1].kind is not NoteKind.EXIT:
        message += f"; could not follow {notes[-1].text}"
    if not any_program:
        message += ". If the script needs arguments, put them after --"
    raise UsageError(Redactor(env, shell.assignments.secrets).text(message))


class _Likelihood(IntEnum):
    """How likely it is that a command with no launcher is the job."""

    ANY_PROGRAM = 0
    PYTHON_SCRIPT = 1
    TRAINING_SCRIPT = 2


class _Choice:
    """Chooses the commands that use a launcher or name DeepSpeed. If there is none, it chooses the likeliest other."""

    def __init__(self, any_program: bool) -> None:
        self._any_program = any_program
        self._launches: dict[int, Invocation] = {}  # The key is a hash of the words, folder and variables.
        self._past_the_limit: dict[int, Location | None] = {}
        self._last: dict[_Likelihood, Invocation] = {}  # The last of each kind of other command.

    def consider(self, invocation: Invocation) -> None:
        words, state = invocation.words, invocation.state
        command = parse_command(words)
        if _is_a_launch(words, command):
            state.budget.spend(len(state.exported) // 50)
            key = hash((*words, state.cwd, frozenset(state.environment().items())))
            if key in self._launches or len(self._launches) < MOST_LAUNCHES:
                self._launches[key] = invocation.kept()
            else:
                self._past_the_limit.setdefault(key, state.location)
        elif command.launcher is Launcher.PYTHON and command.script not in ("", "-", "-c", "pip", "venv"):
            is_training = "train" in " ".join(words[:3])
            self._last[_Likelihood.TRAINING_SCRIPT if is_training else _Likelihood.PYTHON_SCRIPT] = invocation.kept()
        elif self._any_program:
            self._last[_Likelihood.ANY_PROGRAM] = invocation.kept()

    def chosen(self) -> list[Invocation]:
        launches = list(self._launches.values())
        if left := list(self._past_the_limit.values()):
            launches[0].state.note(NoteKind.LAUNCHES, str(len(left)), left[0])
        if not launches and self._last:
            return [self._last[max(self._last)]]
        return launches


def _is_a_launch(words: list[str], command: ParsedCommand) -> bool:
    if {"--help", "-h", "--version"} & set(words[1:3]):
        return False
    names_deepspeed = any(word.startswith(("--deepspeed", "--ds_config")) for word in command.arguments)
    is_front_end = os.path.basename(words[0]) in FRONT_ENDS and "".join(words[1:2]) not in TRAINS_NOTHING
    return command.launcher not in (Launcher.PYTHON, Launcher.OTHER) or names_deepspeed or is_front_end
