"""The quicker way to build: a lean torch/extension.h, all C++ sources as one unit, and no debug information."""

from __future__ import annotations

import dataclasses
import os

from .plan import Plan

HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lean")
_TENSORS_ONLY: list[str] = []
_WITH_OPERATORS = ["-DDSDOCTOR_WITH_OPERATORS"]
# Only ops that tests/real/test_shortcuts.py compares with their stock builds.
FLAGS = {
    "async_io": _WITH_OPERATORS,
    "cpu_adagrad": _TENSORS_ONLY,
    "cpu_adam": _TENSORS_ONLY,
    "cpu_lion": _TENSORS_ONLY,
    "deepspeed_shm_comm": _WITH_OPERATORS,
    "fused_adam": _TENSORS_ONLY,
    "pin_memory": _WITH_OPERATORS,
    "reflow_cpu_adam": _TENSORS_ONLY,
    "reflow_cpu_lion": _TENSORS_ONLY,
}


def lean(stock: Plan) -> Plan | None:
    # Older releases give the CPU optimizers a CUDA source too, which no test compares.
    if stock.name not in FLAGS or (stock.cuda_sources and stock.name != "fused_adam"):
        return None
    return dataclasses.replace(
        stock,
        is_lean=True,
        cflags=["-I" + HEADERS, *FLAGS[stock.name], *stock.cflags],
        post_cflags=[flag for flag in stock.post_cflags if flag != "-g"],
    )
