"""Ops and the tools that build them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.kinds import OpSource
from dsdoctor.facts.outcomes import Failure


class CompilerFamily(Kind):
    GCC = "gcc"
    CLANG = "clang"


@dataclass(frozen=True)
class Tool:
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
    home: str = ""
    chosen_by: ToolkitSource = ToolkitSource.DEFAULT
    nvcc: Tool = Tool("nvcc")
    host_compiler: Tool = Tool("gcc")


@dataclass(frozen=True)
class Toolchain:
    compiler: Tool
    ninja: Tool
    linker: Tool | None = None
    libstdcxx: str = ""  # The one that Python has loaded.
    toolkit: Toolkit | None = None  # Only if a needed op uses it.


@dataclass(frozen=True)
class Alternatives:
    """Looked for only when a build fails."""

    compilers: tuple[Tool, ...] = ()
    toolkits: tuple[Tool, ...] = ()  # Each one's nvcc.
    modules: tuple[str, ...] = ()
    proved: Mapping[str, str] = field(default_factory=dict)  # Variables with which every failing trial passed.


@dataclass(frozen=True)
class PrebuiltRecord:
    """What DeepSpeed's record says, and for an op that dsdoctor built, its own note."""

    accelerator: str | None
    torch: str
    cuda: str = ""
    torch_release: str = ""  # The whole version.
    cpu: str = ""
    lacking_features: tuple[str, ...] = ()  # That its code may use, and this processor lacks.


class BuildReason(Kind):
    ASKED = "asked"
    ALL = "all"  # It is part of `--ops all`.
    KEPT = "kept"  # It is already prebuilt, and DeepSpeed's record of it changes.


class BuildOrigin(Kind):
    COMPILED = "compiled"
    CACHE = "cache"


@dataclass(frozen=True)
class Build:
    """What `build-ops` did about an op."""

    reason: BuildReason
    origin: BuildOrigin | None = None  # Set once the op is verified.
    lean: bool = False
    fell_back_at: str = ""  # The step at which the lean build failed.
    seconds: float = 0  # Of all its steps together.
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
    INSTALL = "install"
    WHEEL = "wheel"
    REMOVE = "remove"


class InstallObstacle(Kind):
    READ_ONLY = "read-only"
    EDITABLE = "editable"
    CHANGED = "changed"
    DISK_FULL = "full"
    FAILED = "failed"


@dataclass(frozen=True)
class OpInstallResult:
    """What became of the built ops."""

    action: InstallAction
    ops: tuple[str, ...] = ()  # Those that it was done for.
    dropped: tuple[str, ...] = ()  # Prebuilt before, and no longer.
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
    name: str
    source: OpSource
    failures: tuple[Failure, ...] = ()
    proof: Proof | None = None
    needs: tuple[str, ...] = ()
    build_variable: str = ""
    prebuilt: PrebuiltRecord | None = None
    jit_folder: str = ""
    uses_flock: bool = False
    outdated: bool = False  # The JIT cache holds a build that ninja would replace.
    uses_toolkit: bool = False
    runs_nvcc: bool = False
    gpu_code: tuple[str, ...] = ()
    sources: int = 0
    debug_info: bool = False
    untranslated: bool = False  # On ROCm: its sources were not tried.
    build: Build | None = None
