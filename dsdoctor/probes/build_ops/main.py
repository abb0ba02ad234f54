"""Plans the ops, then takes each from the cache or builds it, verifies it, and holds the libraries for dsdoctor."""

from __future__ import annotations

import os
import signal
from typing import Any

from .. import builders, channel, exercise, other_toolchain, stack, tools, trial
from ..build_file import BuildFile
from ..isolation import attempt
from . import destination, selection
from .graph import Build, Graph
from .op_cache import OpCache
from .plan import Plan, make_plan
from .selection import Candidate
from .verifier import Verifier


def run(request: dict[str, Any]) -> None:
    scratch = request["scratch"]
    stack.prepare_imports(request)
    verifier = Verifier(scratch)
    cpu_info = stack.identify_cpu_early(scratch)
    torch = stack.import_or_report("torch")
    if torch is None:
        return
    stack.report_torch(torch)
    with stack.triton_hidden_without_a_gpu():
        deepspeed = stack.import_or_report("deepspeed")
    classes = builders.list_or_report() if deepspeed and stack.report_deepspeed(deepspeed, scratch) else None
    if classes is None:
        return
    machine = destination.choose(request)
    channel.emit(destination=machine)
    if machine["is_in_doubt"] or (request["arch_given"] and not torch.version.cuda):
        return
    stack.remember_cpu_info(cpu_info)
    with destination.seen_by_builders(machine["cpu"]):
        built_ops = _OpBuilder(request, classes, machine, verifier).run()
    channel.send(facts={"built_ops": built_ops}, done=True, holds=True)
    signal.pause()  # dsdoctor copies the libraries, then ends this process and deletes the scratch folder.


