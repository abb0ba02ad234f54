"""Describes the target's interpreter and its installed packages, without importing any of them."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
import sysconfig
import warnings
from importlib.machinery import PathFinder
from typing import Any

from . import channel, lock_files, procfs

# A real copy holds these; a user's file or folder of the same name does not.
HALLMARKS = {"torch": "torch_version.py", "deepspeed": "git_version_info.py"}
LARGEST_SCRIPT = 2 << 20
DESCRIBED = ("torch", "deepspeed", "torchvision", "torchaudio", "transformers", "accelerate")


def run(request: dict[str, Any]) -> None:
    job_path, workdir = request["job_path"], os.getcwd()
    own_folders = request.get("import_folders") or [workdir]
    if job_path[:1] == [workdir]:  # Unless PYTHONSAFEPATH keeps them off the path.
        job_path = [*own_folders, *job_path[1:]]
    modules = {name: _locate(name, job_path, own_folders) for name in HALLMARKS}
    torch, deepspeed = modules["torch"], modules["deepspeed"]
    build = procfs.read(os.path.join(torch["path"], "version.py")) if torch and torch["genuine"] else ""
    channel.emit(
        python=_describe_python(job_path),
        syntax_fault=_fault_in(request.get("entry", "")),
        packages={
            "modules": {name: found for name, found in modules.items() if found},
            "installed": _distributions(job_path),
            "torch_cuda": _recorded("cuda", build),
            "torch_hip": _recorded("hip", build),
            "shadows": [
                shadow for folder in own_folders for shadow in _shadows(folder, job_path, request["preloaded"])
            ],
            "op_names": _op_names(deepspeed["path"]) if deepspeed and deepspeed["genuine"] else [],
        },
    )


def _fault_in(script: str) -> dict[str, Any] | None:
    """Only this interpreter knows which syntax it accepts. Compiling the script runs none of it."""
    if not os.path.isfile(script) or os.path.getsize(script) > LARGEST_SCRIPT or not script.endswith(".py"):
        return None
    try:
        with open(script, "rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(stream.read(), script, "exec", dont_inherit=True)
    except SyntaxError as error:
        return {
            "message": error.msg,
            "line": error.lineno or 0,
            "is_in_any_python": isinstance(error, IndentationError),
        }
    except ValueError as error:  # The file has null bytes, for example because it is UTF-16.
        return {"message": str(error), "is_in_any_python": True}
    except (OSError, RecursionError, MemoryError):
        pass
    return None


def _recorded(name: str, version_file: str) -> str:
    found = re.search(rf"^{name}\b.*= *['\"]([\d.]+)", version_file, re.M)
    return found[1] if found else ""


def _describe_python(job_path: list[str]) -> dict[str, Any]:
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        kind = "conda"
    else:
        kind = "system" if sys.prefix == sys.base_prefix else "venv"
    include_dir = sysconfig.get_path("include", "nt" if os.name == "nt" else "posix_prefix")
    owner = lock_files.owner_of(sys.prefix)
    return {
        "locked_by": owner.tool if owner else "",
        "lock_file": owner.lock if owner else "",
        "executable": sys.executable,
        "version": "{}.{}.{}".format(*sys.version_info),
        "kind": kind,
        "prefix": sys.prefix,
        "path": job_path,
        "include_dir": include_dir,
        "has_headers": os.path.isfile(os.path.join(include_dir, "Python.h")),
        "site_packages": sysconfig.get_path("purelib"),
        "externally_managed": kind == "system"
        and os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")),
    }


def _locate(name: str, job_path: list[str], own_folders: list[str]) -> dict[str, Any] | None:
    own_path, sys.path = sys.path, job_path
    try:
        spec = importlib.util.find_spec(name)
    finally:
        sys.path = own_path
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return {"path": spec.origin, "genuine": False}
    folder = next(iter(spec.submodule_search_locations))
    parent = os.path.dirname(folder)
    hides_another = PathFinder.find_spec(name, [entry for entry in job_path if entry != parent]) is not None
    suspect = not parent.endswith("-packages") and (hides_another or parent in own_folders)
    genuine = spec.origin is not None and (not suspect or os.path.exists(os.path.join(folder, HALLMARKS[name])))
    return {"path": folder, "genuine": genuine, "is_namespace": spec.origin is None, "is_own": parent in own_folders}


def _distributions(job_path: list[str]) -> dict[str, dict[str, Any]]:
    """Reads the folder names, because importlib.metadata would parse every package's metadata on every check."""
    found: dict[str, dict[str, Any]] = {}
    for folder in job_path:
        for entry in procfs.listdir(folder):
            match = re.fullmatch(r"([^-]+)(?:-([^-]+))?.*\.(dist|egg)-info", entry)
            if not match:
                continue
            name = re.sub(r"[_.]+", "-", match[1]).lower()
            if name in found:
                continue
            found[name] = {"version": match[2] or ""}
            if name in DESCRIBED:
                found[name].update(_read_metadata(os.path.join(folder, entry)))
            elif not match[2]:  # For example the project in the working folder. We do not check its requirements.
                found[name]["version"] = _read_metadata(os.path.join(folder, entry)).get("version", "")
    return found


def _read_metadata(folder: str) -> dict[str, Any]:
    text = procfs.read(os.path.join(folder, "METADATA")) or procfs.read(os.path.join(folder, "PKG-INFO"))
    header = text.partition("\n\n")[0]
    version = re.search(r"^Version: (\S+)", header, re.M)
    return {
        **({"version": version[1]} if version else {}),
        "requires": [
            line
            for line in re.findall(r"^Requires-Dist: (.*)", header, re.M)
            if "extra ==" not in line or re.search(r"""extra == ['"](torch|deepspeed)['"]""", line)
        ],
    }


def _shadows(workdir: str, job_path: list[str], preloaded: list[str]) -> list[dict[str, str]]:
    """Modules in one of the job's own folders that hide an installed or standard one."""
    if workdir in sys.path or workdir not in map(os.path.realpath, job_path):
        return []
    found = []
    for entry in procfs.listdir(workdir):
        name = entry[:-3] if entry.endswith(".py") else entry
        if not name.isidentifier() or name in preloaded or name in HALLMARKS:
            continue
        path = os.path.join(workdir, entry if name != entry else os.path.join(entry, "__init__.py"))
        if not os.path.isfile(path):
            continue
        hidden = importlib.util.find_spec(name) if name not in sys.modules else sys.modules[name].__spec__
        if hidden and hidden.has_location and PathFinder.find_spec(name, [workdir]):
            found.append({"name": name, "path": path})
    return found


def _op_names(deepspeed_folder: str) -> list[str]:
    builders = glob.glob(os.path.join(glob.escape(deepspeed_folder), "ops", "op_builder", "**", "*.py"), recursive=True)
    names = {name for path in builders for name in re.findall(r"""\n\s+NAME = ['"](\w+)['"]""", procfs.read(path))}
    return sorted(names - {"deepspeed_not_implemented"})
