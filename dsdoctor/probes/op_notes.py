"""dsdoctor's notes, inside a DeepSpeed package, on what each op was built for. DeepSpeed's own record says less."""

from __future__ import annotations

import json
import os
from typing import Any

from . import procfs

FILE_NAME = "dsdoctor_ops.json"
FORMAT = 1


def read(package: str) -> dict[str, dict[str, Any]]:
    """For each op: `torch`, `accelerator`, `cpu`, `cpu_features`, `gpu_code` and `library`."""
    try:
        return dict(json.loads(procfs.read(os.path.join(package, FILE_NAME)))["ops"])
    except (ValueError, KeyError, TypeError):
        return {}


def encode(notes: dict[str, dict[str, Any]]) -> bytes:
    return json.dumps({"format": FORMAT, "ops": notes}, indent=1, sort_keys=True).encode() + b"\n"


def fits(record: dict[str, Any], note: dict[str, Any] | None, new: dict[str, Any]) -> bool:
    """Whether an op that was prebuilt under DeepSpeed's `record` is still valid under the `new` record."""
    note = note or {}
    accelerator = record.get("accelerator_name") or note.get("accelerator") or new["accelerator_name"]
    return (
        accelerator == new["accelerator_name"]
        and note.get("torch", new["torch"]) == new["torch"]
        and all(record["torch_info"].get(name, "0.0") == value for name, value in new["torch_info"].items())
    )
