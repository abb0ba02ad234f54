"""All that a probe's result depends on, so that a cached result can be proved current."""

from __future__ import annotations

import os
import sys
from typing import Iterable

from . import procfs

# torch, DeepSpeed and the compilers look for these programs on PATH.
PROGRAMS = ("as", "c++", "cc", "ccache", "g++", "gcc", "ld", "ninja", "numactl", "nvcc", "sccache", "sh", "which")
SEARCH_PATH_VARIABLES = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
SYSTEM_PATHS = ("/etc/ld.so.cache", "/etc/ld.so.preload", "/usr/include", "/usr/local/include", "/usr/local/cuda")

paths: set[str] = set()
# A wrapper script hides what it starts, so a tool's answer to `--version` is asked for again.
tool_versions: dict[str, str] = {}


def note(found: Iterable[str]) -> None:
    """Files read, or looked for and absent. A folder stands for the names in it."""
    paths.update(path for path in found if path)


def note_program(name: str) -> None:
    note([name] if os.sep in name else (os.path.join(folder, name) for folder in os.get_exec_path()))


def of_this_process() -> list[str]:
    """Python modules and shared libraries loaded so far."""
    # We avoid getattr, because lazy modules import things when asked for an attribute that they lack.
    modules = (object.__getattribute__(m, "__dict__") for m in list(sys.modules.values()) if _is_module(m))
    files = {file for file in (module.get("__file__") for module in modules) if isinstance(file, str)}
    libraries = {path for path in procfs.mapped_files() if ".so" in path}
    return [*files, *libraries, *map(os.path.dirname, libraries)]


def _is_module(candidate: object) -> bool:
    return issubclass(type(candidate), type(sys))


def collect(scratch: str) -> dict[str, object]:
    note([*of_this_process(), *SYSTEM_PATHS, sys.executable])
    note(entry for entry in sys.path if entry != os.getcwd())
    for folder in filter(os.path.isabs, sys.path):  # Python runs these as it starts, and they are no modules.
        note(os.path.join(folder, name) for name in procfs.listdir(folder) if name.endswith(".pth"))
    note([os.path.join(sys.prefix, "pyvenv.cfg")])
    for program in PROGRAMS:
        note_program(program)
    for variable in SEARCH_PATH_VARIABLES:
        note(os.environ.get(variable, "").split(os.pathsep))
    ours = (scratch, os.path.realpath(scratch))
    return {"paths": sorted(path for path in paths if not path.startswith(ours)), "tool_versions": tool_versions}
