"""The interpreter and its packages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.outcomes import Failure


class EnvironmentKind(Kind):
    """The kind of a Python environment."""

    VENV = "venv"
    CONDA = "conda"
    SYSTEM = "system"


class LockTool(Kind):
    """A tool that manages an environment with a lock file."""

    UV = "uv"
    POETRY = "poetry"
    PIXI = "pixi"


@dataclass(frozen=True)
class Python:
    """The target's Python."""

    executable: str
    version: str
    kind: EnvironmentKind
    prefix: str = ""
    path: tuple[str, ...] = ()
    include_dir: str = ""
    has_headers: bool = True
    site_packages: str = ""
    externally_managed: bool = False
    locked_by: LockTool | None = None  # The tool whose lock file decides the packages.
    lock_file: str = ""


@dataclass(frozen=True)
class ModuleLocation:
    """What `import torch` or `import deepspeed` would find."""

    path: str
    genuine: bool
    is_namespace: bool = False
    is_own: bool = False  # In the job's working folder, or beside its script.


@dataclass(frozen=True)
class Distribution:
    """An installed package."""

    version: str
    requires: tuple[str, ...] = ()


@dataclass(frozen=True)
class Shadow:
    """A file in the working folder that hides another module."""

    name: str
    path: str
    lacks: tuple[str, ...] = ()  # Names that torch or DeepSpeed use from that module, and the file does not have.


@dataclass(frozen=True)
class Packages:
    """What is installed in the target. It is read without importing torch."""

    modules: Mapping[str, ModuleLocation] = field(default_factory=dict)
    installed: Mapping[str, Distribution] = field(default_factory=dict)
    torch_cuda: str = ""  # The CUDA version that torch was built for, from torch's own files.
    torch_hip: str = ""

    def version(self, name: str) -> str:
        return self.installed[name].version if name in self.installed else ""


@dataclass(frozen=True)
class MissingFiles:
    """The record of an installed package lists code that is not on the disk."""

    package: str
    count: int
    example: str  # A path under site-packages.


@dataclass(frozen=True)
class UnmetRequirement:
    """The package `of` requires `package`, which is missing or has the wrong version."""

    of: str
    of_version: str
    package: str
    requirement: str
    installed: str

    @property
    def sentence(self) -> str:
        found = f"{self.installed} is installed" if self.installed else "it is not installed"
        return f"{self.of} {self.of_version} requires {self.requirement}, but {found}"


@dataclass(frozen=True)
class Torch:
    """The target's torch, after it was imported."""

    version: str
    path: str = ""
    cuda: str = ""
    hip: str = ""
    gpu_code: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    nccl: str = ""
    numpy_failure: Failure | None = None


@dataclass(frozen=True)
class LoaderConflict:
    """torch imports only without the job's LD_LIBRARY_PATH and LD_PRELOAD."""

    libraries: tuple[str, ...] = ()  # Files on LD_LIBRARY_PATH with the name of a library that torch needs.


@dataclass(frozen=True)
class DeepSpeed:
    """The target's DeepSpeed, after it was imported."""

    version: str
    accelerator: str
    backend: str
    path: str = ""
    has_gpu: bool = False
    bf16: bool | None = None
    fp16: bool | None = None
    slots: int | None = None  # The devices that its launcher counts on the CPU accelerator; 0 if it cannot.
    creates_triton_cache: bool = False


@dataclass(frozen=True)
class MemoryQuery:
    """DeepSpeed asks NVML about GPU memory, and the call fails."""

    failure: Failure
    stages: tuple[int, ...] = ()  # The ZeRO stages that make this call when they start.


@dataclass(frozen=True)
class Companion:
    """torchvision, torchaudio or triton, imported after torch."""

    failure: Failure | None = None
    ptxas: str = ""  # The CUDA version of the assembler that triton uses.
    blackwell_ptxas: str = ""  # The same for sm_100 and later, if triton has a second assembler.
