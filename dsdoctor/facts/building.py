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
    architectures: tuple[str, ...] = ()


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
    """What DeepSpeed noted when it was installed."""

    accelerator: str | None
    torch: str
    cuda: str = ""


@dataclass(frozen=True)
class Op:
    name: str
    source: str  # "prebuilt", "cached", "jit", "python" (nothing to compile) or "absent" (on this accelerator).
    # Steps: "compatible", "ninja", "builder", "build file", "relink", the trial's "preprocess", "compile", "link"
    # and "load", and "real" for building, loading or stepping the op itself.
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
