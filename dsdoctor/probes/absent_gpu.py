"""Shows the op builders a fake GPU on a login node, so that we test the commands that the job's node will run."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import types
from typing import Any, Callable, Iterator

from .builders import replaced
from .devices import cuda_starts
from .trial import Failures

EVERY_TOOLKIT_HAS = (8, 0)


def planned_for_its_node(plan: Callable[[], Failures], jit_folder: str) -> Failures:
    import torch

    has_toolkit = torch.version.cuda and importlib.import_module("torch.utils.cpp_extension").CUDA_HOME
    if cuda_starts() or not has_toolkit:
        return plan()
    with _standing_in(torch.cuda, _capability(jit_folder)):
        failures = plan()
    needs_a_real_one = any(failure["origin"] == torch.cuda.__file__ for failure in failures)
    return plan() if needs_a_real_one else failures


def _capability(jit_folder: str) -> tuple[int, int]:
    """Prefers the GPU of the job's last build, so that it stays cached. Otherwise takes the user's first."""
    found = None
    with contextlib.suppress(OSError), open(os.path.join(jit_folder, "build.ninja"), errors="replace") as file:
        found = re.search(r"code=sm_(\d+)(\d)", file.read())
    found = found or re.search(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    return (int(found[1]), int(found[2])) if found else EVERY_TOOLKIT_HAS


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
