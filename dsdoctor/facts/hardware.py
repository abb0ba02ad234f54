"""The machine, its GPUs and its folders."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.outcomes import Failure, Step


@dataclass(frozen=True)
class Memory:
    total: int
    available: int
    swap: int = 0
    cgroup_limit: int | None = None

    @property
    def usable(self) -> int:
        return min(self.available, self.cgroup_limit or self.available)


@dataclass(frozen=True)
class SharedMemory:
    size: int
    free: int
    writable: bool = True
    leftovers: Mapping[str, int] = field(default_factory=dict)  # Files of jobs that no process holds, with sizes.


@dataclass(frozen=True)
class Limit:
    """None is unlimited."""

    soft: int | None = None
    hard: int | None = None


class Place(Kind):
    """What the job runs inside, most specific first."""

    KUBERNETES = "kubernetes"
    APPTAINER = "apptainer"
    PODMAN = "podman"
    DOCKER = "docker"
    SLURM = "slurm"
    WSL = "wsl"


class GpuVendor(Kind):
    NVIDIA = "nvidia"
    AMD = "amd"


@dataclass(frozen=True)
class GpuSign:
    """A GPU that shows without any driver library: as a device file, or on the PCI bus."""

    vendor: GpuVendor
    path: str


@dataclass(frozen=True)
class Machine:
    host: str
    os: str = "linux"
    arch: str = "x86_64"
    is_root: bool = False
    cores: int = 1
    cpu_features: tuple[str, ...] = ()  # Those that a compiler may use.
    places: tuple[Place, ...] = ()
    package_manager: str = ""
    conda: str = ""
    uv: str = ""
    memory: Memory | None = None
    shm: SharedMemory | None = None
    open_files: Limit = Limit()
    memlock: Limit = Limit()
    address_space: Limit = Limit()
    has_infiniband: bool = False
    has_sys_nice: bool = False
    interfaces: tuple[str, ...] = ()
    gpu_signs: tuple[GpuSign, ...] = ()
    nvidia_module: str = ""  # The version of the loaded kernel module.


@dataclass(frozen=True)
class Gpu:
    """As NVML sees it."""

    index: int
    name: str
    uuid: str = ""
    capability: tuple[int, ...] | None = None
    memory: int | None = None
    mig: bool = False


@dataclass(frozen=True)
class Nvidia:
    driver: str = ""
    cuda: str = ""  # The newest CUDA that the driver supports; no toolkit.
    gpus: tuple[Gpu, ...] = ()
    error: str = ""
    library_mismatch: bool = False
    folder: str = ""  # Of the driver's libraries.


@dataclass(frozen=True)
class Device:
    """As the target's torch sees it, after running a kernel on it if the job uses it."""

    index: int
    name: str
    capability: tuple[int, ...]
    memory: int
    free: int | None = None
    failure: Failure | None = None
    is_used: bool = True
    shares_host_memory: bool = False


@dataclass(frozen=True)
class Library:
    path: str
    folder: str = ""  # The entry of LD_LIBRARY_PATH that leads to it.


@dataclass(frozen=True)
class VariableChange:
    """A change to the job's variables with which the step that failed on the GPUs has passed."""

    unset: tuple[str, ...] = ()
    drop_folder: str = ""  # From LD_LIBRARY_PATH.
    add_folder: str = ""  # At its end.


@dataclass(frozen=True)
class Devices:
    """The GPUs as the target's torch sees them, and the result of trying them."""

    visible: tuple[Device, ...] = ()
    failure: Failure | None = None  # Of starting CUDA.
    driver_status: int | None = None  # What cuInit then returns, if there is a driver to ask.
    driver_cuda: str = ""  # The newest CUDA that this driver library supports.
    library_failure: Failure | None = None  # Of cuBLAS or NCCL, on a GPU that runs kernels.
    libraries: Mapping[Step, tuple[Library, ...]] = field(default_factory=dict)  # By the step that rests on them.
    nccl: str = ""
    cure: VariableChange | None = None


@dataclass(frozen=True)
class Lock:
    path: str
    age: int
    holder: int | None = None
    holder_stopped: bool = False
    is_open: bool | None = False  # In any process of this machine, seen or not. None if that cannot be told.
    writable: bool = True


class FolderObstacle(Kind):
    NOT_A_FOLDER = "not-a-folder"
    READ_ONLY = "read-only"
    NOT_WRITABLE = "not-writable"

    @property
    def phrase(self) -> str:
        return {
            FolderObstacle.NOT_A_FOLDER: "is not a folder",
            FolderObstacle.READ_ONLY: "is on a read-only file system",
            FolderObstacle.NOT_WRITABLE: "is not writable by this user",
        }[self]


@dataclass(frozen=True)
class Folder:
    path: str
    existing: str  # The folder itself, or its nearest parent that exists.
    obstacle: FolderObstacle | None = None  # Why nothing can be written in `existing`.
    foreign_files: tuple[str, ...] = ()
    free: int | None = None
    file_system: str = ""
    is_network: bool = False
    noexec: bool = False
    lock: Lock | None = None
