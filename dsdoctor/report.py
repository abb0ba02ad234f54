"""The result of a check, which every format renders."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.phrases import listing, size
from dsdoctor._util.records import from_json, to_json
from dsdoctor._util.redact import Redactor
from dsdoctor.actions import Command
from dsdoctor.facts import Facts, Job, Op
from dsdoctor.findings import Finding, Status
from dsdoctor.knowledge.coverage import Part, not_judged
from dsdoctor.knowledge.memory import Estimate, estimates

if TYPE_CHECKING:
    from typing_extensions import Self

SOURCES = {"prebuilt": "prebuilt", "cached": "JIT cache", "jit": "to compile", "python": "Python", "absent": "none"}
PROOFS = {"loaded": "loaded", "stepped": "loaded, takes a step", "compared": "loaded, numbers match torch"}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def memory_table(estimates: Sequence[Estimate]) -> Table:
    rows = [
        (
            each.name + " (this job)" * each.is_the_jobs,
            size(each.per_gpu) if each.per_gpu else "-",
            size(each.per_host) if each.per_host else "-",
            {True: "yes", False: "no", None: "not known"}[each.fits],
        )
        for each in estimates
    ]
    note = "Weights, gradients and Adam's state, with every weight trained. Activations are not counted."
    return Table("Memory", ("Model state", "Per GPU", "Per host", "Fits here"), rows, note)


class Verdict(str, Enum):
    READY = "ready"
    BLOCKED = "blocked"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, statuses: Iterable[Status], strict: bool = False) -> Verdict:
        found = set(statuses)
        if Status.FAIL in found or (strict and Status.WARN in found):
            return cls.BLOCKED
        return cls.UNKNOWN if Status.UNKNOWN in found else cls.READY


@dataclass(frozen=True)
class OpState:
    """A row of the table of ops. It claims only what was tried."""

    name: str
    source: str
    state: str
    works: bool
    blocked_by: tuple[str, ...] = ()

    @classmethod
    def of(cls, op: Op, blocked_by: tuple[str, ...], broken: bool) -> OpState:
        if blocked_by or broken:
            state = f"blocked by {listing(blocked_by)}" if blocked_by else "not usable here"
        elif op.proof:
            state = ("built and " if op.source == "jit" else "") + PROOFS[op.proof]
        elif op.source == "jit":
            state = "toolchain works, sources not tried" if op.untranslated else "should build"
            state += ", replacing an outdated build" if op.outdated else ""
        else:
            state = "loaded" if op.source == "python" else f"not loaded before {listing(op.needs)} is built"
        return cls(op.name, SOURCES[op.source], state, not (blocked_by or broken), blocked_by)


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    findings: tuple[Finding, ...]  # Root cause first.
    ops: tuple[OpState, ...]
    facts: Facts
    # Where the target is, unmasked, for the commands that change it.
    observed: Facts | None = field(default=None, kw_only=True, repr=False, compare=False)

    def masked(self, redactor: Redactor) -> Self:
        """As it may be shown or stored. The actions behind its fixes keep their real values."""
        real = self.facts
        return replace(
            self,
            findings=tuple(_masked(finding, redactor) for finding in self.findings),
            facts=from_json(Facts, redactor.tree(to_json(real))),
            observed=Facts(Job(), real.target, machine=real.machine, python=real.python),
        )

    @property
    def not_judged(self) -> tuple[Part, ...]:
        return not_judged(self.facts)

    @property
    def exit_status(self) -> int:
        return {Verdict.READY: 0, Verdict.BLOCKED: 1, Verdict.UNKNOWN: 3}[self.verdict]

    @property
    def problems(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.status not in (Status.PASS, Status.SKIP))

    @property
    def advised(self) -> tuple[Finding, ...]:
        """The problems, and what was skipped but can be judged another way."""
        return tuple(each for each in self.findings if each.fixes or each.status not in (Status.PASS, Status.SKIP))

    @property
    def cause(self) -> Finding | None:
        """The thing to mend first, unless the verdict is `ready`."""
        return None if self.verdict is Verdict.READY else next(iter(self.problems), None)

    @property
    def headline(self) -> str:
        reminder = "First source ./dsdoctor.env, which is not in effect." * self.facts.job.lacks_env_file
        said = self.cause.summary if self.cause else self._all_clear
        return " ".join(filter(None, [said, self._not_judged, reminder * bool(self.cause)]))

    @property
    def _not_judged(self) -> str:
        job, unseen = self.facts.job, []
        parts = [part.phrase for part in self.not_judged if part is not Part.HARDWARE]
        if parts and not self.cause:
            unseen.append(f"the job's {listing(parts, len(parts))}")
        if job.is_static and not self.cause:
            unseen.append("the environment, the machine and the data (--static)")
        elif job.elsewhere and not job.is_static:
            unseen.append(f"hardware, port and /dev/shm, as the job runs {job.elsewhere}")
        elif Part.HARDWARE in self.not_judged and not self.cause:
            unseen.append("the other nodes")
        if not job.is_static and (hidden := [f"`{gap.text}`" for gap in job.unseen_changes]):
            unseen.append(f"what depends on {listing(hidden)}")
        return f"Not judged: {'; '.join(unseen)}." if unseen else ""

    @property
    def _all_clear(self) -> str:
        job = self.facts.job
        has_config = Part.CONFIG not in self.not_judged
        if job.is_static:
            read = [name for name, was_read in (("the config", has_config), ("the command", job.launch)) if was_read]
            return f"Nothing in {' or '.join(read) or 'what was given'} stops the job."
        if job.elsewhere or job.unseen_changes:
            return "Nothing that can be judged from here stops the job."
        hides_a_fault = not job.all_ops and not all(op.works or op.name in job.possible_ops for op in self.ops)
        if hides_a_fault or not self.facts.deepspeed:
            return "Nothing that was selected fails; other findings were left out."
        accelerator = self.facts.deepspeed.accelerator
        if job.launch and not has_config:
            return f"This environment can train on the {accelerator} accelerator, and nothing in the command stops it."
        if job.trains:
            return f"Training should start here, on the {accelerator} accelerator."
        return f"{listing(op.name for op in self.ops if op.works)} should load here."

    @property
    def memory(self) -> tuple[Estimate, ...]:
        """For the job's model, in each ZeRO stage and offload."""
        return estimates(self.facts)

    @property
    def tables(self) -> list[Table]:
        return [memory_table(self.memory)] if self.memory else []

    @property
    def footnotes(self) -> dict[str, str]:
        return {"Target": f"{self.facts.target.python} ({self.facts.target.chosen_by})"}

    def joined_with(self, others: Sequence[Report]) -> Report:
        """For a script with several launches: the worst one's report, with the problems of all."""
        if not others:
            return self
        reports = [self, *others]
        worst = min(reports, key=lambda each: [Verdict.BLOCKED, Verdict.UNKNOWN, Verdict.READY].index(each.verdict))
        findings = [*worst.findings, *(finding for report in reports for finding in report.problems)]
        distinct = {(each.id, each.summary): each for each in findings}.values()
        return replace(worst, findings=tuple(sorted(distinct, key=lambda each: each.status.rank)))

    def raise_unless_ready(self) -> None:
        if self.verdict is not Verdict.READY:
            raise NotReady(self)

    def to_json(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        fields = ("id", "status", "summary", "evidence", "fixes", "area", "check", "ops", "hosts", "location")
        return {
            "schema": SCHEMA,
            "verdict": self.verdict.value,
            "not_judged": [part.value for part in self.not_judged],
            "findings": [{name: to_json(getattr(each, name)) for name in fields} for each in self.findings],
            "ops": to_json(self.ops),
            "memory": to_json(self.memory),
            "facts": to_json(self.facts),
        }


def _masked(finding: Finding, redactor: Redactor) -> Finding:
    mask, at = redactor.text, finding.location

    def command(text: str) -> str:
        return Command(mask(text), *text.actions) if isinstance(text, Command) else mask(text)

    return replace(
        finding,
        summary=mask(finding.summary),
        evidence=tuple(map(mask, finding.evidence)),
        values={name: "\0".join(map(mask, str(value).split("\0"))) for name, value in finding.values.items()},
        location=at and replace(at, file=mask(at.file)),
        fixes=tuple(
            replace(fix, title=mask(fix.title), commands=tuple(map(command, fix.commands))) for fix in finding.fixes
        ),
    )


class NotReady(RuntimeError):
    """The verdict was `blocked` or `unknown`. `report` holds the rest."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.verdict.value}: {self.report.headline}"
