"""A change of packages: resolved first, refused if it would cost the user something, then made exactly as shown."""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dsdoctor._util.saving import is_root_in_anothers
from dsdoctor._util.versions import between, numbers
from dsdoctor.actions import Packages
from dsdoctor.changes import installers, trees
from dsdoctor.changes.errors import IndexUnreachable, Obstacle
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.installers import Installer, InstallerKind, Query, Resolution
from dsdoctor.changes.journal import Journal
from dsdoctor.changes.processes import Runner
from dsdoctor.knowledge import pytorch
from dsdoctor.probes import lock_files

MINORS_TRIED = 3


@dataclass(frozen=True)
class Change:
    environment: Environment
    kind: InstallerKind
    before: dict[str, str]
    resolution: Resolution
    index: str = ""

    @property
    def lines(self) -> list[str]:
        lines = [self._describe(name, version) for name, version in sorted(self.resolution.versions.items())]
        broken = self.environment.broken_by(self.resolution.versions)
        return [*lines, *(f"this breaks: {requirement}" for _, requirement in broken)]

    def _describe(self, name: str, version: str | None) -> str:
        old = self.before.get(name)
        if version is None:
            return f"remove {name} {old or ''}".strip()
        if old == version:
            return f"install {name} {version} again"
        return f"install {name} {version}, in place of {old}" if old else f"install {name} {version}"

    @property
    def download(self) -> int | None:
        sizes = [self.resolution.sizes.get(name) for name, version in self.resolution.versions.items() if version]
        return None if None in sizes else sum(filter(None, sizes))

    def make(self, runner: Runner, journal: Journal, before_deepspeed: Callable[[], object] = lambda: None) -> None:
        if is_root_in_anothers(self.environment.site_packages):  # The files will be theirs, and root's cache must not.
            runner = replace(runner, env={**runner.env, "UV_LINK_MODE": "copy"})
        versions, installer = self.resolution.versions, _installer(self.kind, self.environment, runner)
        journal.guard_packages(self.environment, {canonicalize_name(name): new for name, new in versions.items()})
        half_written = self.environment.half_written_records(versions)
        for name, record in half_written.items():
            journal.guard([os.path.join(self.environment.site_packages, name.replace("-", "_"))])
            trees.delete(record)
        if self.kind is InstallerKind.CONDA:
            journal.guard([os.path.join(self.environment.prefix, "conda-meta/history")])
        builds_deepspeed = self.kind is not InstallerKind.CONDA and versions.get("deepspeed")
        # DeepSpeed's setup.py imports the DeepSpeed that is installed, which may be what is broken.
        gone = [
            name for name, version in versions.items() if version is None or (name == "deepspeed" and builds_deepspeed)
        ]
        pins = [f"{name}==={version}" for name, version in versions.items() if name not in gone]
        gone = [name for name in gone if name in self.before and name not in half_written]
        if gone and (self.kind is not InstallerKind.CONDA or not pins):
            installer.remove(gone)
        if pins:
            installer.install(pins, self.index)
        before_deepspeed()
        if builds_deepspeed:
            self._build_deepspeed(installer, runner, str(versions["deepspeed"]))

    def _build_deepspeed(self, installer: Installer, runner: Runner, version: str) -> None:
        """Beside torch, and not from a wheel cached for another.

        setup.py imports DeepSpeed. With a GPU in sight that would want nvcc, and with none, triton may raise.
        """
        present = self.environment.versions()
        can_build = between(present.get("setuptools", ""), "70.1") or {"setuptools", "wheel"} <= present.keys()
        flags = ["--no-cache-dir", "--no-build-isolation"] if can_build else ["--no-cache-dir"]
        with tempfile.TemporaryDirectory() as first:
            Path(first, "triton.py").write_text("raise ImportError")
            path = os.pathsep.join(filter(None, [first, runner.env.get("PYTHONPATH")]))
            variables = {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": path}
            installer.install([f"deepspeed=={version}"], flags=flags, variables=variables)


def _installer(kind: InstallerKind, environment: Environment, runner: Runner) -> Installer:
    if kind is not InstallerKind.CONDA:
        return installers.for_wheels(environment, runner, prefers_uv=kind is InstallerKind.UV)
    if conda := installers.find_conda(runner.env):
        return installers.Conda([conda], environment, runner)
    raise Obstacle("conda installed it, and there is no conda, mamba or micromamba on PATH")


def _name(requirement: str) -> str:
    return str(canonicalize_name(Requirement(requirement).name))


def resolve(wanted: Packages, environment: Environment, runner: Runner, prefers_uv: bool = False) -> Change:
    """Raises `Obstacle`."""
    if owner := lock_files.owner_of(environment.prefix):
        raise Obstacle(f"{owner.lock} decides this environment's packages, so change them with `{owner.tool} add`")
    if not os.access(environment.site_packages, os.W_OK):
        raise Obstacle(f"{environment.site_packages} is not writable")
    before, names = environment.versions(), [*map(_name, wanted.install), *map(_name, wanted.remove)]
    if "deepspeed" in names:
        _refuse_to_lose_work(environment)
    owners = {environment.installer_of(name) for name in names}
    is_conda = wanted.with_conda or ("conda" in owners and not wanted.torch_build and not wanted.reinstall)
    if is_conda:
        kind = InstallerKind.CONDA
    elif prefers_uv or "uv" in (*owners, environment.installer_of("torch")):
        kind = InstallerKind.UV
    else:
        kind = InstallerKind.PIP
    installer = _installer(kind, environment, runner)
    resolution, index = (
        _first_that_resolves(installer, list(_queries(wanted, before, kind))) if wanted.install else (Resolution(), "")
    )
    versions = resolution.versions
    for name in map(_name, wanted.install if wanted.reinstall else ()):
        versions.setdefault(name, before.get(name))
    for name in (name for name in map(_name, wanted.remove) if name in before):
        versions.setdefault(name, None)
    if "torch" not in names and versions.keys() & {"torch", "pytorch"}:
        raise Obstacle("it would replace torch")
    if "deepspeed" in versions.keys() - names:
        _refuse_to_lose_work(environment)
    return Change(environment, installer.kind, before, resolution, index)


def _refuse_to_lose_work(environment: Environment) -> None:
    if how := environment.why_not_stock("deepspeed"):
        raise Obstacle(f"the installed DeepSpeed is {how}, which dsdoctor never replaces")


def _queries(wanted: Packages, before: dict[str, str], kind: InstallerKind) -> Iterator[Query]:
    """The ways to meet it, the one that changes least first."""
    names = list(map(_name, wanted.install))
    keeps_torch = "torch" in before and "torch" not in names and kind is not InstallerKind.CONDA and not wanted.no_deps
    held = [f"torch==={before['torch']}"] if keeps_torch else []
    query = Query([*wanted.install, *held], no_deps=wanted.no_deps)
    if wanted.torch_build:
        sources = pytorch.sources(query.requirements, wanted.torch_build, before.get("torch", ""), platform.machine())
        for requirements, index in sources:
            yield replace(query, requirements=requirements, index=index)
        return
    if names == ["deepspeed"] and "deepspeed" in before:
        floors = [numbers(each.version) for each in Requirement(wanted.install[0]).specifier if each.operator == ">="]
        is_upgrade = floors and floors[0] > numbers(before["deepspeed"])
        for step in range(1, MINORS_TRIED + 1) if is_upgrade else ():
            yield replace(query, requirements=[*query.requirements, f"deepspeed<{floors[0][0]}.{floors[0][1] + step}"])
    yield replace(query, upgrade=names if wanted.upgrade else ())


def _first_that_resolves(installer: Installer, queries: Sequence[Query]) -> tuple[Resolution, str]:
    obstacles = []
    for query in queries:
        try:
            return installer.resolve(query), query.index
        except Obstacle as obstacle:
            obstacles.append(obstacle)
            if isinstance(obstacle, IndexUnreachable) and not query.index:
                break
    raise Obstacle("; ".join(list(dict.fromkeys(map(str, obstacles)))[-2:]), obstacles[-1].output)
