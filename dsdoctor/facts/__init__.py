"""All that the probes observed. A check names the fields of `Facts` that it needs as its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsdoctor.facts.building import (
    Alternatives,
    Build,
    Destination,
    Op,
    OpInstallResult,
    PrebuiltRecord,
    Tool,
    Toolchain,
    Toolkit,
)
from dsdoctor.facts.cluster import Cluster, Node
from dsdoctor.facts.hardware import (
    Device,
    Devices,
    Folder,
    Gpu,
    Library,
    Limit,
    Lock,
    Machine,
    Memory,
    Nvidia,
    SharedMemory,
    VariableChange,
)
from dsdoctor.facts.job import Job
from dsdoctor.facts.outcomes import Failure, Interruption
from dsdoctor.facts.software import (
    Companion,
    DeepSpeed,
    Distribution,
    LoaderConflict,
    MemoryQuery,
    Packages,
    Python,
    Shadow,
    Torch,
    UnmetRequirement,
)
from dsdoctor.facts.target import Target
from dsdoctor.facts.training import ConfigTrial, LaunchResources, Model, Rejection, SmokeRun, SyntaxFault

__all__ = [
    "Alternatives",
    "Build",
    "Cluster",
    "Companion",
    "ConfigTrial",
    "DeepSpeed",
    "Destination",
    "Device",
    "Devices",
    "Distribution",
    "Facts",
    "Failure",
    "Folder",
    "Gpu",
    "Interruption",
    "Job",
    "LaunchResources",
    "Library",
    "Limit",
    "LoaderConflict",
    "Lock",
    "Machine",
    "Memory",
    "MemoryQuery",
    "Model",
    "Node",
    "Nvidia",
    "Op",
    "OpInstallResult",
    "Packages",
    "PrebuiltRecord",
    "Python",
    "Rejection",
    "Shadow",
    "SharedMemory",
    "SmokeRun",
    "SyntaxFault",
    "Target",
    "Tool",
    "Toolchain",
    "Toolkit",
    "Torch",
    "UnmetRequirement",
    "VariableChange",
]  # fmt: skip


@dataclass(frozen=True)
class Facts:
    """None stands for "not observed": the thing is absent, or an earlier fault hid it."""

    job: Job
    target: Target
    variables: Mapping[str, str] = field(default_factory=dict)  # All of the job's environment variables.
    interruptions: tuple[Interruption, ...] = ()
    machine: Machine | None = None
    nvidia: Nvidia | None = None
    python: Python | None = None
    packages: Packages | None = None
    unmet_requirements: tuple[UnmetRequirement, ...] = ()
    shadows_used: tuple[Shadow, ...] = ()
    import_failure: Failure | None = None
    loader_conflict: LoaderConflict | None = None
    torch: Torch | None = None
    deepspeed: DeepSpeed | None = None
    memory_query: MemoryQuery | None = None
    companions: Mapping[str, Companion] | None = None
    devices: Devices | None = None
    ops: tuple[Op, ...] | None = None
    toolchain: Toolchain | None = None
    alternatives: Alternatives | None = None
    triton_cache: str = ""  # The folder that DeepSpeed creates for triton.
    folders: Mapping[str, Folder] | None = None
    destination: Destination | None = None
    op_install: OpInstallResult | None = None
    config_trial: ConfigTrial | None = None
    syntax_fault: SyntaxFault | None = None
    launch_resources: LaunchResources | None = None
    model: Model | None = None
    smoke: SmokeRun | None = None
    cluster: Cluster | None = None
    probes: Mapping[str, Any] = field(default_factory=dict)  # What each plugin's probe returned, by its name.
