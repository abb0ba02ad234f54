"""Which probes run, in what order, and which of them the cache may answer for."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsdoctor._util.records import to_json
from dsdoctor._util.redact import tree_without_escapes
from dsdoctor.errors import UsageError
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge import deepspeed
from dsdoctor.probing import project_code
from dsdoctor.probing.gpus import find_fix, gpus_request, left_after_exclusion
from dsdoctor.probing.job_probes import config_request, entry_to_compile, launch_resources_request, ops_request
from dsdoctor.probing.site import Cache, Probe, Site

if TYPE_CHECKING:
    from dsdoctor import plugins

# These run at the same time as a slow probe, so the progress display shows that probe's stage and not theirs.
BRIEF_PROBES = ("interpreter", "machine", "nvml", "launch_resources", "model", "folders", "loader")
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass(frozen=True)
class Settings:
    timeout: float
    deep: bool = False
    use_cache: bool = True
    on_stage: Callable[[str], None] | None = None
    on_progress: Callable[[str, int, int], None] | None = None  # An op, its finished steps and all its steps.


class Collection(contextlib.ExitStack):
    """Entering starts the first probes, `finish` runs the rest, and leaving stops any that still run."""

    def __init__(self, plan: Plan, settings: Settings, site: Site | None = None) -> None:
        super().__init__()
        self._plan, self._settings, self._site = plan, settings, site or Site()
        self._job, self._target, self._env, self._redactor = plan.job, plan.target, plan.env, plan.redactor
        self._facts: dict[str, Any] = {"interruptions": []}
        self._first: dict[str, Probe] = {}

    def __enter__(self) -> Collection:
        self._first["interpreter"] = self._start(
            "interpreter",
            in_target=True,
            import_folders=project_code.own_folders(self._plan),
            entry=entry_to_compile(self._job, self._plan.start),
        )
        if sys.platform == "win32":
            self._facts["machine"] = {"host": os.environ.get("COMPUTERNAME", ""), "os": sys.platform}
        elif not self._job.is_static:
            self._first.update(machine=self._start("machine"), nvml=self._start("nvml", pynvml=self._site.pynvml))
        return self

    def finish(self, plugin_probes: Sequence[plugins.Probe] = ()) -> dict[str, Any]:
        """Returns the fields of `Facts` as JSON data. They hold every variable, until `Report.masked` filters them."""
        self._finish(self._first.pop("interpreter"))
        self._reject_unknown_ops()
        self._work()
        self._finish_first()
        if "python" in self._facts and not self._job.is_static:
            self._run_plugin_probes(plugin_probes)
        variables = dict(sorted(self._env.items()))
        observed = {"job": to_json(self._job), "target": vars(self._target), "variables": variables, **self._facts}
        return dict(tree_without_escapes(observed))

    def _run_plugin_probes(self, declared: Sequence[plugins.Probe]) -> None:
        running = {probe.name: self._start("plugin", in_target=True, **vars(probe)) for probe in declared}
        for name, probe in running.items():
            sent = probe.wait()
            if probe.interruption:
                self._facts["interruptions"].append(probe.interruption)
            else:
                self._facts.setdefault("probes", {})[name] = sent["result"]

    def _work(self) -> None:
        job_probes = self._start_job_probes() if self._job.is_described and sys.platform != "win32" else []
        has_work = not self._job.is_static or (self._is_genuine("deepspeed") and config_request(self._job))
        if self._is_genuine("torch") and sys.platform != "win32" and has_work:
            self._examine_stack()
        for probe in job_probes:
            self._finish(probe)

    def _start_job_probes(self) -> list[Probe]:
        job, search_path = self._job, self._facts.get("python", {}).get("path", [])
        probes = [
            self._start(
                "launch_resources",
                **launch_resources_request(job, self._target.workdir, search_path),
                is_a_rank="LOCAL_RANK" in self._plan.callers_env,
            )
        ]
        if job.model and (job.model.option == "--model" or not job.is_static):
            probes.append(self._start("model", model=job.model.value))
        return probes

    def _assume_the_nodes_gpus(self) -> None:
        """On a login node DeepSpeed would pick the CPU, and would then need different ops from the job's."""
        if self._job.elsewhere and self._job.wants_gpus and self._facts["packages"]["torch_cuda"]:
            self._env = deepspeed.accelerator_env("cuda", self._deepspeed_version()) | self._env

    def _start(
        self,
        probe: str,
        in_target: bool = False,
        variables: Mapping[str, str] | None = None,
        timeout: float = 0,
        **request: Any,
    ) -> Probe:
        # Probes of the machine use our interpreter, so they work however broken the target is.
        python = [self._target.python] if in_target else [self._site.own_python, "-I", "-S", "-B"]
        env = project_code.for_probes(self._plan, self._env if variables is None else variables)
        settings, request = self._settings, {"probe": probe, **request}
        listeners = (None if probe in BRIEF_PROBES else settings.on_stage, settings.on_progress)
        return self.enter_context(
            self._site.start(python, request, env, self._target.workdir, timeout or settings.timeout, *listeners)
        )

    def _finish(self, probe: Probe) -> None:
        self._facts.update(probe.wait())
        if probe.interruption:
            self._facts["interruptions"].append(probe.interruption)

    def _finish_first(self) -> None:
        while self._first:
            self._finish(self._first.popitem()[1])

    def _is_genuine(self, module: str) -> bool:
        found = self._facts.get("packages", {}).get("modules", {}).get(module, {})
        # --static runs no project code, so it cannot import a copy inside the project.
        return bool(found.get("genuine")) and not (self._job.is_static and found["is_own"])

    def _deepspeed_version(self) -> str:
        return str(self._facts["packages"]["installed"].get("deepspeed", {}).get("version", ""))

    def _reject_unknown_ops(self) -> None:
        known = self._facts.get("packages", {}).get("op_names") or deepspeed.KNOWN_OPS
        for name in self._job.ops:
            if name not in known:
                kind = f"op (in DeepSpeed {self._deepspeed_version()})" if name in deepspeed.KNOWN_OPS else "op"
                raise UsageError.unknown(kind, name, known)

    def _scratch_places(self) -> list[str]:
        return [self._env.get("TMPDIR") or "/tmp", "/tmp", "/var/tmp", self._site.cache_dir, "/dev/shm"]

    def _stack_request(self) -> dict[str, Any]:
        packages = self._facts["packages"]
        self._assume_the_nodes_gpus()
        if self._job.launch and self._job.launch.excluded_slots and not self._job.elsewhere:
            self._finish_first()
            self._env = self._env | left_after_exclusion(self._job.launch.excluded_slots, self._facts)
        return {
            "scratch_in": self._scratch_places(),
            "has_deepspeed": self._is_genuine("deepspeed"),
            "checkouts": [
                found["path"] for found in packages["modules"].values() if found["genuine"] and found["is_own"]
            ],
            "shadows": packages["shadows"],
            **ops_request(self._job, self._deepspeed_version()),
            "config": config_request(self._job),
            "gpus": gpus_request(self._job, self._env),
            "static": self._job.is_static,
            "runs_elsewhere": bool(self._job.elsewhere),
            "deep": self._settings.deep,
            "data_dir": self._site.data_dir,
        }

    def _examine_stack(self) -> None:
        facts, request = self._facts, self._stack_request()
        given = [request, self._target.python, facts["python"], facts["packages"]]
        cache = self._site.cache(given, self._env, self._target.workdir)
        if not (self._settings.use_cache and self._answer_from(cache, request)):
            stack = self._start_stack(request)
            self._finish(stack)
            folders = self._start_folders(stack.facts)
            self._retry_without_loader_variables()
            self._finish_first()
            if request["gpus"] and self._gpus_are_untested():
                self._finish(self._start_devices(request, self._env))
            if facts.pop("inputs", None) and self._settings.use_cache and not facts["interruptions"]:
                self._store_if_reusable(cache, dict(stack.facts))
            self._finish(folders)
        if "devices" in facts and self._has_gpu_signs():
            facts["devices"]["cure"] = find_fix(facts, self._env, lambda env: self._retry_devices(request, env))

    def _gpus_are_untested(self) -> bool:
        """A GPU that already stopped the stack probe is not tested again."""
        facts = self._facts
        is_stuck = any(stop.get("on_gpu") and stop["probe"] == "stack" for stop in facts["interruptions"])
        return "devices" not in facts and "torch" in facts and self._has_gpu_signs() and not is_stuck

    def _answer_from(self, cache: Cache, request: dict[str, Any]) -> bool:
        """GPUs are tested in every run, and a cached result is valid only for the same GPUs."""
        entry = cache.read()
        if entry is None:
            return False
        folders = self._start_folders(entry["facts"])
        if not cache.is_current(entry):
            return False
        self._finish_first()
        if request["gpus"] and (self._has_gpu_signs() or entry["gpus"]):
            self._finish(self._start_devices(request, self._env))
        if entry["gpus"] != self._gpu_identity():
            return False
        self._facts.update(entry["facts"])
        self._finish(folders)
        return True

    def _start_stack(self, request: dict[str, Any], probe: str = "stack") -> Probe:
        stack = self._start(probe, in_target=True, spare_ninja=self._site.spare_ninja, **request)
        # This import is late, because it takes half as long as the rest of a cached check.
        from dsdoctor.probing.requirements import unmet_requirements

        unmet = unmet_requirements(self._facts["python"]["version"], self._facts["packages"]["installed"])
        stack.facts["unmet_requirements"] = list(unmet)
        return stack

    def _store_if_reusable(self, cache: Cache, observed: dict[str, Any]) -> None:
        if any(device["failure"] for device in observed.pop("devices", {}).get("visible", ())):
            return  # The ops may have had no GPU to take their step on.
        entry = {**observed.pop("inputs"), "facts": observed, "gpus": self._gpu_identity()}
        text = json.dumps(entry, ensure_ascii=False)
        # A redacted path could not be watched, so a result that holds a secret is not kept at all.
        if _is_reusable(observed, self._job.is_static) and self._redactor.text(text) == text:
            cache.store(entry)

    def _has_gpu_signs(self) -> bool:
        return bool(self._facts.get("machine", {}).get("gpu_signs") or self._facts.get("nvidia"))

    def _start_devices(self, request: dict[str, Any], env: Mapping[str, str]) -> Probe:
        return self._start(
            "devices", in_target=True, variables=env, scratch_in=request["scratch_in"], gpus=request["gpus"]
        )

    def _retry_devices(self, request: dict[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
        return dict(self._start_devices(request, env).wait().get("devices", {}))

    def _gpu_identity(self) -> list[Any]:
        visible = self._facts.get("devices", {}).get("visible", ())
        return [[device["name"], device["capability"]] for device in visible]

    def _retry_without_loader_variables(self) -> None:
        timed_out = any(stop["cause"] == "timeout" for stop in self._facts["interruptions"])
        if "torch" not in self._facts and not timed_out and any(map(self._env.get, LOADER_VARIABLES)):
            folders = self._env.get("LD_LIBRARY_PATH", "").split(os.pathsep)
            env = {name: value for name, value in self._env.items() if name not in LOADER_VARIABLES}
            self._facts.update(self._start("loader", in_target=True, variables=env, folders=folders).wait())

    def _start_folders(self, stack: dict[str, Any]) -> Probe:
        paths = [op["jit_folder"] for op in stack.get("ops", ()) if op.get("jit_folder")]
        if "triton" in stack.get("companions", ()):
            self._facts["triton_cache"] = os.path.join(self._target.workdir, deepspeed.triton_cache(self._env))
            paths.append(self._facts["triton_cache"])
        return self._start("folders", paths=paths)


def _is_reusable(stack: dict[str, Any], is_static: bool) -> bool:
    """Failures are never cached. Nor is another vendor's accelerator, whose devices no fresh probe looks at."""
    is_whole = "ops" in stack or (is_static and "config_trial" in stack)
    if not is_whole or stack["shadows_used"] or stack["deepspeed"]["accelerator"] not in ("cpu", "cuda"):
        return False
    failures = [op["failures"] for op in stack.get("ops", ())]
    failures += (companion["failure"] for companion in stack["companions"].values())
    failures += map(stack.get("config_trial", {}).get, ("failure", "rejections"))
    return not any(failures) and stack["deepspeed"]["slots"] != 0 and not stack["torch"]["numpy_failure"]
