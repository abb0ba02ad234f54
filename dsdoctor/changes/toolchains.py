"""Compilers, toolkits and headers, fetched into dsdoctor's own folder. This needs neither root nor conda."""

from __future__ import annotations

import glob
import importlib.util
import os
import shutil
import sys
import sysconfig

from dsdoctor._util import locations
from dsdoctor._util.saving import replace_text
from dsdoctor.actions import CondaPrefix, CudaWheels
from dsdoctor.changes import installers, trees
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import DOWNLOAD, Journal
from dsdoctor.changes.processes import Runner
from dsdoctor.probes import procfs

COMPLETE = ".dsdoctor-complete"
RATTLER, RATTLER_DOWNLOAD = "py-rattler>=0.22,<0.29", 25 << 20
SOLVER = os.path.join(os.path.dirname(__file__), "conda_forge.py")


def is_fetched(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, COMPLETE))


def _rattler_folder() -> str:
    return os.path.join(locations.data_dir(), "rattler")


def download_for(wanted: CondaPrefix, runner: Runner) -> int:
    if is_fetched(wanted.prefix):
        return 0
    has_solver = (
        installers.find_conda(runner.env) or importlib.util.find_spec("rattler") or is_fetched(_rattler_folder())
    )
    return wanted.download if has_solver else wanted.download + RATTLER_DOWNLOAD


def _begin(folder: str, journal: Journal) -> None:
    trees.delete(folder)  # An earlier attempt may have left files.
    journal.guard([folder], DOWNLOAD)


def _finish(folder: str) -> None:
    replace_text(os.path.join(folder, COMPLETE), "")


def _fetch_wheels(folder: str, requirements: tuple[str, ...], environment: Environment, runner: Runner) -> None:
    installers.for_wheels(environment, runner, prefers_uv=True).install(requirements, flags=["--target", folder])


def fetch_conda_prefix(wanted: CondaPrefix, runner: Runner, journal: Journal) -> None:
    if is_fetched(wanted.prefix):
        return
    _begin(wanted.prefix, journal)
    flags = ["--no-deps"] if wanted.no_deps else []
    if conda := installers.find_conda(runner.env):
        channel = ["--override-channels", "--channel", "conda-forge"]
        runner.run([conda, "create", "--yes", "--quiet", "--prefix", wanted.prefix, *channel, *flags, *wanted.specs])
    else:
        solver = _rattler_folder()
        if not (importlib.util.find_spec("rattler") or is_fetched(solver)):
            _begin(solver, journal)
            own = Environment(sys.executable, "", sys.prefix, sysconfig.get_path("purelib"))
            _fetch_wheels(solver, (RATTLER,), own, runner)
            _finish(solver)
        arguments = [solver, _channel(runner), os.path.join(locations.cache_dir(), "conda"), wanted.prefix]
        runner.run([sys.executable, "-I", SOLVER, *arguments, *flags, *wanted.specs])
    _finish(wanted.prefix)


def _channel(runner: Runner) -> str:
    """Returns the user's mirror of conda-forge, if .condarc names one."""
    import yaml

    file = runner.env.get("CONDARC") or os.path.join(runner.env.get("HOME", "/"), ".condarc")
    try:
        settings = yaml.safe_load(procfs.read(file)) or {}
        mirror = (
            runner.env.get("CONDA_CHANNEL_ALIAS")
            or settings.get("custom_channels", {}).get("conda-forge")
            or settings.get("channel_alias")
        )
    except (yaml.YAMLError, ValueError, AttributeError):
        mirror = None
    return f"{str(mirror).rstrip('/')}/conda-forge" if mirror else "conda-forge"


def fetch_cuda_wheels(wanted: CudaWheels, environment: Environment, runner: Runner, journal: Journal) -> None:
    if is_fetched(wanted.folder):
        return
    _begin(wanted.folder, journal)
    _fetch_wheels(wanted.folder, wanted.requirements, environment, runner)
    home = os.path.join(wanted.folder, wanted.part)
    libraries = next(
        path
        for root in (environment.site_packages, *environment.path)
        if os.path.isdir(path := os.path.join(root, wanted.part))
    )
    shutil.copytree(libraries, home, copy_function=_link_unless_present, dirs_exist_ok=True)
    for library in glob.glob(f"{glob.escape(home)}/lib/lib*.so.*"):  # The linker looks for unversioned names.
        _link_unless_present(library, library.rpartition(".so.")[0] + ".so")
    _link_unless_present("lib", f"{home}/lib64")
    _finish(wanted.folder)


def _link_unless_present(target: str, path: str) -> None:
    if not os.path.lexists(path):
        os.symlink(target, path)
