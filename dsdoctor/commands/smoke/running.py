"""One run of the tiny job."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from dsdoctor.commands.check import LONGEST_TIMEOUT
from dsdoctor.commands.smoke.trial_command import Spread
from dsdoctor.commands.smoke.trial_job import make_trial_job
from dsdoctor.facts.job import ConfigFaultKind, ConfigReader, Launcher
from dsdoctor.job.plan import Plan
from dsdoctor.probing.collect import Collection, Settings


def new_folder(parent: str) -> str:
    return os.path.abspath(os.path.join(parent, f"dsdoctor-smoke-{os.urandom(6).hex()}"))


REFUSED_BY_THEIR_READER = (
    (ConfigFaultKind.NOT_JSON, ConfigReader.STRICT_JSON),
    (ConfigFaultKind.DUPLICATE_KEY, ConfigReader.HJSON),
)


class Smoke(Collection):
    """The tiny job first. Only if it fails, or cannot start, is the environment examined for the cause."""

    def __init__(self, plan: Plan, settings: Settings, patience: float, spread: Spread | None = None) -> None:
        super().__init__(plan, settings)
        self._patience, self._spread = patience, spread

    def _work(self) -> None:
        if self._can_start():
            self._run()
        if self._facts.get("smoke", {}).get("outcome") != "passed" and not self._spread:
            super()._work()

    def _can_start(self) -> bool:
        """The job's own readers would refuse these, and our script is not read by them."""
        config, launch = self._job.config, self._job.launch
        is_refused = config and any(
            config.written is None or (each.kind, config.reader) in REFUSED_BY_THEIR_READER for each in config.faults
        )
        has_launcher = not launch or launch.launcher is Launcher.OTHER or (launch.found and not launch.refusals)
        return bool(has_launcher and not is_refused and self._is_genuine("torch") and self._is_genuine("deepspeed"))

    def _run(self) -> None:
        trial = make_trial_job(self._plan, new_folder(self._env.get("TMPDIR") or tempfile.gettempdir()), self._spread)
        request: dict[str, Any] = {**vars(trial), "patience": self._patience, "scratch_in": self._scratch_places()}
        self._finish(self._start("smoke", timeout=LONGEST_TIMEOUT, **request))
