"""Ops and the tools that build them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor.facts.outcomes import Failure


@dataclass(frozen=True)
class Tool:
    name: str
    path: str = ""  # Empty if it was not found.
    version: str = ""  # Empty if it does not run.
    family: str = ""  # "gcc" or "clang".
    banner: str = ""

    @property
    def label(self) -> str:
        return f"{self.family or os.path.basename(self.name)} {self.version}".strip()


@dataclass(frozen=True)
class Toolkit:
    home: str = ""
    chosen_by: str = ""  # "CUDA_HOME", "CUDA_PATH", "PATH" or "default".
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


@dataclass(frozen=True)
class Build:
    """What `build-ops` did about an op."""

    reason: str  # It was "asked" for, is one of "all", or was "kept": already prebuilt, under a record that changes.
    origin: str = ""  # "compiled" or "cache", once it is verified.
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


@dataclass(frozen=True)
class Handover:
    """What became of the built ops."""

    action: str  # "install", "wheel" or "remove".
    ops: tuple[str, ...] = ()  # Those that it was done for.
    dropped: tuple[str, ...] = ()  # Prebuilt before, and no longer.
    wheel: str = ""
    log: str = ""
    obstacle: str = ""  # "read-only", "editable", "changed", "full" or "failed".
    detail: str = ""


@dataclass(frozen=True)
class Op:
    name: str
    source: str  # "prebuilt", "cached", "jit", "python" (nothing to compile) or "absent" (on this accelerator).
    # Steps: "compatible", "ninja", "builder", "build file", "relink", the trial's "preprocess", "compile", "link"
    # and "load", "real" for building, loading or stepping the op itself, and "prebuild" for one that we cannot.
    failures: tuple[Failure, ...] = ()
    proof: str = ""  # Of the op itself: "loaded", "stepped" or "compared" (with torch's numbers).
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
