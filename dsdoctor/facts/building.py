"""Ops and the tools that build them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.kinds import OpSource
from dsdoctor.facts.outcomes import Failure


class CompilerFamily(Kind):
    """The kind of a C++ compiler."""

    GCC = "gcc"
    CLANG = "clang"


@dataclass(frozen=True)
class Tool:
    """A program that is used to build ops, such as g++, ninja or nvcc."""

    name: str
    path: str = ""  # Empty if it was not found.
    version: str = ""  # Empty if it does not run.
    family: CompilerFamily | None = None
    banner: str = ""

    @property
    def label(self) -> str:
        return f"{self.family or os.path.basename(self.name)} {self.version}".strip()


class ToolkitSource(Kind):
    """How torch found the CUDA toolkit."""

    CUDA_HOME = "CUDA_HOME"
    CUDA_PATH = "CUDA_PATH"
    PATH = "PATH"
    DEFAULT = "default"


@dataclass(frozen=True)
class Toolkit:
    """The CUDA toolkit that torch would use."""

    home: str = ""
    chosen_by: ToolkitSource = ToolkitSource.DEFAULT
    nvcc: Tool = Tool("nvcc")
    host_compiler: Tool = Tool("gcc")


@dataclass(frozen=True)
class Toolchain:
    """The tools that a JIT build would use."""

    compiler: Tool
    ninja: Tool
    linker: Tool | None = None
    libstdcxx: str = ""  # The C++ library that Python has loaded.
    toolkit: Toolkit | None = None  # Set only if a needed op uses CUDA.


@dataclass(frozen=True)
class Alternatives:
    """Other build tools on this machine. dsdoctor looks for them only when a build fails."""

    compilers: tuple[Tool, ...] = ()
    toolkits: tuple[Tool, ...] = ()  # The nvcc of each toolkit.
    modules: tuple[str, ...] = ()
    proved: Mapping[str, str] = field(default_factory=dict)  # Variables with which every failing trial passed.


@dataclass(frozen=True)
class PrebuiltRecord:
    """What a prebuilt op was built for, from DeepSpeed's record and from the note that `build-ops` leaves."""

    accelerator: str | None
    torch: str
    cuda: str = ""
    torch_release: str = ""  # The full version of torch.
    cpu: str = ""
    lacking_features: tuple[str, ...] = ()  # CPU features that the op may use and this CPU does not have.


class BuildReason(Kind):
    """Why `build-ops` builds an op."""

    ASKED = "asked"
    ALL = "all"  # It is part of `--ops all`.
    KEPT = "kept"  # The op is already prebuilt, and DeepSpeed's record of it changes.


class BuildOrigin(Kind):
    """Where `build-ops` got an op's library from."""

    COMPILED = "compiled"
    CACHE = "cache"


@dataclass(frozen=True)
class Build:
    """What `build-ops` did for one op."""

    reason: BuildReason
    origin: BuildOrigin | None = None  # Set once the op is verified.
    lean: bool = False
    fell_back_at: str = ""  # The step at which the lean build failed.
    seconds: float = 0  # The wall time from its first step to its last.
    cpu: str = ""
    not_run_because: str = ""


@dataclass(frozen=True)
class Destination:
    """The machine that `build-ops` builds for."""

    accelerator: str
    cpu: str
    cpu_chosen_by: str
    gpus_chosen_by: str


class InstallAction(Kind):
    """What `build-ops` was asked to do with the ops."""

    INSTALL = "install"
    WHEEL = "wheel"
    REMOVE = "remove"


class InstallObstacle(Kind):
    """Why `build-ops` could not install, pack or remove the ops."""

    READ_ONLY = "read-only"
    EDITABLE = "editable"
    CHANGED = "changed"
    DISK_FULL = "full"
    FAILED = "failed"


@dataclass(frozen=True)
class OpInstallResult:
    """The result of installing, packing or removing built ops."""

    action: InstallAction
    ops: tuple[str, ...] = ()  # The ops for which the action was done.
    dropped: tuple[str, ...] = ()  # Ops that were prebuilt before, and are not now.
    wheel: str = ""
    log: str = ""
    obstacle: InstallObstacle | None = None
    detail: str = ""


class Proof(Kind):
    """What was done with the real op."""

    LOADED = "loaded"
    STEPPED = "stepped"
    COMPARED = "compared"  # Its results match torch's.


@dataclass(frozen=True)
class Op:
    """One DeepSpeed op, such as cpu_adam, and the result of trying it."""

    name: str
    source: OpSource
    failures: tuple[Failure, ...] = ()
    proof: Proof | None = None
    needs: tuple[str, ...] = ()  # Other ops that this op needs.
    build_variable: str = ""  # For example, DS_BUILD_CPU_ADAM.
    prebuilt: PrebuiltRecord | None = None
    jit_folder: str = ""
    uses_flock: bool = False
    outdated: bool = False  # The JIT cache holds a build that ninja would replace.
    uses_toolkit: bool = False
    runs_nvcc: bool = False
    gpu_code: tuple[str, ...] = ()
    sources: int = 0
    debug_info: bool = False
    untranslated: bool = False  # On ROCm, the op's sources were not tried.
    build: Build | None = None
