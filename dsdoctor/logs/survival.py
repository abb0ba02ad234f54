"""Decides whether the job continued after an error: it kept working, or it ended well with no more errors."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from dsdoctor.logs.log import Log
from dsdoctor.logs.matching import REACH
from dsdoctor.logs.sightings import Sighting
from dsdoctor.logs.steps import is_step
from dsdoctor.logs.tracebacks import PLAIN_BUGS
from dsdoctor.symptoms import Weight

STEPS_THAT_SHOW_LIFE = 3
_TRAINING_BAR = re.compile(r"(?i)^$|\b(epoch|train(ing)?|steps?|iter(ation)?s?)\b(?! split)")
_SUCCESS = re.compile(
    r"exits successfully|'train_runtime'|Training completed\. Do not|Successfully installed .*deepspeed"
)
_EXIT = re.compile(r"(?i)return code|exit ?code|signal|kill|cancelled|core dumped")


def with_survival(found: Mapping[int, Sighting], log: Log) -> list[Sighting]:
    if all(sighting.weight is Weight.HARMLESS for sighting in found.values()):
        return list(found.values())
    later_output = _LaterOutput(found, log)
    return [replace(sighting, is_survived=later_output.outlives(at, sighting)) for at, sighting in found.items()]


class _LaterOutput:
    """What the log shows from its first sighting on. Places are lines' indexes, and -1 is nowhere."""

    def __init__(self, found: Mapping[int, Sighting], log: Log) -> None:
        self._lines = lines = log.lines
        later = range(min(found), len(lines))
        steps = (at for at in reversed(later) if is_step(lines[at].text))
        training_bars = (bar.at for bar in reversed(log.bars) if _TRAINING_BAR.search(bar.label))
        self._trains_until = _alive_until(heapq.merge(steps, training_bars, reverse=True))
        self._works_until = _alive_until(bar.at for bar in reversed(log.bars))
        self._uncaught = {raised.chain for raised in log.raised.values() if raised.is_uncaught}
        # These give the last success, failure and bug on each host.
        self._success = {lines[at].host: at for at in later if _SUCCESS.search(lines[at].text, 0, REACH)}
        self._failure = {lines[at].host: at for at, sighting in found.items() if sighting.weight is not Weight.HARMLESS}
        self._bug = {lines[at].host: at for at, sighting in found.items() if self._is_scripts_bug(sighting)}

    def outlives(self, at: int, error: Sighting) -> bool:
        host = self._lines[at].host
        success = self._success.get(host, -1)
        trains_on, ends_well = at < self._trains_until, success > self._failure.get(host, -1)
        if self._ends_a_process(error):
            # Only a restart counts here. Buffered steps and the success of another rank do not.
            return ends_well and (trains_on or "installed" in self._lines[success].text)
        # Other ranks go on loading for a while after one has died, so such bars count only if nothing fails later.
        works_on = max(self._failure.values()) < self._works_until and not _EXIT.search(error.line.text)
        # A script that went on to a bug of its own was not stopped by an earlier message.
        return ends_well or trains_on or works_on or (error.chain is None and at < self._bug.get(host, -1))

    def _ends_a_process(self, error: Sighting) -> bool:
        is_uncaught = error.chain in self._uncaught and error.weight is not Weight.LAST_RESORT
        return is_uncaught or (error.weight >= Weight.UNEXPLAINED and bool(_EXIT.search(error.line.text)))

    def _is_scripts_bug(self, error: Sighting) -> bool:
        if error.symptom or error.chain not in self._uncaught:
            return False
        is_in_own_code = bool(error.frames) and not error.frames[-1].package
        return is_in_own_code or error.line.text.startswith(PLAIN_BUGS)


def _alive_until(steps_from_the_last: Iterator[int]) -> int:
    return next(islice(steps_from_the_last, STEPS_THAT_SHOW_LIFE - 1, None), -1)
