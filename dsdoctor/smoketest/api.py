"""`dsdoctor.smoke`, which the command of that name is a thin layer over."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from dsdoctor import DEFAULT_PATIENCE
from dsdoctor.api import DEFAULT_TIMEOUT, LONGEST_TIMEOUT, observe, validate_timeout
from dsdoctor.errors import UsageError
from dsdoctor.gather.collect import Collection, Settings
from dsdoctor.job import Job
from dsdoctor.plan import JobOptions, Plan, StrPath, make_plans
from dsdoctor.smoketest.trial_job import make_trial_job, refuse_unless_it_runs_here
from dsdoctor.target import working_folder

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dsdoctor.report import Report


def smoke(
    *,
    python: StrPath | None = None,
    timeout: float = DEFAULT_PATIENCE,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_stage: Callable[[str], None] | None = None,
    **job: Unpack[JobOptions],
) -> Report:
    """Train a tiny model through the job's launcher, config and ranks. It prints nothing.

    A stage that makes no progress for `timeout` seconds fails. Of a script's launches, the first is tried.
    """
    if sys.platform != "linux":
        raise UsageError("smoke works only on Linux")
    validate_timeout(timeout)
    plan = make_plans(Job(), job, python, dict(os.environ if env is None else env), working_folder(cwd))[0]
    refuse_unless_it_runs_here(plan)
    facts, registry = observe(_Smoke(plan, Settings(DEFAULT_TIMEOUT, on_stage=on_stage), timeout))
    from dsdoctor.smoketest.report import judge_smoke

    return judge_smoke(facts, registry, plan.redactor)


class _Smoke(Collection):
    """The tiny job first. Only if it fails, or cannot start, is the environment examined for the cause."""

    def __init__(self, plan: Plan, settings: Settings, patience: float) -> None:
        super().__init__(plan, settings)
        self._patience = patience

    def _work(self) -> None:
        if self._can_start():
            self._run()
        if self._facts.get("smoke", {}).get("outcome") != "passed":
            super()._work()

    def _can_start(self) -> bool:
        """The job's own readers would refuse these, and our script is not read by them."""
        config, launch = self._job.config, self._job.launch
        is_refused = config and any(
            config.written is None or (each.kind, config.reader) in (("not-json", "json"), ("duplicate", "deepspeed"))
            for each in config.remarks
        )
        has_launcher = not launch or launch.launcher == "other" or (launch.found and not launch.refusals)
        return bool(has_launcher and not is_refused and self._is_genuine("torch") and self._is_genuine("deepspeed"))

    def _run(self) -> None:
        folder = os.path.join(self._env.get("TMPDIR") or tempfile.gettempdir(), f"dsdoctor-smoke-{os.urandom(6).hex()}")
        trial = make_trial_job(self._plan, os.path.abspath(folder))
        request: dict[str, Any] = {**vars(trial), "patience": self._patience, "scratch_in": self._scratch_places()}
        self._finish(self._start("smoke", timeout=LONGEST_TIMEOUT, **request))
