"""The interpreter and its packages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.outcomes import Failure


class EnvironmentKind(Kind):
    VENV = "venv"
    CONDA = "conda"
    SYSTEM = "system"


class LockTool(Kind):
    UV = "uv"
    POETRY = "poetry"
    PIXI = "pixi"


@dataclass(frozen=True)
class Python:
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
    modules: Mapping[str, ModuleLocation] = field(default_factory=dict)
    installed: Mapping[str, Distribution] = field(default_factory=dict)
    torch_cuda: str = ""  # What torch's own record says that it was built for, however it was installed.
    torch_hip: str = ""

    def version(self, name: str) -> str:
        return self.installed[name].version if name in self.installed else ""


@dataclass(frozen=True)
class UnmetRequirement:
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

    libraries: tuple[str, ...] = ()  # On LD_LIBRARY_PATH, and named like one that torch needs.


@dataclass(frozen=True)
class DeepSpeed:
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
    """DeepSpeed's own question to NVML, where it fails."""

    failure: Failure
    stages: tuple[int, ...] = ()  # Of ZeRO, that ask it as they start.


@dataclass(frozen=True)
class Companion:
    """torchvision, torchaudio or triton, imported after torch."""

    failure: Failure | None = None
    ptxas: str = ""  # The CUDA version of the assembler that triton uses.
    blackwell_ptxas: str = ""  # Of the one for sm_100 and later, where it has two.
