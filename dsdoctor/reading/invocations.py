"""The launch commands in a script or a command line."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from dsdoctor.errors import UsageError
from dsdoctor.knowledge.launchers import FRONT_ENDS
from dsdoctor.reading import slurm
from dsdoctor.reading.files import Files, why_unreadable
from dsdoctor.reading.launchers import parse_command
from dsdoctor.reading.shell.flow import Leave
from dsdoctor.reading.shell.interpreter import Invocation, Shell
from dsdoctor.reading.shell.lexer import ASSIGNMENT
from dsdoctor.reading.shell.state import State
from dsdoctor.redact import Redactor

Found = tuple[list[Invocation], list[tuple[str, str]]]  # With every assignment on the way.


def in_script(name: str, arguments: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> Found:
    try:
        text = Files(cwd, cwd).read(name, "script").removeprefix("\ufeff")
    except OSError as error:
        raise UsageError(f"--script: cannot read {name}: {why_unreadable(error)}") from None
    if "\0" in text or name.endswith(".py"):
        hint = "; put its launch command after --" if name.endswith(".py") else ""
        raise UsageError(f"--script: {name} is not a shell script in UTF-8{hint}")
    is_submitted = slurm.directives(text) and "SLURM_JOB_ID" not in env

    def follow(shell: Shell) -> None:
        shell.state.arguments = [name, *arguments]
        shell.run_script(name, text, {} if is_submitted else None)

    return _find(follow, name, env, cwd, is_open, any_program=False)


def in_command(words: Sequence[str], env: Mapping[str, str], cwd: str, is_open: bool) -> Found:
    is_one_string = len(words) == 1 and not os.path.exists(os.path.join(cwd, words[0]))
    leading = ["env"] * bool(list(takewhile(ASSIGNMENT.fullmatch, words)))

    def follow(shell: Shell) -> None:
        if is_one_string:
            shell.run_text(words[0])
        else:
            shell.written = shlex.join(words)
            shell.run_command([*leading, *words])

    return _find(follow, "the command", env, cwd, is_open, any_program=True)


def _find(
    follow: Callable[[Shell], None], what: str, env: Mapping[str, str], cwd: str, is_open: bool, any_program: bool
) -> Found:
    for stops_at_exit in (True, False):
        shell = Shell(State(cwd, {name: [value] for name, value in env.items()}, set(env), is_open=is_open))
        shell.stops_at_exit = stops_at_exit
        try:
            follow(shell)
        except Leave:
            pass
        except RecursionError:
            raise UsageError(f"{what} is nested too deeply to follow") from None
        if launches := _launches(shell.invocations) or shell.invocations[-1:] * (any_program and not stops_at_exit):
            return launches, shell.assigned
    reasons = "".join(f"; could not follow {gap.text}" for gap in shell.state.gaps[-1:] if gap.kind != "exit")
    hint = "" if any_program else ". Any arguments that it needs go after --"
    said = f"{what} reaches no deepspeed, torchrun, accelerate or python command{reasons}{hint}"
    raise UsageError(Redactor(env, shell.assigned).text(said))


def _launches(invocations: list[Invocation]) -> list[Invocation]:
    """Those through a launcher, or that name DeepSpeed. Other Python is preparation, unless it is all there is."""
    sure, python = [], []
    for each in invocations:
        command, name = parse_command(each.words), os.path.basename(each.words[0])
        names_deepspeed = any(word.startswith(("--deepspeed", "--ds_config")) for word in command.arguments)
        asks_for_help = {"--help", "-h", "--version"} & set(each.words[1:3])
        is_front_end = name in FRONT_ENDS and not {"export", "preprocess", "merge-lora", "env", "vllm-serve"} & set(
            each.words[1:2]
        )
        if not asks_for_help and (command.launcher not in ("python", "other") or names_deepspeed or is_front_end):
            sure.append(each)
        elif command.launcher == "python" and command.script not in ("", "-", "-c", "pip", "venv"):
            python.append(each)
    trains = [each for each in python if "train" in " ".join(each.words[:3])]
    return sure or (trains or python)[-1:]
