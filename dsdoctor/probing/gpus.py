"""Which GPUs a job will use, and which change to its variables lets them work."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dsdoctor._util.unknowns import whole_number
from dsdoctor.facts.job import Job, Launcher
from dsdoctor.knowledge.launchers import MOST_SLOTS

# The variables that can break each step. Those that select or partition GPUs belong to the scheduler, and stay set.
SUSPECTS = {
    "start": re.compile(r"PYTORCH_\w*(ALLOC_CONF|MEMORY_CACHING)|CUDA_(MODULE_LOADING|\w*PTX_JIT|DEVICE_MAX_\w+)"),
    "matmul": re.compile(r"(TORCH_)?(CU)?BLAS(LT)?_\w+|PYTORCH_TUNABLEOP_\w+"),
    "nccl": re.compile(r"(TORCH_)?NCCL_\w+"),
}
VariableChange = dict[str, Any]  # The fields of the fact of that name.


def gpus_request(job: Job, env: Mapping[str, str]) -> dict[str, Any] | None:
    """Returns None if the job uses no GPU of this machine."""
    if job.is_static or job.elsewhere or env.get("DS_ACCELERATOR") == "cpu":
        return None
    return {"wanted": _wanted(job, env), "trains": job.trains}


def _wanted(job: Job, env: Mapping[str, str]) -> list[int] | None:
    """The indices of the visible GPUs that the ranks will use, or None for all. A rank uses its local rank's GPU."""
    launch, entry = job.launch, job.entry
    if job.min_gpus or (entry and entry.starts_own_ranks):
        return None
    if launch and launch.launcher is Launcher.PYTHON:
        is_one_rank = launch.tasks == 1 and (launch.sets_rank_variables or (entry and not entry.unread))
        return [whole_number(env.get("LOCAL_RANK")) or 0] if is_one_rank else None
    count = (launch and launch.ranks_per_node) or job.ranks
    return list(range(min(count, MOST_SLOTS))) if count else None


def left_after_exclusion(excluded: Sequence[int], facts: Mapping[str, Any]) -> dict[str, str]:
    """The variable that the deepspeed launcher sets under --exclude, once the machine's GPUs are counted."""
    amd = [sign for sign in facts.get("machine", {}).get("gpu_signs", ()) if sign["vendor"] == "amd"]
    count = len(facts.get("nvidia", {}).get("gpus") or amd)
    left = [str(slot) for slot in range(count) if slot not in excluded]
    return {"CUDA_VISIBLE_DEVICES": ",".join(left)} if count else {}


def failure_in(devices: Mapping[str, Any]) -> dict[str, Any] | None:
    """The first failure. One GPU that fails while another works is ignored, because no variable causes that."""
    failures = [device["failure"] for device in devices.get("visible", ()) if device["is_used"]]
    of_every_gpu = failures[0] if failures and all(failures) else None
    return devices.get("failure") or of_every_gpu or devices.get("library_failure")


def find_fix(
    facts: Mapping[str, Any], env: Mapping[str, str], try_with: Callable[[dict[str, str]], Mapping[str, Any]]
) -> VariableChange | None:
    """The smallest change that makes the failed step pass. `try_with` repeats the trial with other variables."""
    failure = failure_in(facts["devices"])
    if failure is None:
        return None
    step = "start" if failure["step"] == "kernel" else failure["step"]

    def works(change: VariableChange) -> bool:
        devices = try_with(_changed(env, **change))
        again = failure_in(devices)
        return bool(devices.get("visible")) and (again is None or again["step"] in _steps_after(step))

    for change in _other_libraries(facts, env, step):
        if works(change):
            return change
    names = sorted(filter(SUSPECTS[step].fullmatch, env))
    if names and works({"unset": names}):
        return {"unset": fewest(names, lambda some: works({"unset": some}))}
    return None


def _steps_after(step: str) -> list[str]:
    steps = list(SUSPECTS)
    return steps[steps.index(step) + 1 :]


def _other_libraries(facts: Mapping[str, Any], env: Mapping[str, str], step: str) -> Iterator[VariableChange]:
    """Changes to LD_LIBRARY_PATH: drop the folder of a loaded library, or add the driver's own folder."""
    loaded = facts["devices"].get("libraries", {}).get(step, ())
    for folder in dict.fromkeys(library["folder"] for library in loaded if library["folder"]):
        yield {"drop_folder": folder}
    drivers = facts.get("nvidia", {}).get("folder")
    if step == "start" and drivers and any(os.path.dirname(library["path"]) != drivers for library in loaded):
        yield {"add_folder": drivers}


def _changed(
    env: Mapping[str, str], unset: Sequence[str] = (), drop_folder: str = "", add_folder: str = ""
) -> dict[str, str]:
    changed = {name: value for name, value in env.items() if name not in unset}
    if drop_folder or add_folder:
        folders = [*env.get("LD_LIBRARY_PATH", "").split(":"), add_folder]
        changed["LD_LIBRARY_PATH"] = ":".join(entry for entry in folders if entry and entry != drop_folder)
    return changed


def fewest(names: list[str], suffices: Callable[[list[str]], bool], taken: Sequence[str] = ()) -> list[str]:
    """The `names` that are needed in addition to `taken`, if all of them suffice. Trials are slow, so it bisects."""
    if len(names) == 1:
        return names
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    for half in (first, second):
        if suffices([*taken, *half]):
            return fewest(half, suffices, taken)
    needed = fewest(first, suffices, [*taken, *second])
    return needed + fewest(second, suffices, [*taken, *needed])