class _OpBuilder:
    def __init__(self, request: dict[str, Any], classes: dict[str, Any], machine: dict[str, Any], verifier: Verifier):
        import torch

        self._request, self._classes, self._machine, self._verifier = request, classes, machine, verifier
        self._scratch, self._ninja, self._torch = request["scratch"], request["spare_ninja"], str(torch.__version__)
        self._record = destination.record(machine["accelerator"])
        self._ops = selection.select(request, classes, self._record)
        self._cache: OpCache | None = None
        self._log: list[str] = []

    def run(self) -> dict[str, Any]:
        ops = list(self._ops.values())
        for op in ops:
            selection.plan(op, self._classes.get(op.name), self._request, self._machine)
        channel.stage("identify the toolchain")
        toolchain = tools.describe_toolchain(any(op.fact.get("uses_toolkit") for op in ops))
        channel.emit(toolchain=toolchain)
        if self._request["cache_dir"]:
            self._cache = OpCache(self._request["cache_dir"], toolchain)
        passed_check = self._build_all()
        facts = [op.fact for op in ops]
        channel.emit(ops=facts)
        # An op that failed in the real build may pass its trial, so a trial with another toolchain proves nothing.
        failed_check = [op.fact for op in ops if not op.build.get("failed_for_real")]
        other_toolchain.report(self._request, toolchain, failed_check, self._write_stock_file, self._ninja)
        built = [op for op in ops if op.library and passed_check]
        return {
            "record": self._record,
            "libraries": {op.name: op.library for op in built},
            "notes": {op.name: self._note(op.plans[0]) for op in built},
            "log": "".join(self._log),
        }

    def _build_all(self) -> bool:
        """Returns False if the check failed, in which case nothing was compiled."""
        for op in self._pending():
            self._take_from_cache(op)
        passed = self._round(check_first=True)
        while passed and self._pending():
            self._round(check_first=False)
        return passed

    def _pending(self) -> list[Candidate]:
        def can_be_built(name: str) -> bool:
            op = self._ops[name]
            is_there = bool(op.library) or op.fact["source"] == "python"
            return is_there or (op.is_pending and all(map(can_be_built, op.fact["needs"])))

        return [op for op in self._ops.values() if op.is_pending and can_be_built(op.name)]

    def _a_requested_op_failed(self) -> bool:
        asked = (op.fact for op in self._ops.values() if op.build["reason"] == "asked")
        return any(fact["failures"] or fact["source"] == "absent" for fact in asked)

    def _new_folder(self) -> str:
        folder = os.path.join(self._scratch, "build-" + os.urandom(4).hex())
        os.mkdir(folder)
        return folder

    def _take_from_cache(self, op: Candidate) -> None:
        if self._cache is None or not self._has_its_needs(op):
            return
        channel.stage(f"look for {op.name} in the cache")
        for index, plan in enumerate(op.plans):
            library = os.path.join(self._new_folder(), "op.so")
            if self._cache.fetch(plan, library) and self._verify(op, plan, library) is None:
                del op.plans[:index]
                op.build["origin"] = "cache"
                return

    def _has_its_needs(self, op: Candidate) -> bool:
        return all(self._ops[name].library or not self._ops[name].plans for name in op.fact["needs"])

    def _round(self, check_first: bool) -> bool:
        """Builds each pending op by its next plan. The check runs while the compilers start."""
        root, plans = self._new_folder(), [op.plans[0] for op in self._pending()]
        has_idle_cores = sum(len(plan.sources) for plan in plans) <= self._request["jobs"]
        builds = [Build(plan, root, has_idle_cores) for plan in plans]
        graph = Graph(builds, root, self._ninja, self._request["jobs"])
        if check_first:
            self._check(builds)
            if self._a_requested_op_failed():
                graph.stop()
                return False
        builds = [build for build in builds if self._ops[build.plan.name].is_pending]
        for build in builds:
            self._report_progress(build)
        for build in graph.progress():
            if build in builds:
                self._report_progress(build)
        self._log += graph.log
        for build in builds:
            self._finish(self._ops[build.plan.name], build)
        return True

    def _check(self, builds: list[Build]) -> None:
        channel.stage("try the build commands")
        failing = self._try(builds)
        # Only the stock commands can show what is wrong. They also explain why a builder refused.
        root = self._new_folder()
        suspects = [op for op in self._ops.values() if op.plans and (op.fact["failures"] or failing.get(op.name))]
        for name, failures in self._try([Build(op.plans[-1], root) for op in suspects]).items():
            self._ops[name].fact["failures"] += failures

    def _try(self, builds: list[Build]) -> dict[str, trial.Failures]:
        failures = trial.try_builds([BuildFile(build.folder, self._ninja) for build in builds], self._scratch, False)
        return {
            plan.name: [
                failure
                for failure in failures[plan.name]
                if not destination.only_fails_here(failure, plan, self._machine)
            ]
            for plan in (build.plan for build in builds)
        }

    def _write_stock_file(self, name: str, root: str) -> trial.Failures:
        def write() -> None:
            Build(make_plan(self._classes[name], self._machine["cpu"], self._scratch), root)

        failure = attempt("builder", write)[1]
        return [failure] if failure else []

    @staticmethod
    def _report_progress(build: Build) -> None:
        total = len(build.objects) + 1
        channel.stage("compile", slow=True)
        channel.send(progress=[build.plan.name, total - len(build.unfinished), total])

    def _finish(self, op: Candidate, build: Build) -> None:
        if not build.failure and not self._has_its_needs(op):
            return  # The ops that it needs are built again first, and then this op is built again.
        failure = build.failure or self._verify(op, build.plan, build.library)
        if failure is None:
            op.build.update(origin="compiled", seconds=round(build.seconds, 1))
            if self._cache:
                self._cache.add(build, {**self._note(build.plan), "lean": build.plan.is_lean})
            return
        output = "" if build.failure else failure["output"]  # The output of a failed build is already in the log.
        self._log.append(f"{op.name}: {failure['message']}\n{output}\n")
        if len(op.plans) > 1:
            del op.plans[0]
            op.build["fell_back_at"] = "verify" if failure["step"] == "real" else failure["step"]
        else:
            op.fact["failures"].append(failure)
            op.build["failed_for_real"] = True

    def _verify(self, op: Candidate, plan: Plan, library: str) -> dict[str, Any] | None:
        channel.stage(f"verify {op.name}", op=op.name)
        needed = (self._ops[name] for name in op.fact["needs"])
        modules = {other.name: [other.plans[0].module, other.library] for other in needed if other.library}
        modules[op.name] = [plan.module, library]
        obstacle = destination.why_not_run_here(plan, self._machine)
        proof, failure = self._verifier.verify(
            name=op.name,
            modules=modules,
            record=self._record,
            runs=not obstacle,
            lean=plan.is_lean,
            gpus=self._request["gpus"],
        )
        if failure:
            if not destination.only_fails_here(failure, plan, self._machine):
                return failure  # type: ignore[no-any-return]
            obstacle = obstacle or destination.NO_GPU
        if plan.gpu_code and op.name in exercise.OPTIMIZERS and proof == "loaded":
            obstacle = obstacle or destination.NO_FREE_GPU
        op.library, op.fact["proof"] = library, proof or ""
        op.build.update(lean=plan.is_lean, not_run_because=obstacle, cpu=plan.cpu)
        return None

    def _note(self, plan: Plan) -> dict[str, Any]:
        return {
            "torch": self._torch,
            "accelerator": self._machine["accelerator"],
            "cpu": plan.cpu,
            "cpu_features": plan.cpu_features,
            "gpu_code": plan.gpu_code,
            "library": plan.library,
            "needs": self._ops[plan.name].fact["needs"],
        }
