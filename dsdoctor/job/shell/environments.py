"""Commands that change the Python environment. An activation is followed if the files show all that it does."""

from __future__ import annotations

import glob
import os
import re

from dsdoctor._util.unknowns import MARK, is_known
from dsdoctor.job.shell.state import State
from dsdoctor.probes import procfs

CONDAS = ("conda", "mamba", "micromamba")
CONDA_HOMES = (".conda", "miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba")
_CHANGES = re.compile(
    r"(module|ml|spack|deactivate|pyenv|workon|scl)\b(?! (list|avail|spider)\b)|(conda|mamba|micromamba) deactivate"
)
_ONLY_DEFINES_FUNCTIONS = re.compile(r"/(conda|mamba|micromamba|modules|lmod)\.sh$|/init/(ba)?sh$")


def is_changed_by(words: list[str]) -> bool:
    """Whether the command changes the environment in a way that only running it would show."""
    return bool(_CHANGES.match(" ".join(words[:6])))


def only_defines_functions(script: str) -> bool:
    return bool(_ONLY_DEFINES_FUNCTIONS.search(script))


def is_shell_hook(text: str) -> bool:
    """Whether the text is what `eval "$(conda shell.bash hook)"` receives."""
    mark = MARK.fullmatch(text)
    return bool(mark and mark["label"].removeprefix("output-of-") in CONDAS)


def activate_venv(script: str, state: State) -> bool:
    prefix = os.path.dirname(os.path.dirname(script))
    if os.path.basename(script) != "activate" or not os.path.isfile(os.path.join(prefix, "pyvenv.cfg")):
        return False
    _enter(prefix, "VIRTUAL_ENV", state)
    state.unset("PYTHONHOME")
    return True


def activate_conda(name: str, root: str, state: State) -> bool:
    """Returns False if the activation may do more: a package's activation script may set compilers and paths."""
    prefixes = {
        os.path.realpath(folder) for folder in _candidates(name, root, state) if os.path.isdir(f"{folder}/conda-meta")
    }
    if len(prefixes) != 1 or not is_known(name):
        return False
    prefix = prefixes.pop()
    _enter(prefix, "CONDA_PREFIX", state)
    scripts = glob.glob(f"{glob.escape(prefix)}/etc/conda/activate.d/*.sh")
    return not scripts and not os.path.exists(f"{prefix}/conda-meta/state")


def _candidates(name: str, root: str, state: State) -> list[str]:
    if "/" in name:
        return [os.path.join(state.cwd, name)]
    home = state.value("HOME")
    installed = os.path.dirname(os.path.dirname(state.value("CONDA_EXE")))
    roots = [folder for folder in (root, installed, state.value("MAMBA_ROOT_PREFIX")) if folder]
    if name == "base":
        return roots[:1]
    roots += (os.path.join(home, folder) for folder in CONDA_HOMES)
    folders = [*(f"{folder}/envs" for folder in roots), *filter(None, state.value("CONDA_ENVS_PATH").split(":"))]
    listed = procfs.read(os.path.join(home, ".conda/environments.txt")).splitlines()
    return [
        *(f"{folder}/{name}" for folder in folders),
        *(prefix for prefix in listed if prefix.endswith(f"/envs/{name}")),
    ]


def _enter(prefix: str, variable: str, state: State) -> None:
    left = f"{state.value(variable)}/bin" if state.value(variable) else None
    kept = [folder for folder in state.value("PATH").split(":") if folder != left]
    state.assign("PATH", ":".join([f"{prefix}/bin", *kept]), export=True)
    state.assign(variable, prefix, export=True)
