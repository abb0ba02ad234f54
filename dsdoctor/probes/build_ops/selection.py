"""Which ops to build, in the order that they need each other, and the plan for each."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from .. import builders, channel, op_notes
from ..isolation import attempt
from . import shortcut
from .plan import Plan, make_plan


class Candidate:
    """An op to build. `fact` becomes its `Op`, and `plans` are the remaining ways to build it, fastest first."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self.build: dict[str, Any] = {"reason": reason}
        self.fact: dict[str, Any] = {"name": name, "source": "jit", "failures": [], "needs": [], "build": self.build}
        self.plans: list[Plan] = []
        self.library = ""  # It is set when the op is verified.

    @property
    def is_pending(self) -> bool:
        return bool(self.plans) and not self.library and not self.fact["failures"]


def select(request: dict[str, Any], classes: dict[str, Any], record: dict[str, Any]) -> dict[str, Candidate]:
    """Each op has a reason: it was "asked" for, is one of "all", or is "kept" because it is already prebuilt."""
    chosen: dict[str, Candidate] = {}

    def add(name: str, reason: str) -> None:
        if name in chosen:
            return
        candidate = Candidate(name, reason)
        if name in classes:
            candidate.fact.update(needs=builders.dependencies(classes[name]))
            candidate.fact.update(build_variable=getattr(classes[name], "BUILD_VAR", ""))
        for dependency in candidate.fact["needs"]:
            add(dependency, reason)
        chosen[name] = candidate

    for name in builders.wanted(request, classes):
        add(name, "all" if request["all_ops"] and name not in request["ops"] else "asked")
    if not request["wheel"]:
        for name in _to_keep(record, everything=request["keeps_all"]):
            add(name, "kept")
    return chosen


def _to_keep(record: dict[str, Any], everything: bool) -> list[str]:
    """Returns the prebuilt ops that must be built again, because the new record would be wrong for them."""
    import torch

    info = importlib.import_module("deepspeed.git_version_info")
    notes = op_notes.read(os.path.dirname(sys.modules["deepspeed"].__file__ or ""))
    built_for = {**record, "torch": str(torch.__version__)}
    prebuilt = [name for name, installed in info.installed_ops.items() if installed]
    return [name for name in prebuilt if everything or not op_notes.fits(vars(info), notes.get(name), built_for)]


def plan(candidate: Candidate, builder_class: Any, request: dict[str, Any], destination: dict[str, Any]) -> None:
    """Gives the candidate its plans, or else its failures."""
    import torch

    fact = candidate.fact
    if builder_class is None:
        fact["source"] = "absent"
        return
    channel.stage(f"ask the builder of {candidate.name}", op=candidate.name)
    is_for_cuda = builders.is_for_cuda(builder_class)
    fact["uses_toolkit"] = is_for_cuda and not torch.version.hip
    if attempt("builder", lambda: builder_class().sources())[0] == []:
        fact["source"] = "python"
        return
    if destination["accelerator"] not in ("cpu", "cuda") or (is_for_cuda and torch.version.hip):
        platform = "ROCm" if torch.version.hip else f"the {destination['accelerator']} accelerator"
        fact["failures"].append({"step": "prebuild", "message": platform})
        return
    if attempt("builder", lambda: builder_class().is_compatible(False))[0] is False:
        reasons = builders.reasons_for_refusal(builder_class)
        fact["failures"].append({"step": "compatible", "message": "it gives no reason", "output": reasons})
    stock, failure = attempt("builder", lambda: make_plan(builder_class, destination["cpu"], request["scratch"]))
    if failure:
        fact["failures"].append(failure)
        return
    lean = None if request["stock"] else shortcut.lean(stock)
    candidate.plans = [lean, stock] if lean else [stock]
    fact.update(sources=len(stock.sources), runs_nvcc=bool(stock.nvcc), gpu_code=stock.gpu_code)
    fact["uses_toolkit"] = bool(stock.nvcc) or any(flag.startswith("-lcu") for flag in stock.ldflags)
