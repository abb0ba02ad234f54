"""The options of a build, checked before any work starts."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dsdoctor.errors import UsageError
from dsdoctor.knowledge.cuda import GPU_MODELS
from dsdoctor.probes import processors

MEMORY_PER_COMPILER = 2 << 30


@dataclass(frozen=True)
class Options:
    jobs: int | None = None
    arch: str | None = None
    cpu: str | None = None
    wheel: str | None = None
    stock: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"-j must be 1 or more, not {self.jobs}")
        kinds = ["native", *processors.kinds_here()]
        if self.cpu is not None and self.cpu not in kinds:
            raise UsageError(f"--cpu must be one of {', '.join(kinds)} on {os.uname().machine}, not {self.cpu!r}")
        if self.wheel is not None:
            _refuse_unusable_folder(self.wheel)

    def variables(self) -> dict[str, str]:
        return {} if self.arch is None else {"TORCH_CUDA_ARCH_LIST": parse_arch(self.arch)}


def parse_arch(given: str) -> str:
    """Returns a value for TORCH_CUDA_ARCH_LIST. An entry is written as 8.0, 80, sm_80 or a100, and may end in +PTX."""
    entries = []
    for entry in re.findall(r"[^\s,;]+", given) or [given]:
        name, plus, suffix = entry.lower().partition("+")
        match = re.fullmatch(r"(?:sm_?)?([3-9]|1\d)\.?(\d[af]?)", GPU_MODELS.get(name, name), re.ASCII)
        if not match or plus + suffix not in ("", "+ptx"):
            raise UsageError(f"--arch: {entry!r} is not a GPU architecture. Examples: 8.0, sm_80, 9.0+PTX, a100")
        entries.append(f"{match[1]}.{match[2]}{plus}{suffix.upper()}")
    return ";".join(dict.fromkeys(entries))


def default_jobs(cores: int, memory: int | None, env: Mapping[str, str]) -> int:
    limit = env.get("MAX_JOBS", "")
    if limit.isdecimal() and int(limit):
        return int(limit)
    if memory is None:
        return max(1, cores)
    return max(1, min(cores, memory // MEMORY_PER_COMPILER))


def _refuse_unusable_folder(path: str) -> None:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        raise UsageError(f"--wheel: {path} is not a folder")
    if not os.access(path, os.W_OK | os.X_OK):
        raise UsageError(f"--wheel: {path} is not writable")
