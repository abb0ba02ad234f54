"""One run of the tiny job."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from dsdoctor.commands.check import LONGEST_TIMEOUT
from dsdoctor.commands.smoke.trial_command import NodeLayout
from dsdoctor.commands.smoke.trial_job import make_trial_job
from dsdoctor.facts.job import ConfigFaultKind, ConfigReader, Launcher
from dsdoctor.facts.training import SmokeOutcome
from dsdoctor.job.plan import Plan
from dsdoctor.probing.collect import Collection, Settings


def new_folder(parent: str) -> str:
    return os.path.abspath(os.path.join(parent, f"dsdoctor-smoke-{os.urandom(6).hex()}"))


def outcome_in(facts: dict[str, Any]) -> SmokeOutcome | None:
    """Returns None if the tiny job did not run."""
    return SmokeOutcome(facts["smoke"]["outcome"]) if "smoke" in facts else None


# Each fault of a config file, with the parser that rejects it.
REJECTED_FAULTS = (
    (ConfigFaultKind.NOT_JSON, ConfigReader.STRICT_JSON),
    (ConfigFaultKind.DUPLICATE_KEY, ConfigReader.HJSON),
)


class Smoke(Collection):
    """Runs the tiny job first, and examines the environment only if that job fails or cannot start."""

    def __init__(self, plan: Plan, settings: Settings, patience: float, layout: NodeLayout | None = None) -> None:
        super().__init__(plan, settings)
        self._patience, self._layout = patience, layout

    def _work(self) -> None:
        if self._can_start():
            self._run()
        if outcome_in(self._facts) is not SmokeOutcome.PASSED and not self._layout:
            super()._work()

    def _can_start(self) -> bool:
        """Our script skips the job's own parsers, so it would pass with a config that they reject."""
        config, launch = self._job.config, self._job.launch
        is_rejected = config and any(
            config.written is None or (fault.kind, config.reader) in REJECTED_FAULTS for fault in config.faults
        )
        has_launcher = not launch or launch.launcher is Launcher.OTHER or (launch.found and not launch.refusals)
        return bool(has_launcher and not is_rejected and self._is_genuine("torch") and self._is_genuine("deepspeed"))

    def _run(self) -> None:
        trial = make_trial_job(self._plan, new_folder(self._env.get("TMPDIR") or tempfile.gettempdir()), self._layout)
        request: dict[str, Any] = {**vars(trial), "patience": self._patience, "scratch_in": self._scratch_places()}
        self._finish(self._start("smoke", timeout=LONGEST_TIMEOUT, **request))
