"""The launch commands in a script or a command line."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dsdoctor._util.redact import Redactor
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Launcher, Location, NoteKind
from dsdoctor.job import line_ends
from dsdoctor.job.files import Files, why_unreadable
from dsdoctor.job.launchers import Command, parse_command
from dsdoctor.job.shell import slurm
from dsdoctor.job.shell.control import Leave
from dsdoctor.job.shell.interpreter import Invocation, Shell, shell_named_in
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.wrappers import Wrapping
from dsdoctor.knowledge.launchers import FRONT_ENDS, TRAINS_NOTHING

MOST_LAUNCHES = 32


class Found(NamedTuple):
    invocations: list[Invocation]
    assigned: dict[str, str]  # On the way, exported or not.
    secrets: set[tuple[str, str]]  # Among those, and the values that they had before.


def in_script(name: str, arguments: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> Found:
    try:
        text = Files(cwd, cwd).script(name)
    except OSError as error:
        raise UsageError(f"--script: cannot read {name}: {why_unreadable(error)}") from None
    if "\0" in text or name.endswith(".py"):
        hint = "; put its launch command after --" if name.endswith(".py") else ""
        raise UsageError(f"--script: {name} is not a shell script in UTF-8{hint}")
    is_submitted = slurm.directives(text) and "SLURM_JOB_ID" not in env

    def follow(shell: Shell) -> None:
        shell.state.arguments = [name, *arguments]
        # People start a script with bash, whatever its first line says, but sbatch goes by that line.
        named = shell_named_in(text)
        shell.run_script(
            name, text, {} if is_submitted else None, "bash" if named == "sh" and not is_submitted else named
        )

    return _find(follow, name, env, cwd, is_open, any_program=False)


def in_command(words: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> Found:
    is_one_string = len(words) == 1 and not os.path.exists(os.path.join(cwd, words[0]))

    def follow(shell: Shell) -> object:
        return shell.run_text(words[0]) if is_one_string else shell.run_words(words)

    return _find(follow, "the command", env, cwd, is_open, any_program=True)


def without_a_shell(words: list[str], env: Mapping[str, str], cwd: str, is_open: bool, at: Location) -> Invocation:
    state = State.of(cwd, env, is_open)
    state.location = at
    return Invocation(words, state, Wrapping(slurm.current_allocation(state)), shlex.join(words))


def _find(
    follow: Callable[[Shell], object], what: str, env: Mapping[str, str], cwd: str, is_open: bool, any_program: bool
) -> Found:
    for stops_at_exit in (True, False):
        choice = _Choice(any_program and not stops_at_exit)
        shell = Shell(State.of(cwd, env, is_open), choice.consider, stops_at_exit)
        try:
            with suppress(Leave):
                follow(shell)
        except RecursionError:
            raise UsageError(f"{what} is nested too deeply to follow") from None
        if launches := choice.chosen():
            if any(note.kind is NoteKind.LINE_ENDS for each in launches for note in each.state.script_notes):
                as_saved = _Choice(any_program and not stops_at_exit)
                with suppress(Leave, RecursionError, UsageError):
                    follow(Shell(State.of(cwd, env, is_open), as_saved.consider, stops_at_exit, line_ends.KEPT))
                line_ends.judge(launches, as_saved.chosen())
            return Found(launches, shell.assignments.latest, shell.assignments.secrets)
    if any(
        note.kind is NoteKind.STOPS for note in shell.state.script_notes
    ):  # A syntax error may hide the launch, and is the cause.
        script = Invocation(["bash", what], shell.state, Wrapping(), shlex.join(["bash", what]))
        return Found([script], shell.assignments.latest, shell.assignments.secrets)
    reasons = "".join(
        f"; could not follow {note.text}" for note in shell.state.script_notes[-1:] if note.kind is not NoteKind.EXIT
    )
    hint = "" if any_program else ". Any arguments that it needs go after --"
    said = f"{what} reaches no deepspeed, torchrun, accelerate or python command{reasons}{hint}"
    raise UsageError(Redactor(env, shell.assignments.secrets).text(said))


class _Choice:
    """The commands through a launcher, or that name DeepSpeed. Others are preparation, unless they are all there is."""

    def __init__(self, any_program: bool) -> None:
        self._any_program = any_program
        self._launches: dict[int, Invocation] = {}  # By a hash of what tells them apart.
        self._past_the_limit: dict[int, Location | None] = {}
        self._last: dict[int, Invocation] = {}  # Of the others, by how likely each kind is to be the job.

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
            self._last[2 if "train" in " ".join(words[:3]) else 1] = invocation.kept()
        elif self._any_program:
            self._last[0] = invocation.kept()

    def chosen(self) -> list[Invocation]:
        launches = list(self._launches.values())
        if left := list(self._past_the_limit.values()):
            launches[0].state.note(NoteKind.LAUNCHES, str(len(left)), left[0])
        return launches or [self._last[kind] for kind in sorted(self._last)[-1:]]


def _is_a_launch(words: list[str], command: Command) -> bool:
    if {"--help", "-h", "--version"} & set(words[1:3]):
        return False
    names_deepspeed = any(word.startswith(("--deepspeed", "--ds_config")) for word in command.arguments)
    is_front_end = os.path.basename(words[0]) in FRONT_ENDS and "".join(words[1:2]) not in TRAINS_NOTHING
    return command.launcher not in (Launcher.PYTHON, Launcher.OTHER) or names_deepspeed or is_front_end
