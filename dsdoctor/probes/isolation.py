"""Runs a step that may crash in a forked child, which shares the slow imports that are already done."""

from __future__ import annotations

import json
import os
from typing import Any, Callable

from . import channel
from .supervisor import describe_status


def attempt(step: str, action: Callable[[], Any]) -> tuple[Any, dict[str, Any] | None]:
    """Returns the action's value and None, or None and the failure."""
    try:
        return action(), None
    except BaseException as error:
        return None, channel.describe(step, error)


class Forked:
    """Starts `attempt` in a child at once. A crash is reported like any other failure."""

    def __init__(self, step: str, action: Callable[[], Any], scratch: str) -> None:
        self._step = step
        stem = os.path.join(scratch, "child-" + os.urandom(6).hex())
        self._result_file, self._output_file = stem + ".json", stem + ".log"
        self._pid = os.fork()
        if self._pid == 0:
            try:
                output = os.open(self._output_file, os.O_WRONLY | os.O_CREAT)
                os.dup2(output, 1)
                os.dup2(output, 2)
                outcome = attempt(step, action)
                with open(self._result_file, "w", encoding="ascii") as stream:
                    json.dump(outcome, stream)
            finally:
                os._exit(0)

    def result(self) -> tuple[Any, dict[str, Any] | None]:
        status = os.waitpid(self._pid, 0)[1]
        if status == 0 and os.path.exists(self._result_file):
            with open(self._result_file, encoding="ascii") as stream:
                value, failure = json.load(stream)
            return value, failure
        with open(self._output_file, encoding="utf-8", errors="replace") as stream:
            output = channel.clip(stream.read())
        ending = describe_status(status)
        return None, {"step": self._step, "message": f"died with {ending}", "output": output, "signal": ending}
