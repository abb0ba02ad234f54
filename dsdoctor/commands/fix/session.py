"""Plan, ask, apply and check again, until the job is ready or only manual steps are left."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from dsdoctor._util.redact import Redactor
from dsdoctor.actions import Action, Packages
from dsdoctor.changes import journal, signals
from dsdoctor.changes.errors import Obstacle, explained
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import Journal
from dsdoctor.changes.processes import Runner
from dsdoctor.commands.fix.steps import Outcome, Prepared, Step, Workplace, prepare
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
from dsdoctor.findings import Finding, Safety, Status
from dsdoctor.job import env_file
from dsdoctor.knowledge.places import may_change_python
from dsdoctor.report import Report

MOST_STEPS = 24
Agree = Callable[[Sequence[Step]], bool]
Examine = Callable[[Mapping[str, str]], Report]  # Given the job's variables.


@dataclass
class Session(ExitStack):
    python: str
    runner: Runner
    agree: Agree
    steps: list[Step] = field(default_factory=list)
    pinned: Collection[str] = ()  # Packages whose version no cure may change.
    moved_aside: list[str] = field(default_factory=list)
    _journal: Journal | None = None

    def __post_init__(self) -> None:
        super().__init__()

    @property
    def env(self) -> dict[str, str]:
        return env_file.applied(self.runner.env, self.runner.cwd)

    @property
    def journal(self) -> Journal:
        """Opened for the first change, so that a plan alone writes nothing."""
        if self._journal is None:
            self.runner = replace(self.runner, lock=self.enter_context(journal.exclusive()))
            latest = Journal.latest(self.python)
            self._journal = latest if latest and latest.interrupted else Journal.new(self.python)
        return self._journal

    def say(self, text: str) -> None:
        if self.runner.on_output:
            self.runner.on_output(text)

    def ask(self, steps: Sequence[Step]) -> bool:
        redactor = Redactor(self.runner.env)
        for step in steps:
            step.changes = [redactor.text(change) for change in step.changes]
        self.steps += steps
        return self.agree(steps)

    def recover(self, works_now: Callable[[], bool] = lambda: False) -> bool:
        """Offers to tidy up after a step that was cut short, and the run then goes on. False if it is still there.

        An environment that works, or that the user has gone on with, is never rolled back.
        """
        latest = Journal.latest(self.python)
        if not latest or not latest.interrupted:
            return True
        why = f"A run was stopped during “{latest.interrupted}”. `dsdoctor fix --undo` takes it all back."
        stands = latest.is_better_left or works_now()
        if stands:
            step = Step(
                "Keep what is installed now, and then finish", why, Safety.CONFIRM, ["remove what pip left behind"]
            )
        else:
            step = Step(
                "Roll back that step, and then finish", why, Safety.CONFIRM, ["restore its files from the copies"]
            )
        if not self.ask([step]):
            return False
        try:
            record = self.journal
            if record.interrupted and stands:
                record.let_stand()
                # Repairs of half an installation belong to it. Undoing them alone would bring the damage back.
                if record.installers_finished:
                    self._journal = Journal.new(self.python)
            elif record.interrupted:
                with signals.held_back():
                    record.roll_back()
            self._note_moved(record)
        except OSError as error:
            raise UsageError(f"cannot roll back “{latest.interrupted}”: {explained(error)}") from None
        step.outcome = Outcome.DONE
        return True

    def _note_moved(self, record: Journal) -> None:
        if record.moved_aside:
            self.say(f"Files that may be yours were in the way, and are now in {journal.aside_folder()}.")
        self.moved_aside += record.moved_aside
        record.moved_aside = []

    def take(self, prepared: Prepared, verify: Callable[[], None] | None = None) -> bool:
        step, record = prepared.step, self.journal
        self.say(f"==> {step.title}")
        try:
            with signals.as_interrupts(), record.step(step.title):
                for work in prepared.work:
                    work(self.runner, record)
                if verify:
                    verify()
        except (Obstacle, OSError) as error:
            step.stop(Outcome.ROLLED_BACK, error, Redactor(self.runner.env))
            if record.interrupted:
                raise UsageError(
                    f"“{step.title}” failed, and could not be rolled back: {step.reason}. Mend that, and run this again"
                ) from None
            self.say(f"Rolled back: {step.reason}.")
            return False
        finally:
            with suppress(OSError):  # The terminal may be gone.
                self._note_moved(record)
        step.outcome = Outcome.DONE
        return True

    def cure(self, examine: Examine, report: Report | None = None) -> Report:
        """The last report. A step that does not cure its finding is rolled back, and the next cure is tried."""
        reports, earlier = [report or examine(self.env)], len(self.steps)
        spent: set[tuple[Action, ...]] = set()
        agreed: dict[tuple[Action, ...], Prepared] = {}
        for _ in range(MOST_STEPS):
            plan = dict(self._plan(reports[-1], spent, agreed))
            new = {wanted: prepared for wanted, (_, prepared) in plan.items() if wanted not in agreed}
            if not plan or (new and not self.ask([prepared.step for prepared in new.values()])):
                break
            agreed.update(new)
            wanted, (finding, prepared) = next(iter(plan.items()))
            spent.add(wanted)

            def verify(finding: Finding = finding) -> None:
                after = examine(self.env)
                if any((each.id, each.summary) == (finding.id, finding.summary) for each in _curable(after)):
                    raise Obstacle("the fault is still there")
                reports.append(after)

            if self.take(prepared, verify) and _changes_packages(wanted):
                # They were resolved against the packages as they were.
                agreed = {each: agreed[each] for each in agreed if not _changes_packages(each)}
        else:
            return reports[-1]
        if not plan:
            self.steps[earlier:] = [step for step in self.steps[earlier:] if step.outcome is not Outcome.PLANNED]
        return reports[-1]

    def _plan(
        self, report: Report, spent: set[tuple[Action, ...]], agreed: Mapping[tuple[Action, ...], Prepared]
    ) -> Iterator[tuple[tuple[Action, ...], tuple[Finding, Prepared]]]:
        """For each fault, the least invasive cure that can be taken."""
        place = replace(
            workplace_of(report.observed or report.facts, replace(self.runner, env=self.env)), pinned=self.pinned
        )
        planned = set()
        for finding in _curable(report):
            for fix in finding.fixes:
                wanted = fix.actions
                if not wanted or wanted in spent:
                    continue
                if wanted not in planned:
                    step = Step(fix.title, finding.summary, fix.safety)
                    try:
                        yield wanted, (finding, agreed.get(wanted) or prepare(step, wanted, place))
                    except (Obstacle, OSError) as error:
                        step.stop(Outcome.REFUSED, error, Redactor(self.runner.env))
                        self.steps.append(step)
                        spent.add(wanted)
                        continue
                planned.add(wanted)
                break


def _changes_packages(wanted: tuple[Action, ...]) -> bool:
    return any(isinstance(action, Packages) for action in wanted)


def _curable(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.status is Status.FAIL or finding.is_worth_fixing]


def workplace_of(facts: Facts, runner: Runner) -> Workplace:
    python = facts.python
    if python is None:
        return Workplace(None, runner)
    path = tuple(entry for entry in python.path if entry != facts.target.workdir)
    environment = Environment(python.executable, python.version, python.prefix, python.site_packages, path)
    return Workplace(environment, runner, may_change_python(python.kind, facts.machine.places if facts.machine else ()))
