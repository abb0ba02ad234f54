"""What checks return and recipes add to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial

from dsdoctor.actions import Action, Command
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Location


class Status(str, Enum):
    """In the order in which findings are reported."""

    FAIL = "fail"
    UNKNOWN = "unknown"
    WARN = "warn"
    SKIP = "skip"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Status).index(self)


class Safety(str, Enum):
    SAFE = "safe"  # Touches only dsdoctor's own files, and variables.
    CONFIRM = "confirm"  # Changes the target.
    MANUAL = "manual"  # Needs root or the user's judgement.


@dataclass(frozen=True)
class Fix:
    title: str
    commands: tuple[str, ...]
    safety: Safety

    @property
    def actions(self) -> tuple[Action, ...]:
        """What `dsdoctor fix` does for it. Nothing if it is manual, or if any of its commands is mere text."""
        carriers = [command for command in self.commands if isinstance(command, Command)]
        is_whole = self.safety is not Safety.MANUAL and len(carriers) == len(self.commands)
        return tuple(action for command in carriers for action in command.actions) if is_whole else ()


@dataclass(frozen=True)
class Proposal:
    """A fix as a recipe gives it. The engine renders its actions as shell commands, which makes it a `Fix`."""

    title: str
    steps: tuple[Action | str, ...]
    safety: Safety


def safe(title: str, *actions: Action) -> Proposal:
    return Proposal(title, actions, Safety.SAFE)


def confirm(title: str, *actions: Action) -> Proposal:
    return Proposal(title, actions, Safety.CONFIRM)


def manual(title: str, *steps: Action | str) -> Proposal:
    """Only a manual fix may have text of its own, because `dsdoctor fix` never applies one."""
    return Proposal(title, steps, Safety.MANUAL)


@dataclass(frozen=True)
class Finding:
    id: str
    status: Status
    summary: str
    evidence: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()  # The ops that it is about.
    hosts: tuple[str, ...] = ()  # The nodes that it is pinned on.
    follows: tuple[str, ...] = ()  # Problem ids that, if they fail too, make this one a mere consequence.
    values: Mapping[str, str] = field(default_factory=dict)  # For the recipe, as text: from a symptom or a plugin.
    location: Location | None = None  # In the user's files.
    needs_environment: bool = False  # Though about the job, it holds only for this interpreter and these variables.
    details: Details | None = None  # For the recipe. If None, they are read from `values`.
    is_worth_fixing: bool = False  # `dsdoctor fix` acts on it although it is only a warning.
    is_unexplained: bool = False  # Its evidence is a program's output, in which to look for a log's symptoms.
    is_from_log: bool = False
    area: str = ""  # Filled in by the engine, as are the next two.
    check: str = ""
    fixes: tuple[Fix, ...] = ()

    @property
    def is_problem(self) -> bool:
        return self.status not in (Status.PASS, Status.SKIP)


def problem(
    status: Status,
    id: str,
    summary: str,
    evidence: Iterable[str] = (),
    *,
    ops: Iterable[str] = (),
    follows: Iterable[str] = (),
    details: Details | None = None,
    values: Mapping[str, str] | None = None,
    at: Location | None = None,
    needs_environment: bool = False,
    is_worth_fixing: bool = False,
) -> Finding:
    return Finding(
        id,
        status,
        summary,
        tuple(filter(None, evidence)),
        tuple(ops),
        follows=tuple(follows),
        values=values or {},
        location=at,
        needs_environment=needs_environment,
        is_worth_fixing=is_worth_fixing,
        details=details,
    )


fail = partial(problem, Status.FAIL)
warn = partial(problem, Status.WARN)
unknown = partial(problem, Status.UNKNOWN)


def unexplained(finding: Finding) -> Finding:
    """A failure whose cause the check does not know. The engine then asks what `explain` makes of its evidence."""
    return replace(finding, is_unexplained=True)


def ok(summary: str, evidence: Iterable[str] = ()) -> Finding:
    """A pass, which takes its check's name as its id. Passes of one area share a line, so keep it short."""
    return problem(Status.PASS, "", summary, evidence)


def fail_if(needed: object) -> Status:
    """A fault that the job does not touch is only a warning."""
    return Status.FAIL if needed else Status.WARN
