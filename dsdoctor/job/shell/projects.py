"""`uv run`, `poetry run` and `pixi run`, which start a command in the environment of the project around them."""

from __future__ import annotations

import glob
import os
import re

from dsdoctor.facts.job import ANY_PACKAGE, NoteKind
from dsdoctor.job.shell import effects, environments
from dsdoctor.job.shell.state import State
from dsdoctor.probes import procfs
from dsdoctor.probes.lock_files import poetry_mark, project_around

TOOLS = ("uv", "poetry", "pixi")
TAKE_A_VALUE = (
    "--project", "--directory", "-C", "-P", "--extra", "--group", "--no-group", "--only-group", "--with", "--package",
    "--with-editable", "--with-requirements", "--env-file", "--python", "-p", "--index", "--index-url", "--cache-dir",
    "--extra-index-url", "--default-index", "--link-mode", "-e", "--environment", "--manifest-path",
)  # fmt: skip
CHOOSE_ANOTHER_ENVIRONMENT = {"--isolated", "--no-project", "--env-file", "--python", "-p", "--script", "--active"}
ADD_PACKAGES = {"--extra", "--all-extras", "--group", "--all-groups", "--only-group", "--with-editable", "--package",
                "--with-requirements"}  # fmt: skip
_LOCKED = re.compile(r'^\[\[package\]\]\nname = "(.+)"\n(?:version = "(.+)"\n)?((?:.+\n)*)', re.M)


def enter(words: list[str], state: State) -> list[str] | None:
    """Returns the command that the tool runs, and changes `state` to that command's environment."""
    tool, options, rest = os.path.basename(words[0]), {}, words[1:]
    has_run = False
    while rest and (rest[0].startswith("-") or (rest[0] == "run" and not has_run)):
        name, equals, value = rest.pop(0).partition("=")
        has_run |= name == "run"
        options[name] = rest.pop(0) if name in TAKE_A_VALUE and not equals and rest else value
    if not has_run or not rest:
        return None
    if folder := options.get("--directory") or options.get("-C"):
        state.change_folder(folder)
    start = state.path(options.get("--project") or options.get("-P") or options.get("--manifest-path") or ".")
    project = project_around(start, ("pyproject.toml", "pixi.toml"))
    if CHOOSE_ANOTHER_ENVIRONMENT & options.keys() or not _activate(tool, project, options, state):
        state.note(NoteKind.ENVIRONMENT, f"{tool} run")
    elif tool == "uv" and project and (missing := _to_be_installed(project, options, state)):
        state.note(NoteKind.INSTALLS, "uv run", about=missing)
    if tool == "uv" and {"-m", "--module"} & options.keys():
        return ["python", "-m", *rest]
    return ["python", *rest] if tool == "uv" and rest[0].endswith(".py") else rest


def _activate(tool: str, project: str, options: dict[str, str], state: State) -> bool:
    if tool == "pixi":
        name = options.get("-e") or options.get("--environment") or "default"
        return bool(project) and environments.activate_conda(f"{project}/.pixi/envs/{name}", "", state)
    if tool == "uv" and project:
        prefix = os.path.join(project, state.value("UV_PROJECT_ENVIRONMENT") or ".venv")
    elif tool == "poetry":
        prefix = _environment_of_poetry(project, state)
    else:
        prefix = state.value("VIRTUAL_ENV") or os.path.join(state.cwd, ".venv")
    return bool(prefix) and environments.activate_venv(os.path.join(prefix, "bin/activate"), state)


def _environment_of_poetry(project: str, state: State) -> str:
    """Returns an empty string unless there is exactly one environment that Poetry can choose."""
    if state.value("VIRTUAL_ENV"):
        return state.value("VIRTUAL_ENV")
    if state.value("CONDA_PREFIX") and state.value("CONDA_DEFAULT_ENV") != "base":
        return ""
    if os.path.isdir(f"{project}/.venv"):
        return f"{project}/.venv"
    user_cache = state.value("XDG_CACHE_HOME") or os.path.join(state.value("HOME"), ".cache")
    cache = state.value("POETRY_CACHE_DIR") or os.path.join(user_cache, "pypoetry")
    folder = state.value("POETRY_VIRTUALENVS_PATH") or os.path.join(cache, "virtualenvs")
    names = [name for name in procfs.listdir(folder) if poetry_mark(project) in name]
    return os.path.join(folder, names[0]) if len(names) == 1 else ""


def _to_be_installed(project: str, options: dict[str, str], state: State) -> tuple[str, ...]:
    """Returns what uv installs when it syncs the environment with the lock file, before the command."""
    added = tuple(filter(None, options.get("--with", "").split(",")))
    if "--no-sync" in options or state.value("UV_NO_SYNC") in ("1", "true"):
        return added
    lock = os.path.join(project, "uv.lock")
    packages = _LOCKED.findall(procfs.read(lock))
    if not packages or ADD_PACKAGES & options.keys() or _lock_is_behind(project, packages):
        return (ANY_PACKAGE,)
    records = glob.glob(f"{glob.escape(state.value('VIRTUAL_ENV'))}/lib/*/site-packages/*.dist-info")
    installed = dict(_name_and_version(os.path.basename(record)) for record in records)
    locked = {(name, version) for name, version, _ in packages}
    # The lock has other platforms' packages too, behind markers.
    needed = {
        dependency
        for name, _, rest in packages
        if name in installed or re.search(r'source = \{ (virtual|editable) = "\."', rest)
        for dependency in re.findall(r'\{ name = "([^"]+)" \}', rest)
    }
    differing = {name for name, version in locked if version and (name, installed.get(name, version)) not in locked}
    return (*added, *(effects.as_upgrade(name) for name in sorted(differing | (needed - installed.keys()))))


def _lock_is_behind(project: str, packages: list[tuple[str, str, str]]) -> bool:
    """Whether pyproject.toml asks for a package that is not in the lock file."""
    listed = re.search(r"^dependencies = \[(.*?)\]$", procfs.read(f"{project}/pyproject.toml"), re.M | re.S)
    asked = re.findall(r'(?:^|,)\s*"([\w.-]+)', listed[1] if listed else "", re.M)
    return not set(map(_canonical, asked)) <= {name for name, _, _ in packages}


def _name_and_version(record: str) -> tuple[str, str]:
    name, _, version = record.removesuffix(".dist-info").partition("-")
    return _canonical(name), version


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
