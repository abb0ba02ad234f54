"""How a probe reports: marked JSON lines, sent as they happen so that a crash loses nothing before it."""

from __future__ import annotations

import json
import os
from typing import Any

MARKER = "@dsdoctor@"
OUTPUT_LIMIT = 16_000

_descriptor = 1


def claim_stdout() -> None:
    """Keeps the real stdout for our messages. Whatever the target prints goes to stderr."""
    global _descriptor
    _descriptor = os.dup(1)
    os.dup2(2, 1)


def send(**message: Any) -> None:
    with open(_descriptor, "w", encoding="ascii", closefd=False) as stream:
        stream.write(f"\n{MARKER}{json.dumps(message)}\n")


def emit(**facts: Any) -> None:
    send(facts=facts)


def stage(name: str, op: str = "", slow: bool = False, on_gpu: bool = False, module: str = "") -> None:
    """Names the next step, so that a hang or crash can be blamed on it. A `slow` stage extends the deadline."""
    send(stage=name, op=op, slow=slow, on_gpu=on_gpu, module=module)


def clip(text: str) -> str:
    """Shortens long output, but keeps both ends: compilers put the cause first and tracebacks put it last."""
    if len(text) <= OUTPUT_LIMIT:
        return text
    head, tail = text[: OUTPUT_LIMIT // 2], text[-OUTPUT_LIMIT // 2 :]
    # We cut between words, because masking would not recognise half of a secret.
    return "{}\n[...]\n{}".format(head.rpartition(" ")[0], tail.partition(" ")[2])


def describe(step: str, error: BaseException) -> dict[str, Any]:
    """An exception as a `Failure` fact."""
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    return {
        "step": step,
        "message": clip(f"{type(error).__name__}: {error}"),
        "output": clip("".join(traceback.format_exception(type(error), error, error.__traceback__))),
        "origin": frames[-1].filename if frames else "",
        "module": _module_at_fault(error),
    }


def _module_at_fault(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return error.name or ""
    owner = getattr(error, "obj", None)  # An AttributeError has this from Python 3.10.
    return owner.__name__ if isinstance(owner, type(os)) else ""
