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
    MissingFiles,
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
    "MissingFiles",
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
    """All that dsdoctor observed. None means "not observed": the thing is absent, or an earlier fault hid it."""

    job: Job  # What dsdoctor read from the launch command, the scripts and the config.
    target: Target  # The interpreter that was examined.
    variables: Mapping[str, str] = field(default_factory=dict)  # All of the job's environment variables.
    interruptions: tuple[Interruption, ...] = ()  # The probes that did not finish.
    machine: Machine | None = None  # The CPU, memory, limits and container.
    nvidia: Nvidia | None = None  # The NVIDIA driver and its GPUs.
    python: Python | None = None  # The target's Python.
    packages: Packages | None = None  # The target's installed packages.
    unmet_requirements: tuple[UnmetRequirement, ...] = ()  # Conflicts between installed packages.
    shadows_used: tuple[Shadow, ...] = ()  # The job's files that were imported in place of a library.
    import_failure: Failure | None = None  # The error from `import torch` or `import deepspeed`.
    missing_files: MissingFiles | None = None  # Set if the package behind that error has lost files.
    loader_conflict: LoaderConflict | None = None  # Set if the loader's variables break `import torch`.
    torch: Torch | None = None  # Set if torch was imported.
    deepspeed: DeepSpeed | None = None  # Set if DeepSpeed was imported.
    memory_query: MemoryQuery | None = None  # Set if DeepSpeed cannot ask NVML about GPU memory.
    companions: Mapping[str, Companion] | None = None  # By package name.
    devices: Devices | None = None  # The GPUs that torch sees.
    ops: tuple[Op, ...] | None = None  # The DeepSpeed ops that were examined.
    toolchain: Toolchain | None = None  # The tools that build those ops.
    alternatives: Alternatives | None = None  # Other compilers and CUDA toolkits on this machine.
    triton_cache: str = ""  # The folder that DeepSpeed creates for triton.
    folders: Mapping[str, Folder] | None = None  # The ops' JIT cache folders and triton's cache, by path.
    destination: Destination | None = None  # Only from `build-ops`.
    op_install: OpInstallResult | None = None  # Only from `build-ops`.
    config_trial: ConfigTrial | None = None  # What the installed DeepSpeed says about the config.
    syntax_fault: SyntaxFault | None = None  # A syntax error in the entry script.
    launch_resources: LaunchResources | None = None  # The port, folders and files that the launch needs.
    model: Model | None = None  # The model's weight files.
    smoke: SmokeRun | None = None  # Only from `smoke`.
    cluster: Cluster | None = None  # Only for a job with several nodes.
    probes: Mapping[str, Any] = field(default_factory=dict)  # What each plugin's probe returned, by its name.
