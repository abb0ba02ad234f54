"""The programs that a JIT build would run: which they are, and what they say about themselves."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from typing import Any

from . import channel, inputs, procfs


def run(command: str | list[str], cwd: str | None = None) -> tuple[int, str]:
    """Returns the exit status and the output, in English. A string goes through the shell, as ninja's commands do."""
    try:
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env={**os.environ, "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        return 127, str(error)
    return done.returncode, os.fsdecode(done.stdout)


def identify(name: str, pattern: str = r"(\d+\.\d+(?:\.\d+)?)") -> dict[str, Any]:
    inputs.note_program(name)
    path = shutil.which(name)
    if path is None:
        return {"name": name}
    status, banner = run([path, "--version"])
    inputs.tool_versions[path] = banner
    match = re.search(pattern, banner) if status == 0 else None
    return {"name": name, "path": path, "version": match[1] if match else "", "banner": channel.clip(banner.strip())}


def identify_compiler(name: str) -> dict[str, Any]:
    # A vendor's own version stands in brackets before the real one.
    compiler = identify(name, r"(?:\) |version )(\d+\.\d+(?:\.\d+)?)")
    banner = compiler.get("banner", "")
    if "clang" in banner:
        compiler["family"] = "clang"
    elif "Free Software Foundation" in banner:
        compiler["family"] = "gcc"
    else:
        compiler["family"] = ""
    return compiler


def identify_nvcc(path: str) -> dict[str, Any]:
    return identify(path, r"release (\d+\.\d+)")


def describe_toolchain(with_cuda: bool) -> dict[str, Any]:
    compiler = identify_compiler(os.environ.get("CXX", "c++"))
    toolchain = {"compiler": compiler, "ninja": identify("ninja"), "libstdcxx": _loaded_libstdcxx()}
    if compiler["family"]:
        helpers = {
            name: run([compiler["path"], f"-print-prog-name={name}"])[1].strip() for name in ("cc1plus", "as", "ld")
        }
        for helper in helpers.values():
            inputs.note_program(helper)
        toolchain["linker"] = identify(helpers["ld"])
        identify(helpers["as"])
    if with_cuda:
        toolchain["toolkit"] = _describe_toolkit()
    return toolchain


def python_has_the_compilers_libstdcxx() -> bool:
    compiler = os.environ.get("CXX", "c++")
    # clang's own pairing with libstdc++'s headers can be wrong, which only compiling them shows.
    if "Free Software Foundation" not in run([compiler, "--version"])[1]:
        return False
    return os.path.realpath(run([compiler, "-print-file-name=libstdc++.so"])[1].strip()) == _loaded_libstdcxx()


def _loaded_libstdcxx() -> str:
    return next((path for path in sorted(procfs.mapped_files()) if "/libstdc++.so" in path), "")


def _describe_toolkit() -> dict[str, Any]:
    home = getattr(sys.modules.get("torch.utils.cpp_extension"), "CUDA_HOME", None) or ""
    chosen_by = next((name for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), "")
    toolkit: dict[str, Any] = {"home": home, "chosen_by": chosen_by or ("PATH" if shutil.which("nvcc") else "default")}
    if not home:
        return toolkit
    nvcc = toolkit["nvcc"] = identify_nvcc(os.path.join(home, "bin", "nvcc"))
    toolkit["host_compiler"] = identify_compiler(os.environ.get("CC") or os.environ.get("NVCC_CCBIN") or "gcc")
    if nvcc.get("version"):
        # nvcc may be a wrapper or a link: its dry run tells where its helper programs are.
        steps = run([nvcc["path"], "--dryrun", "-x", "cu", "-c", os.devnull])[1]
        for folder in re.findall(r"^#\$ (?:_HERE_|CICC_PATH|NVVMIR_LIBRARY_DIR)=(.+)$", steps, re.M):
            inputs.note([folder, *(os.path.join(folder, name) for name in procfs.listdir(folder))])
    return toolkit
