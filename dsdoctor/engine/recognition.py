"""Error text is recognised in one way only: by the symptoms that `explain` uses. Checks then refine with facts."""

from __future__ import annotations

import functools
from dataclasses import replace

from dsdoctor.facts import Facts, Failure
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Recognised
from dsdoctor.plugins import Registry


class Recogniser:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.causes_in = functools.cache(self._causes_in)  # Many ops fail with the same text.

    def _causes_in(self, text: str) -> tuple[Recognised, ...]:
        """The most likely cause comes first."""
        from dsdoctor.logs.diagnosis import causes_in  # A healthy check needs no symptoms.

        found = causes_in(text, self._registry.symptoms)
        return tuple(Recognised(each.id, each.summary, Details.from_text(each.values), each.values) for each in found)

    def annotated(self, facts: Facts) -> Facts:
        """The same facts, with the `causes` of each failure filled in."""
        ops, devices, trial = facts.ops, facts.devices, facts.config_trial
        if ops:
            ops = tuple(replace(op, failures=tuple(self._failure(each, op.name) for each in op.failures)) for op in ops)
        if devices:
            visible = tuple(
                replace(each, failure=each.failure and self._failure(each.failure)) for each in devices.visible
            )
            devices = replace(devices, visible=visible)
        if trial:
            rejections = tuple(replace(each, causes=self.causes_in(each.message)) for each in trial.rejections)
            trial = replace(trial, rejections=rejections)
        failure = facts.import_failure and self._failure(facts.import_failure)
        return replace(facts, ops=ops, devices=devices, config_trial=trial, import_failure=failure)

    def _failure(self, failure: Failure, op: str = "") -> Failure:
        return replace(failure, causes=self.causes_in(_as_in_a_log(failure, op)))


def _as_in_a_log(failure: Failure, op: str) -> str:
    if failure.command:
        return f"FAILED: {op}.o\n{failure.command}\n{failure.output}"
    if failure.message in failure.output:
        return failure.output
    return f"{failure.output}\n{failure.message}"
