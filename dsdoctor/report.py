"""The result of a check, which every format renders."""

from __future__ import annotations

import re
import shlex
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
from dsdoctor.facts.building import Proof
from dsdoctor.facts.details import Details
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, Status
from dsdoctor.knowledge.coverage import Part, not_judged
from dsdoctor.knowledge.memory import Estimate, estimates

if TYPE_CHECKING:
    from typing_extensions import Self

SOURCES = {
    OpSource.PREBUILT: "prebuilt",
    OpSource.CACHED: "JIT cache",
    OpSource.JIT: "to compile",
    OpSource.PYTHON: "Python",
    OpSource.ABSENT: "none",
}
PROOFS = {Proof.LOADED: "loaded", Proof.STEPPED: "loaded, takes a step", Proof.COMPARED: "loaded, numbers match torch"}
# Checks see all of the job's variables. A report lists only these, which bear on DeepSpeed.
REPORTED_VARIABLES = re.compile(
    r"(CUDA|NCCL|GLOO|CCL|DS|TORCH|PYTORCH|TRITON|NVCC|NVIDIA|HIP|ROCR|ROCM|CUTLASS|CUBLAS|CUBLASLT|HF|TRANSFORMERS|OMP)_.*|CXX|CC|(C|CXX|LD)FLAGS"
    r"|CPATH|CPLUS_INCLUDE_PATH|LIBRARY_PATH|LD_LIBRARY_PATH|LD_PRELOAD|MAX_JOBS"
    r"|PATH|PYTHONPATH|PYTHONHOME|TMPDIR|CONDA_PREFIX|VIRTUAL_ENV"
)


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    is_detail: bool = False  # Then the report for a terminal shows it only with -v.


def memory_table(estimates: Sequence[Estimate]) -> Table:
    rows = [
        (
            f"{each.name} (this job)" if each.is_the_jobs else each.name,
            size(each.per_gpu) if each.per_gpu else "-",
            size(each.per_host) if each.per_host else "-",
            {True: "yes", False: "no", None: "unknown"}[each.fits],
        )
        for each in estimates
    ]
    note = "Weights, gradients and Adam's state, with every weight trained. Activations are not counted."
    the_job_fits = any(each.is_the_jobs and each.fits is not False for each in estimates)
    return Table("Memory", ("Model state", "Per GPU", "Per host", "Fits here"), rows, note, is_detail=the_job_fits)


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
            state = ("built and " if op.source is OpSource.JIT else "") + PROOFS[op.proof]
        elif op.source is OpSource.JIT:
            state = "toolchain works, sources not tried" if op.untranslated else "should build"
            state += ", replacing an outdated build" if op.outdated else ""
        else:
            state = "loaded" if op.source is OpSource.PYTHON else f"not loaded before {listing(op.needs)} is built"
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
        reported = {name: value for name, value in self.facts.variables.items() if REPORTED_VARIABLES.fullmatch(name)}
        real = replace(self.facts, variables=reported)
        return replace(
            self,
            findings=tuple(_masked(finding, redactor) for finding in self.findings),
            facts=from_json(Facts, redactor.tree(to_json(real, keeps_enums=True))),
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
        return tuple(each for each in self.findings if each.is_problem)

    @property
    def advised(self) -> tuple[Finding, ...]:
        """The problems, and what was skipped but can be judged another way."""
        return tuple(each for each in self.findings if each.fixes or each.is_problem)

    @property
    def cause(self) -> Finding | None:
        """The problem to fix first, unless the verdict is `ready`."""
        return None if self.verdict is Verdict.READY else next(iter(self.problems), None)

    @property
    def headline(self) -> str:
        sentences = [self.cause.summary if self.cause else self._all_clear, self._not_judged]
        if self.cause and self.facts.job.lacks_env_file:
            sentences.append("First source ./dsdoctor.env, which is not in effect.")
        return " ".join(filter(None, sentences))

    def fix_command(self, finding: Finding) -> str:
        """The `dsdoctor fix` command for this job, if it can fix that finding."""
        would_act = finding.status is Status.FAIL or finding.is_worth_fixing
        if would_act and self.facts.python and any(fix.actions for fix in finding.fixes):
            return shlex.join(["dsdoctor", "fix", *self.facts.job.options])
        return ""

    @property
    def _not_judged(self) -> str:
        job, unseen = self.facts.job, []
        parts = [part.phrase for part in self.not_judged if part is not Part.HARDWARE]
        if parts and not self.cause:
            unseen.append(f"the job's {listing(parts, len(parts))}")
        if job.is_static and not self.cause:
            unseen.append("the environment, the machine and the data (--static)")
        elif job.elsewhere and not job.is_static:
            unseen.append(f"hardware, port and /dev/shm, because the job runs {job.elsewhere.phrase}")
        elif Part.HARDWARE in self.not_judged and not self.cause:
            unseen.append("the other nodes")
        if not job.is_static and (hidden := [f"`{note.text}`" for note in job.unseen_changes]):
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
            return "Nothing that can be checked from here stops the job."
        hides_a_fault = not job.all_ops and not all(op.works or op.name in job.possible_ops for op in self.ops)
        if hides_a_fault or not self.facts.deepspeed:
            return "Nothing that was selected fails. Other findings were left out."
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
        values={name: mask(str(value)) for name, value in finding.values.items()},
        details=finding.details and from_json(Details, redactor.tree(to_json(finding.details, keeps_enums=True))),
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
