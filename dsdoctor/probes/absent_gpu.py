"""On a login node, a builder that asks for the GPUs' architecture is given one, so that its toolchain can be tried."""

from __future__ import annotations

import contextlib
import os
import re
import types
from typing import Any, Callable, Iterator

from .builders import replaced
from .trial import Failures

ASKS_FOR_GPUS = re.compile(r"in (compute_capability_args|_get_cuda_arch_flags)\n")
EVERY_TOOLKIT_HAS = (8, 0)


def planned_for_its_node(plan: Callable[[], Failures], jit_folder: str) -> Failures:
    import torch

    failures = plan()
    if torch.cuda.is_available() or not any(ASKS_FOR_GPUS.search(each["output"]) for each in failures):
        return failures
    with _standing_in(torch.cuda, _capability(jit_folder)):
        with_a_gpu = plan()
    needs_a_real_one = any(each["origin"] == torch.cuda.__file__ for each in with_a_gpu)
    return failures if needs_a_real_one else with_a_gpu


def _capability(jit_folder: str) -> tuple[int, int]:
    """That of the job's last build, which then still counts as cached."""
    with contextlib.suppress(OSError), open(os.path.join(jit_folder, "build.ninja"), errors="replace") as file:
        if built_for := re.search(r"code=sm_(\d+)(\d)", file.read()):
            return int(built_for[1]), int(built_for[2])
    return EVERY_TOOLKIT_HAS


@contextlib.contextmanager
def _standing_in(cuda: Any, capability: tuple[int, int]) -> Iterator[None]:
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_properties": types.SimpleNamespace(major=capability[0], minor=capability[1]),
    }
    with contextlib.ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(replaced(cuda, name, lambda *_, answer=answer, **__: answer))
        yield
