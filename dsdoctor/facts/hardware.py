"""The machine, its GPUs and its folders."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.outcomes import Failure, Step


@dataclass(frozen=True)
class Memory:
    """The machine's RAM, in bytes."""

    total: int
    available: int
    swap: int = 0
    cgroup_limit: int | None = None

    @property
    def usable(self) -> int:
        return min(self.available, self.cgroup_limit or self.available)


@dataclass(frozen=True)
class SharedMemory:
    """/dev/shm. Sizes are in bytes."""

    size: int
    free: int
    writable: bool = True
    leftovers: Mapping[str, int] = field(default_factory=dict)  # Files left by ended jobs, with their sizes.


@dataclass(frozen=True)
class Limit:
    """A process limit, as `ulimit` shows it. None is unlimited."""

    soft: int | None = None
    hard: int | None = None


class Place(Kind):
    """The container, scheduler or subsystem that the job runs in, most specific first."""

    KUBERNETES = "kubernetes"
    APPTAINER = "apptainer"
    PODMAN = "podman"
    DOCKER = "docker"
    SLURM = "slurm"
    WSL = "wsl"


class GpuVendor(Kind):
    """The maker of a GPU."""

    NVIDIA = "nvidia"
    AMD = "amd"


@dataclass(frozen=True)
class GpuSign:
    """A GPU that is visible without a driver library: as a device file, or on the PCI bus."""

    vendor: GpuVendor
    path: str


@dataclass(frozen=True)
class Machine:
    """The machine on which the probes ran."""

    host: str
    os: str = "linux"
    arch: str = "x86_64"
    glibc: str = ""  # Its version. It is empty with another C library.
    is_root: bool = False
    cores: int = 1
    cpu_features: tuple[str, ...] = ()  # The features that a compiler may use.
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
    """One GPU, as NVML reports it."""

    index: int
    name: str
    uuid: str = ""
    capability: tuple[int, ...] | None = None
    memory: int | None = None
    mig: bool = False


@dataclass(frozen=True)
class Nvidia:
    """The NVIDIA driver, as NVML reports it."""

    driver: str = ""
    cuda: str = ""  # The newest CUDA that the driver supports. This is not the toolkit's version.
    gpus: tuple[Gpu, ...] = ()
    error: str = ""
    library_mismatch: bool = False
    folder: str = ""  # The folder of the driver's libraries.


@dataclass(frozen=True)
class Device:
    """One GPU, as the target's torch sees it. If the job uses this GPU, a kernel was run on it."""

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
    """A shared library that a GPU trial loaded."""

    path: str
    folder: str = ""  # The entry of LD_LIBRARY_PATH that leads to it.


@dataclass(frozen=True)
class VariableChange:
    """A change to the job's variables that made a failed GPU trial pass."""

    unset: tuple[str, ...] = ()
    drop_folder: str = ""  # A folder to remove from LD_LIBRARY_PATH.
    add_folder: str = ""  # A folder to add at the end of LD_LIBRARY_PATH.


@dataclass(frozen=True)
class Devices:
    """The GPUs as the target's torch sees them, and the result of trying them."""

    visible: tuple[Device, ...] = ()
    failure: Failure | None = None  # The error from starting CUDA.
    driver_status: int | None = None  # What cuInit returns after that error, if there is a driver.
    driver_cuda: str = ""  # The newest CUDA that this driver library supports.
    library_failure: Failure | None = None  # An error from cuBLAS or NCCL, on a GPU that runs kernels.
    libraries: Mapping[Step, tuple[Library, ...]] = field(default_factory=dict)  # By the step that uses them.
    nccl: str = ""
    cure: VariableChange | None = None


@dataclass(frozen=True)
class Lock:
    """The lock file of a JIT build."""

    path: str
    age: int  # In seconds.
    holder: int | None = None  # The id of the process that holds the lock.
    holder_stopped: bool = False
    is_open: bool | None = False  # Whether any process on this machine has it open. None if not known.
    writable: bool = True


class FolderObstacle(Kind):
    """Why a folder cannot be written to."""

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
    """A folder that the job writes to. It may not exist yet."""

    path: str
    existing: str  # The folder itself, or its nearest parent that exists.
    obstacle: FolderObstacle | None = None  # Why nothing can be written in `existing`.
    foreign_files: tuple[str, ...] = ()  # Files that a build rewrites, and this user cannot write.
    free: int | None = None  # In bytes.
    file_system: str = ""
    is_network: bool = False
    noexec: bool = False
    lock: Lock | None = None
