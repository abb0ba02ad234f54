"""The quicker way to build: lean stand-ins for torch's two big headers, read once, and no debug information."""

from __future__ import annotations

import dataclasses
import os

from .plan import Plan

HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lean")
# Only ops that tests/real/test_shortcuts.py compares with their stock builds.
OPS = (
    "async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "deepspeed_shm_comm", "fused_adam", "pin_memory",
    "reflow_cpu_adam", "reflow_cpu_lion",
)  # fmt: skip
_NEEDS_MORE = {
    "async_io": ["-DDSDOCTOR_MAKES_TENSORS"],
    "deepspeed_shm_comm": ["-DDSDOCTOR_MAKES_TENSORS", "-DDSDOCTOR_REGISTERS_OPERATORS"],
    "pin_memory": ["-DDSDOCTOR_MAKES_TENSORS"],
}
_SOURCES_CLASH = ("async_io", "deepspeed_shm_comm")  # They define the same names, so they cannot be one unit.


def lean(stock: Plan) -> Plan | None:
    # Older releases give the CPU optimizers a CUDA source too, which no test compares.
    if stock.name not in OPS or (stock.cuda_sources and stock.name != "fused_adam"):
        return None
    return dataclasses.replace(
        stock,
        is_lean=True,
        can_be_one_unit=stock.name not in _SOURCES_CLASH,
        cflags=["-I" + HEADERS, *_NEEDS_MORE.get(stock.name, ()), *stock.cflags],
        post_cflags=[flag for flag in stock.post_cflags if flag != "-g"],
        cuda_cflags=["-I" + HEADERS, *stock.cuda_cflags] if stock.cuda_sources else [],
    )
