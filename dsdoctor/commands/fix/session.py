"""Plan, ask, apply and check again, until the job is ready or only manual steps are left."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dsdoctor._util.redact import Redactor
from dsdoctor.actions import Action, Packages
from dsdoctor.changes import journal, signals
from dsdoctor.changes.errors import Obstacle, explained
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import Journal
from dsdoctor.changes.log_file import LogFile
from dsdoctor.changes.processes import Runner
from dsdoctor.commands.fix.steps import Outcome, Prepared, Step, Workplace, prepare
from dsdoctor.commands.fix.watcher import Watcher
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
from dsdoctor.findings import Finding, Safety, Status
from dsdoctor.job import env_file
from dsdoctor.knowledge.places import may_change_python
from dsdoctor.report import Report

MOST_STEPS = 24
Agree = Callable[[Sequence[Step]], bool]
Examine = Callable[[Mapping[str, str]], Report]  # It checks the job with the given variables.
Actions = tuple[Action, ...]  # These identify a fix from one report to the next.


@dataclass
class Session(ExitStack):
    python: str
    runner: Runner
    agree: Agree
    steps: list[Step] = field(default_factory=list)
    pinned: Collection[str] = ()  # No fix may change the version of these packages.
    moved_aside: list[str] = field(default_factory=list)
    _journal: Journal | None = None
    _log: LogFile | None = None

    def __post_init__(self) -> None:
        super().__init__()
        on_output = self.runner.on_output
        self._watcher = on_output if isinstance(on_output, Watcher) else Watcher(on_output)
        self.callback(self._watcher.release_screen)

    @property
    def env(self) -> dict[str, str]:
        return env_file.applied(self.runner.env, self.runner.cwd)

    @property
    def journal(self) -> Journal:
        """It is opened for the first change, so that a plan alone writes nothing."""
        if self._journal is None:
            self.runner = replace(self.runner, lock=self.enter_context(journal.exclusive()))
            latest = Journal.latest(self.python)
            self._journal = latest if latest and latest.interrupted else Journal.new(self.python)
        return self._journal

    @property
    def log_path(self) -> str:
        """It is empty until a step has started."""
        return self._log.path if self._log else ""

    def _write_log(self, text: str) -> None:
        if self._log is None:
            self._log = LogFile("steps-", Redactor(self.runner.env).joined([Redactor(self.env)]))
            self.callback(self._log.close)
        self._log.write(text)

    def _on_installer_output(self, line: str) -> None:
        self._write_log(line)
        self._watcher.installer_wrote(line)

    def say(self, text: str) -> None:
        self._watcher(text)

    def ask(self, steps: Sequence[Step]) -> bool:
        redactor = Redactor(self.runner.env)
        for step in steps:
            step.changes = [redactor.text(change) for change in step.changes]
        self.steps += steps
        self._watcher.release_screen()
        if not self.agree(steps):
            return False
        self._watcher.plan_agreed(steps)
        return True

    def recover(self, works_now: Callable[[], bool] = lambda: False) -> bool:
        """Offers to clean up after an interrupted step. Returns False if the user declines.

        An environment that works, or that the user has changed since, is never rolled back.
        """
        latest = Journal.latest(self.python)
        if not latest or not latest.interrupted:
            return True
        why = f"A run was stopped during “{latest.interrupted}”. `dsdoctor fix --undo` undoes that run."
        stands = latest.is_better_left or works_now()
        if stands:
            step = Step(
                "Keep what is installed now, then continue", why, Safety.CONFIRM, ["remove what pip left behind"]
            )
        else:
            step = Step(
                "Roll back the interrupted step, then continue",
                why,
                Safety.CONFIRM,
                ["restore its files from the backup"],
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
            self.say(f"Files that may be yours were moved to {journal.aside_folder()}.")
        self.moved_aside += record.moved_aside
        record.moved_aside = []

    def take(self, prepared: Prepared, verify: Callable[[], None] | None = None) -> bool:
        """Runs the step and then `verify`. If either fails, the step is rolled back and the result is False."""
        step, record = prepared.step, self.journal
        self._write_log(f"==> {step.title}")
        self._watcher.step_started(step)
        try:
            with signals.as_interrupts(), record.step(step.title):
                self._do_work(prepared, record, verify)
            step.outcome = Outcome.DONE
        except (Obstacle, OSError) as error:
            step.stop(Outcome.ROLLED_BACK, error, Redactor(self.runner.env))
            self._write_log(f"The step failed: {step.reason}.")
            if record.interrupted:
                step.outcome = Outcome.PLANNED  # It must not be shown as rolled back.
                raise self._rollback_failed(step) from None
        finally:
            with suppress(OSError):  # The terminal may be gone.
                self._note_moved(record)
        self._watcher.step_ended(step)
        return step.outcome is Outcome.DONE

    def _do_work(self, prepared: Prepared, record: Journal, verify: Callable[[], None] | None) -> None:
        runner = replace(self.runner, on_output=self._on_installer_output)
        parts = len(prepared.work) + (1 if verify else 0)
        for finished, work in enumerate(prepared.work, 1):
            work(runner, record)
            self._watcher.step_advanced(finished / parts)
        if verify:
            verify()

    def _rollback_failed(self, step: Step) -> UsageError:
        message = (
            f"“{step.title}” failed and could not be rolled back: {step.reason}. Fix that, then run this command again"
        )
        if self.log_path:
            message += f". Full log: {self.log_path}"
        return UsageError(message)

    def apply_fixes(self, examine: Examine, report: Report | None = None) -> Report:
        """Applies fixes until none is left, and returns the last report.

        A step that does not remove its finding is rolled back, and the next fix for that finding is tried.
        """
        reports, earlier_steps = [report or examine(self.env)], len(self.steps)
        tried: set[Actions] = set()
        agreed: dict[Actions, Prepared] = {}

        def verify(finding: Finding) -> None:
            after = examine(self.env)
            if any((left.id, left.summary) == (finding.id, finding.summary) for left in _findings_to_fix(after)):
                raise Obstacle("the problem is still there")
            reports.append(after)

        for _ in range(MOST_STEPS):
            plan = self._plan(reports[-1], tried, agreed)
            if not plan:
                # The steps that are still waiting are no longer needed.
                own_steps = self.steps[earlier_steps:]
                self.steps[earlier_steps:] = [step for step in own_steps if step.outcome is not Outcome.PLANNED]
                break
            new = {actions: prepared for actions, (_, prepared) in plan.items() if actions not in agreed}
            if new and not self.ask([prepared.step for prepared in new.values()]):
                break
            agreed.update(new)
            actions, (finding, prepared) = next(iter(plan.items()))
            tried.add(actions)
            if self.take(prepared, partial(verify, finding)) and _changes_packages(actions):
                # The other package changes were resolved against the old packages, so they are planned again.
                agreed = {other: agreed[other] for other in agreed if not _changes_packages(other)}
        return reports[-1]

    def _plan(
        self, report: Report, tried: set[Actions], agreed: Mapping[Actions, Prepared]
    ) -> dict[Actions, tuple[Finding, Prepared]]:
        """Chooses for each problem the first fix that can be applied, which is the one that changes least."""
        place = workplace_of(report.observed or report.facts, replace(self.runner, env=self.env))
        place = replace(place, pinned=self.pinned)
        plan: dict[Actions, tuple[Finding, Prepared]] = {}
        for finding in _findings_to_fix(report):
            for fix in finding.fixes:
                if not fix.actions or fix.actions in tried:
                    continue
                if fix.actions in plan:
                    break
                step = Step(fix.title, finding.summary, fix.safety)
                try:
                    plan[fix.actions] = finding, agreed.get(fix.actions) or prepare(step, fix.actions, place)
                    break
                except (Obstacle, OSError) as error:
                    step.stop(Outcome.REFUSED, error, Redactor(self.runner.env))
                    self.steps.append(step)
                    tried.add(fix.actions)
        return plan


def _changes_packages(actions: Actions) -> bool:
    return any(isinstance(action, Packages) for action in actions)


def _findings_to_fix(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if finding.status is Status.FAIL or finding.is_worth_fixing]


def workplace_of(facts: Facts, runner: Runner) -> Workplace:
    python = facts.python
    if python is None:
        return Workplace(None, runner)
    path = tuple(entry for entry in python.path if entry != facts.target.workdir)
    environment = Environment(python.executable, python.version, python.prefix, python.site_packages, path)
    return Workplace(environment, runner, may_change_python(python.kind, facts.machine.places if facts.machine else ()))
