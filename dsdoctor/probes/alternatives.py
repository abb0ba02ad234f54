"""Other compilers and CUDA toolkits on this machine, and the first combination that passes the trial."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
import sys
from typing import Any, Callable

from . import procfs, tools

MOST_TRIALS = 6
COMPILER_NAME = re.compile(r"(\w+-conda\w*-linux-gnu-)?g\+\+(-?[\d.]+)?")
COMPILER_FOLDERS = ("/usr/bin", "/usr/local/bin", "/opt/rh/*/root/usr/bin", "/opt/gcc*/bin", "/usr/local/gcc*/bin")
TOOLKIT_FOLDERS = ("/usr/local/cuda*", "/opt/cuda*", "/opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*", "/usr")


def find(toolchain: dict[str, Any], torch_cuda: str, data_dir: str, passes: Callable[[dict[str, str]], bool]) -> Any:
    prefixes = _prefixes(data_dir)
    compilers = _compilers(prefixes)
    toolkits = _toolkits(prefixes) if "toolkit" in toolchain else []
    attempts = itertools.islice(_combinations(toolchain, compilers, toolkits, torch_cuda), MOST_TRIALS)
    return {
        "compilers": compilers,
        "toolkits": toolkits,
        "modules": _modules(),
        "proved": next(filter(passes, attempts), {}),
    }


def _prefixes(data_dir: str) -> list[str]:
    conda = procfs.read(os.path.expanduser("~/.conda/environments.txt")).splitlines()
    ours = [os.path.join(data_dir, name) for name in procfs.listdir(data_dir)]
    return [prefix for prefix in (sys.prefix, os.environ.get("CONDA_PREFIX"), *ours, *conda) if prefix]


def _expand(patterns: tuple[str, ...]) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(pattern))]


def _distinct(paths: list[str]) -> list[str]:
    by_target: dict[str, str] = {}
    for path in paths:
        by_target.setdefault(os.path.realpath(path), path)
    return list(by_target.values())


def _compilers(prefixes: list[str]) -> list[dict[str, Any]]:
    folders = [*os.get_exec_path(), *_expand(COMPILER_FOLDERS), *(prefix + "/bin" for prefix in prefixes)]
    paths = [
        os.path.join(folder, name)
        for folder in _distinct(folders)
        for name in procfs.listdir(folder)
        if COMPILER_NAME.fullmatch(name)
    ]
    return [compiler for compiler in map(tools.identify_compiler, _distinct(paths)) if compiler.get("version")]


def _toolkits(prefixes: list[str]) -> list[dict[str, Any]]:
    wheels = tuple(glob.escape(folder) + "/nvidia/cu[0-9]*" for folder in (*sys.path, *prefixes))
    on_path = [os.path.dirname(folder) for folder in os.get_exec_path()]
    homes = _distinct([*_expand(TOOLKIT_FOLDERS + wheels), *prefixes, *on_path])
    found = (tools.identify_nvcc(home + "/bin/nvcc") for home in homes)
    return [nvcc for nvcc in found if nvcc.get("version")]


def _combinations(
    toolchain: dict[str, Any], compilers: list[dict[str, Any]], toolkits: list[dict[str, Any]], torch_cuda: str
) -> list[dict[str, str]]:
    """The sets of variables to try, with the fewest changes first."""
    home = toolchain.get("toolkit", {}).get("home", "")
    fitting = [nvcc for nvcc in toolkits if nvcc["version"].split(".")[0] == torch_cuda.split(".")[0]]
    fitting.sort(key=lambda nvcc: nvcc["version"] != torch_cuda)
    homes = [os.path.dirname(os.path.dirname(nvcc["path"])) for nvcc in fitting]
    toolkit_choices = [{"CUDA_HOME": other} for other in homes if os.path.realpath(other) != os.path.realpath(home)]
    compiler_choices = []
    for compiler in compilers:
        folder, name = os.path.split(compiler["path"])
        choice = {"CXX": compiler["path"]}
        if "toolkit" in toolchain:  # nvcc takes its host compiler from CC.
            choice["CC"] = shutil.which(os.path.join(folder, name.replace("g++", "gcc"))) or compiler["path"]
        current = (toolchain["compiler"], toolchain.get("toolkit", {}).get("host_compiler", compiler))
        if any(tool.get("version") != compiler["version"] for tool in current):
            compiler_choices.append(choice)
    both = [{**toolkit, **compiler} for toolkit in toolkit_choices[:1] for compiler in compiler_choices]
    return [*toolkit_choices[:2], *compiler_choices[:3], *both]


def _modules() -> list[str]:
    """Compiler and CUDA modules of Lmod or Environment Modules. `avail` lists without running any modulefile."""
    command = os.environ.get("LMOD_CMD") or os.environ.get("MODULES_CMD")
    return parse_modules(tools.run([command, "python", "-t", "avail"])[1]) if command else []


def parse_modules(listing: str) -> list[str]:
    pattern = r"^((?:[\w.+-]+/)*(?:gcc|gcccore|gnu|cuda|cudatoolkit)[/-]?\d[\w.+/-]*(?<!/))(?:\(.*\)| <.*>)?[ \t]*$"
    return list(dict.fromkeys(re.findall(pattern, listing, re.M | re.I)))
