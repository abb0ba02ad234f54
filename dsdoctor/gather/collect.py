"""Which probes run, in what order, and which of them the cache may answer for."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dsdoctor import locations
from dsdoctor.errors import UsageError
from dsdoctor.gather.cache import ProbeCache
from dsdoctor.gather.runner import RunningProbe
from dsdoctor.job import Job
from dsdoctor.knowledge import deepspeed
from dsdoctor.redact import MASK, Redactor, is_secret_name
from dsdoctor.target import Target

LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
REPORTED_VARIABLES = re.compile(
    r"(CUDA|NCCL|GLOO|CCL|DS|TORCH|PYTORCH|TRITON|NVCC|NVIDIA|HIP|ROCR|ROCM|CUTLASS)_.*|CXX|CC|(C|CXX|LD)FLAGS|CPATH"
    r"|CPLUS_INCLUDE_PATH"
    r"|PATH|PYTHONPATH|PYTHONHOME|LIBRARY_PATH|LD_LIBRARY_PATH|LD_PRELOAD|MAX_JOBS|TMPDIR|CONDA_PREFIX|VIRTUAL_ENV"
)


@dataclass(frozen=True)
class Settings:
    timeout: float
    deep: bool = False
    use_cache: bool = True
    on_stage: Callable[[str], None] | None = None


def collect(job: Job, target: Target, env: Mapping[str, str], settings: Settings) -> dict[str, Any]:
    """The fields of `Facts` as redacted JSON data."""
    redactor = Redactor(env)
    with contextlib.ExitStack() as running:
        observed = _Collection(job, target, env, settings, running, redactor).run()
    observed["variables"] = {
        name: MASK if is_secret_name(name) else value
        for name, value in sorted(env.items())
        if REPORTED_VARIABLES.fullmatch(name)
    }
    redacted: dict[str, Any] = redactor.tree({"job": vars(job), "target": vars(target), **observed})
    return redacted


class _Collection:
    def __init__(
        self,
        job: Job,
        target: Target,
        env: Mapping[str, str],
        settings: Settings,
        running: contextlib.ExitStack,
        redactor: Redactor,
    ) -> None:
        self._job, self._target, self._env, self._settings = job, target, env, settings
        self._running, self._redactor = running, redactor
        self._facts: dict[str, Any] = {"interruptions": []}

    def run(self) -> dict[str, Any]:
        facts = self._facts
        interpreter = self._start("interpreter", in_target=True)
        if sys.platform == "win32":
            self._finish(interpreter)
            return {**facts, "machine": {"host": os.environ.get("COMPUTERNAME", ""), "os": sys.platform}}
        machine = self._start("machine")
        pynvml = importlib.util.find_spec("pynvml")
        nvml = self._start("nvml", pynvml=pynvml and pynvml.origin)
        self._finish(interpreter)
        self._finish(machine)
        self._refuse_unknown_ops()
        if self._is_genuine("torch"):
            self._examine_stack(nvml)
            self._retry_without_loader_variables()
            self._examine_folders()
        self._finish(nvml)
        return facts

    def _start(self, probe: str, in_target: bool = False, unset: tuple[str, ...] = (), **request: Any) -> RunningProbe:
        # Probes of the machine use our interpreter, so they work however broken the target is.
        python = [self._target.python] if in_target else [sys.executable, "-I", "-S", "-B"]
        settings = self._settings
        on_stage = settings.on_stage if probe in ("stack", "devices") else None
        request = {"probe": probe, **request}
        env = {name: value for name, value in self._env.items() if name not in unset}
        started = RunningProbe(python, request, env, self._target.workdir, settings.timeout, on_stage)
        return self._running.enter_context(started)

    def _finish(self, probe: RunningProbe) -> None:
        self._facts.update(probe.wait())
        if probe.interruption and probe.interruption not in self._facts["interruptions"]:
            self._facts["interruptions"].append(probe.interruption)

    def _is_genuine(self, module: str) -> bool:
        return bool(self._facts.get("packages", {}).get("modules", {}).get(module, {}).get("genuine"))

    def _refuse_unknown_ops(self) -> None:
        known = self._facts.get("packages", {}).get("op_names") or deepspeed.KNOWN_OPS
        for name in self._job.ops:
            if name not in known:
                version = (
                    self._facts["packages"]["installed"].get("deepspeed", {}).get("version", "")
                    if name in deepspeed.KNOWN_OPS
                    else ""
                )
                raise UsageError.unknown(f"op (in DeepSpeed {version})" if version else "op", name, known)

    def _stack_request(self) -> dict[str, Any]:
        from ninja import BIN_DIR

        packages, job = self._facts["packages"], self._job
        workdir = os.path.realpath(self._target.workdir)
        checkouts = [found for found in packages["modules"].values() if os.path.dirname(found["path"]) == workdir]
        return {
            "scratch_in": [self._env.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp", locations.cache_dir(), "/dev/shm"],
            "has_deepspeed": self._is_genuine("deepspeed"),
            "from_workdir": [os.path.basename(found["path"]) for found in checkouts if found["genuine"]],
            "shadows": packages["shadows"],
            "ops": [*job.ops],
            "all_ops": job.all_ops,
            "implied_ops": deepspeed.training_ops(packages["installed"].get("deepspeed", {}).get("version", ""))
            if job.trains
            else {},
            "deep": self._settings.deep,
            "spare_ninja": os.path.join(BIN_DIR, "ninja"),
            "data_dir": locations.data_dir(),
        }

    def _examine_stack(self, nvml: RunningProbe) -> None:
        facts, request = self._facts, self._stack_request()
        given = [request, self._target.python, facts["python"], facts["packages"]]
        cache = ProbeCache(locations.cache_dir(), given, self._env, self._target.workdir)
        entry = cache.load() if self._settings.use_cache else None
        stack = None if entry else self._start("stack", in_target=True, **request)

        # GPUs are always tried afresh, and a cached result holds only for the same GPUs.
        self._finish(nvml)
        has_gpu_signs = facts.get("machine", {}).get("gpu_signs") or facts.get("nvidia")
        tried_devices = bool(has_gpu_signs or (entry and entry["facts"]["deepspeed"]["has_gpu"]))
        if tried_devices:
            self._try_devices(request)
        if entry and entry["gpus"] == self._gpu_identity():
            facts.update(entry["facts"])
            return
        stack = stack or self._start("stack", in_target=True, **request)
        self._finish(stack)
        inputs = facts.pop("inputs", None)
        if not tried_devices and facts.get("deepspeed", {}).get("has_gpu"):
            self._try_devices(request)
        if inputs and self._settings.use_cache and not facts["interruptions"]:
            observed = {name: value for name, value in stack.facts.items() if name != "inputs"}
            entry = {**inputs, "facts": observed, "gpus": self._gpu_identity()}
            if _is_reusable(observed) and self._holds_no_secret(entry):
                cache.store(entry)

    def _holds_no_secret(self, entry: dict[str, Any]) -> bool:
        """A redacted path could not be watched, so such a result is not kept at all."""
        text = json.dumps(entry, ensure_ascii=False)
        return self._redactor.text(text) == text

    def _try_devices(self, request: dict[str, Any]) -> None:
        self._finish(self._start("devices", in_target=True, scratch_in=request["scratch_in"]))

    def _retry_without_loader_variables(self) -> None:
        timed_out = any(each["cause"] == "timeout" for each in self._facts["interruptions"])
        if "torch" in self._facts or timed_out or not any(map(self._env.get, LOADER_VARIABLES)):
            return
        folders = self._env.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        retry = self._start("loader", in_target=True, unset=LOADER_VARIABLES, folders=folders)
        self._facts.update(retry.wait())

    def _gpu_identity(self) -> list[Any]:
        visible = self._facts.get("devices", {}).get("visible", ())
        return [[device["name"], device["capability"]] for device in visible]

    def _examine_folders(self) -> None:
        facts = self._facts
        paths = [op["jit_folder"] for op in facts.get("ops", ()) if op.get("jit_folder")]
        if "triton" in facts.get("companions", ()):
            facts["triton_cache"] = os.path.join(self._target.workdir, deepspeed.triton_cache(self._env))
            paths.append(facts["triton_cache"])
        self._finish(self._start("folders", paths=paths))


def _is_reusable(stack: dict[str, Any]) -> bool:
    """Failures are never cached. Nor is another vendor's accelerator, whose devices no fresh probe looks at."""
    if "ops" not in stack or stack["shadows_used"] or stack["deepspeed"]["accelerator"] not in ("cpu", "cuda"):
        return False
    failures = [op["failures"] for op in stack["ops"]] + [each["failure"] for each in stack["companions"].values()]
    return not any(failures) and not stack["torch"]["numpy_failure"]
