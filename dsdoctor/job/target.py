"""Chooses the interpreter to check."""

import os
import shutil
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder

from dsdoctor.errors import UsageError
from dsdoctor.facts.target import Target


def choose_target(python: str | None, env: Mapping[str, str], workdir: str) -> Target:
    if python is not None:
        return Target(_given(python, env, workdir), "--python", workdir)
    for prefix, kind in _active_environments(env):
        # An environment whose interpreter is a broken link is still chosen, so that the check can report it.
        if found := _interpreter_in(prefix):
            return Target(found, f"the active {kind}", workdir)
    installed = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(workdir)]
    if any(PathFinder.find_spec(name, installed) for name in ("torch", "deepspeed")):
        return Target(sys.executable, "dsdoctor's own environment", workdir)
    if found := shutil.which("python3", path=env.get("PATH")):
        return Target(os.path.abspath(found), "python3 on PATH", workdir)
    return Target(sys.executable, "dsdoctor's own environment", workdir)


def _active_environments(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """If a venv and a conda environment are both active, the one that comes first on PATH is listed first."""
    kinds = {"VIRTUAL_ENV": "venv", "CONDA_PREFIX": "conda environment"}
    active = [(env[name], kind) for name, kind in kinds.items() if env.get(name)]
    path = env.get("PATH", "").split(os.pathsep)

    def position(environment: tuple[str, str]) -> int:
        folder = os.path.join(environment[0], "bin")
        return path.index(folder) if folder in path else len(path)

    return sorted(active, key=position)


def _interpreter_in(prefix: str) -> str | None:
    paths = (os.path.join(prefix, name) for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe"))
    return next(filter(os.path.lexists, paths), None)


def _given(python: str, env: Mapping[str, str], workdir: str) -> str:
    # Links stay unresolved: a venv's interpreter is a link to one outside it.
    path = os.path.abspath(os.path.join(workdir, os.path.expanduser(python)))
    if not os.path.dirname(python) and (found := shutil.which(python, path=env.get("PATH"))):
        return os.path.abspath(found)
    if python and os.path.isdir(path):
        if found := _interpreter_in(path):
            return found
        raise UsageError(f"--python: the folder {path} holds no bin/python")
    if not python or not os.path.lexists(path):
        raise UsageError(f"--python: {python!r} does not exist")
    if os.path.exists(path) and not os.access(path, os.X_OK):
        raise UsageError(f"--python: {path} is not executable")
    return path


def is_in_project(path: str, start: str) -> bool:
    """Whether the path, or its link target, is in the current repository, or else under the working folder."""
    root = folder = os.path.realpath(start)
    while not os.path.exists(os.path.join(folder, ".git")) and os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
    if os.path.dirname(folder) != folder:
        root = folder
    beside = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    is_system_root = os.path.dirname(root) == root
    return not is_system_root and any(
        (candidate + os.sep).startswith(root + os.sep) for candidate in (beside, os.path.realpath(path))
    )


def working_folder(cwd: str | os.PathLike[str] | None = None) -> str:
    try:
        folder = os.path.abspath(cwd or os.curdir)
    except FileNotFoundError:
        raise UsageError("the working folder has been deleted") from None
    if not os.path.isdir(folder):
        raise UsageError(f"the working folder {folder} does not exist")
    return folder
