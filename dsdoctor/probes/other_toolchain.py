"""After a failed build, finds another toolchain on this machine with which the same ops pass their trial."""

from __future__ import annotations

import importlib
import os
from typing import Any, Callable

from . import alternatives, builders, channel, trial
from .build_file import BuildFile

# Given an op and a root, it writes `root/<op>/build.ninja`, and returns the failures on the way.
Planner = Callable[[str, str], trial.Failures]


def report(request: dict[str, Any], toolchain: Any, ops: list[dict[str, Any]], plan: Planner, ninja: str) -> None:
    import torch

    broken = [op["name"] for op in ops if any(map(_may_be_the_toolchain, op["failures"]))]

    def passes_with(changes: dict[str, str]) -> bool:
        extension: Any = importlib.import_module("torch.utils.cpp_extension")
        root = os.path.join(request["scratch"], "other-" + os.urandom(4).hex())
        home = changes.get("CUDA_HOME", extension.CUDA_HOME)
        with builders.variables(**changes), builders.replaced(extension, "CUDA_HOME", home):
            if any(failure["step"] != "ninja" for name in broken for failure in plan(name, root)):
                return False
            builds = [BuildFile(os.path.join(root, name), ninja) for name in broken]
            return not any(trial.try_builds(builds, request["scratch"], bool(torch.version.hip)).values())

    if toolchain and broken:
        channel.stage("look for another toolchain")
        found = alternatives.find(toolchain, torch.version.cuda or "", request["data_dir"], passes_with)
        channel.emit(alternatives=found)


def _may_be_the_toolchain(failure: dict[str, Any]) -> bool:
    if failure["step"] in ("ninja", "compatible", "relink", "prebuild") or "ModuleNotFoundError" in failure["message"]:
        return False
    return not any(name + ": No such file" in failure.get("output", "") for name in ("Python.h", "libaio.h"))
