"""What the probes are asked about a job."""

from __future__ import annotations

import os
from typing import Any

from dsdoctor.facts.job import Job
from dsdoctor.knowledge import deepspeed
from dsdoctor.knowledge.config import BATCH_KEYS, nvme_paths
from dsdoctor.knowledge.launchers import SOURCES


def ops_request(job: Job, version: str) -> dict[str, Any]:
    implied = deepspeed.training_ops(version) if job.trains else {}
    if job.is_described:
        implied = {**{name: {} for name in job.possible_ops}, **deepspeed.runtime_ops(version)}
    return {"ops": list(dict.fromkeys(job.ops + job.needed_ops)), "all_ops": job.all_ops, "implied_ops": implied}


def config_request(job: Job) -> dict[str, Any] | None:
    entry, filled = job.entry, job.settings
    optimizers = entry.optimizers if entry else ()
    if filled is None and not optimizers:
        return None
    data = {name: value for name, value in (filled or {}).items() if name not in BATCH_KEYS}
    return {
        "data": {**data, BATCH_KEYS[1]: 1},  # The batch is judged once the ranks are known.
        "builds_optimizer": not (entry and entry.passes_optimizer),
        "builds_scheduler": not (entry and entry.passes_scheduler),
        "optimizers": [{"name": optimizer.name, "keywords": optimizer.keywords} for optimizer in optimizers],
    }


def entry_to_compile(job: Job, start: str) -> str:
    entry = job.entry
    return os.path.join(start, entry.path) if entry and entry.found and not entry.is_rewritten else ""


def launch_resources_request(job: Job, workdir: str, search_path: list[str]) -> dict[str, Any]:
    launch, runs_here = job.launch, not (job.is_static or job.elsewhere)
    folders = [
        *nvme_paths(job.settings, workdir).values(),
        job.output.value if job.output else workdir,
    ]
    return {
        "port": launch.port if launch and runs_here else None,
        "launcher": launch and SOURCES.get(launch.launcher),
        "search_path": search_path,
        "folders": [] if job.is_static else [path for path in folders if "\0" not in path],
        "data": [] if job.is_static else [argument.value for argument in job.data],
    }
