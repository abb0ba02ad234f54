"""Small parts of fixes."""

from dataclasses import replace
from shlex import join

from dsdoctor.actions import Action, SetVariable
from dsdoctor.findings import Proposal, Safety
from dsdoctor.situation import Situation


def unset(*names: str) -> list[Action]:
    return [SetVariable(name, None) for name in names]


def python(situation: Situation, *arguments: str) -> str:
    return join([situation.python, *arguments])


def again(situation: Situation, *options: str, command: str = "check") -> str:
    """A dsdoctor command for the same job, with more options."""
    job = list(situation.job_options)
    if not job:
        job = ["--python", situation.python]
        if situation.ops and command == "check":
            job += ["--ops", ",".join(situation.ops)]
    return join(["dsdoctor", command, *options, *job])


def as_root(situation: Situation, command: str) -> str:
    return command if situation.is_root else f"sudo {command}"


def as_manual(fix: Proposal | None) -> Proposal | None:
    """For a fix that costs the user something, such as their torch, when that is not itself at fault."""
    return fix and replace(fix, safety=Safety.MANUAL)
