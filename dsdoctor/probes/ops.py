"""For each op that the job needs: where it would come from, and whether that works."""

from __future__ import annotations

import functools
import importlib
import os
import shutil
import sys
from typing import Any

from . import absent_gpu, builders, channel, devices, exercise, inputs, other_toolchain, tools, trial
from .build_file import BuildFile
from .isolation import Forked, attempt


def examine(request: dict[str, Any], gpus: devices.Trial) -> None:
    classes = builders.list_or_report()
    if classes is not None:
        _Examination(request, classes, gpus).run()


class _Examination:
    def __init__(self, request: dict[str, Any], classes: dict[str, Any], gpus: devices.Trial) -> None:
        import torch

        self._request, self._classes, self._scratch = request, classes, request["scratch"]
        self._torch, self._gpus = torch, gpus
        self._accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
        self._ninja = request["spare_ninja"]
        self._ops: dict[str, dict[str, Any]] = {}
        self._builds: dict[str, BuildFile] = {}
        self._cached: dict[str, str] = {}

    def run(self) -> None:
        if tools.identify("ninja").get("version"):
            self._ninja = shutil.which("ninja")
        for name in builders.wanted(self._request, self._classes):
            self._plan(name)
        built_by_torch = [op for op in self._ops.values() if op["source"] in ("jit", "cached")]
        toolchain = None
        if built_by_torch:
            channel.stage("identify the toolchain")
            toolchain = tools.describe_toolchain(any(op["uses_toolkit"] for op in built_by_torch))
            channel.emit(toolchain=toolchain)
        channel.stage("try the build commands")
        to_compile = [build for name, build in self._builds.items() if self._ops[name]["source"] == "jit"]
        for name, failures in trial.try_builds(to_compile, self._scratch, bool(self._torch.version.hip)).items():
            self._ops[name]["failures"] += failures
        self._load_real_ops()
        channel.emit(ops=list(self._ops.values()))
        other_toolchain.report(self._request, toolchain, built_by_torch, self._write_build_file, self._ninja)

    def _write_build_file(self, name: str, root: str) -> trial.Failures:
        plan = functools.partial(builders.write_build_file, self._classes[name], root, self._request["spare_ninja"])
        if self._request["runs_elsewhere"] and builders.is_for_cuda(self._classes[name]):
            return absent_gpu.planned_for_its_node(plan, self._ops[name]["jit_folder"])
        return plan()

    def _plan(self, name: str) -> None:
        if name in self._ops:
            return
        builder_class = self._classes.get(name)
        if builder_class is None:
            self._ops[name] = {"name": name, "source": "absent", "failures": []}
            return
        channel.stage(f"ask the builder of {name}", op=name)
        needs = builders.dependencies(builder_class)
        for dependency in needs:
            self._plan(dependency)
        record = builders.prebuilt_record(name)
        op = self._ops[name] = {
            "name": name,
            "needs": needs,
            "build_variable": getattr(builder_class, "BUILD_VAR", ""),
            "prebuilt": record,
            "failures": [],
        }
        if record and record["accelerator"] in (None, self._accelerator._name):
            op["source"] = "prebuilt"
        else:
            self._plan_jit(op, builder_class)

    def _plan_jit(self, op: dict[str, Any], builder_class: Any) -> None:
        name, root = op["name"], os.path.join(self._scratch, "ops")
        op.update(source="jit", jit_folder=attempt("builder", lambda: builders.jit_folder(name))[0] or "")
        op["uses_flock"] = not hasattr(sys.modules.get("torch.utils.cpp_extension"), "FileBaton")
        op["failures"] = self._write_build_file(name, root)
        if not os.path.exists(os.path.join(root, name, "build.ninja")):
            op["uses_toolkit"] = builders.is_for_cuda(builder_class) and not self._torch.version.hip
            if not op["failures"]:
                op.update(source="python", jit_folder="")
            return
        build = self._builds[name] = BuildFile(os.path.join(root, name), self._ninja)
        op.update(
            uses_toolkit=(build.uses_nvcc or "-lcu" in build.flags("ldflags")) and not self._torch.version.hip,
            gpu_code=build.gpu_code,
            sources=len(build.cxx_sources + build.cuda_sources),
            runs_nvcc=bool(build.cuda_sources),
            debug_info=" -g " in build.flags("cflags") + " ",
            untranslated=bool(self._torch.version.hip) and build.uses_nvcc,
        )
        state, output = build.inspect_cache(op["jit_folder"])
        op["outdated"] = state not in ("empty", "current")
        if state in ("current", "relinked"):
            op["source"] = "cached"
            self._cached[name] = op["jit_folder"] if state == "current" else build.folder
        elif state == "unlinkable":
            op["failures"].append({"step": "relink", "message": "the link failed", "output": channel.clip(output)})

    def _load_real_ops(self) -> None:
        deep = self._request["deep"]
        root = os.path.join(self._scratch, "real")
        children, gpus = {}, self._gpus.finish()
        for name, op in self._ops.items():
            chain = [op, *(self._ops[dependency] for dependency in op.get("needs", ()))]
            compiles = any(link["source"] == "jit" for link in chain)
            if op["source"] in ("absent", "python") or any(link["failures"] for link in chain):
                continue
            if compiles and (not deep or op.get("untranslated")):
                continue
            channel.stage(f"build {name}" if compiles else f"load {name}", op=name, slow=compiles)
            action = functools.partial(exercise.load_and_step, self._classes[name], root, self._cached, deep, gpus)
            if self._accelerator._name != "cpu" and self._accelerator.is_available():
                self._record_load(op, *attempt("real", action))  # A device cannot be used after a fork.
            elif compiles:
                self._record_load(op, *Forked("real", action, self._scratch).result())
            else:
                children[name] = Forked("real", action, self._scratch)
        for name, child in children.items():
            channel.stage(f"load {name}", op=name)
            self._record_load(self._ops[name], *child.result())

    @staticmethod
    def _record_load(op: dict[str, Any], loaded: dict[str, Any] | None, failure: dict[str, Any] | None) -> None:
        if loaded is None:
            op["failures"].append(failure)
            return
        inputs.note(loaded.pop("inputs"))
        op.update(loaded)
