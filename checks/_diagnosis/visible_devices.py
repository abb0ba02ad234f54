"""CUDA_VISIBLE_DEVICES as the driver reads it: up to the first entry that names no GPU."""

import re
from typing import NamedTuple

from dsdoctor.facts import Nvidia


class Unusable(NamedTuple):
    reason: str
    leaves_none: bool


def first_unusable_entry(value: str, nvidia: Nvidia | None) -> Unusable | None:
    gpus = nvidia.gpus if nvidia else ()
    entries = [entry.strip() for entry in value.split(",")]
    if len(entries) > 1 and not entries[-1]:
        entries.pop()
    for position, entry in enumerate(entries):
        index = re.match(r"\+?0*(\d{1,9})", entry, re.ASCII)  # Whatever follows the number is ignored.
        if entry in entries[:position]:
            return Unusable(f"names GPU {entry} twice", leaves_none=True)
        if index:
            exists = not gpus or int(index[1]) < len(gpus) or any(gpu.mig for gpu in gpus)
        else:
            # NVML does not list MIG slices with the GPUs, and a UUID may be cut short.
            known = not gpus or any(not gpu.uuid or gpu.uuid.lower().startswith(entry.lower()) for gpu in gpus)
            exists = entry.startswith("MIG-") or (entry.startswith("GPU-") and known)
        if not exists:
            hides_all = position == 0 and entry in ("", "-1", "NoDevFiles")
            return Unusable("hides every GPU" if hides_all else f"names {entry!r}, which is no GPU here", position == 0)
    return None
