"""pip, uv and conda. Each is first asked what it would do, and then told to do exactly that."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import sys
import tempfile
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPException

from packaging.utils import canonicalize_name

from dsdoctor._util.kinds import Kind
from dsdoctor._util.versions import between, major_minor
from dsdoctor.changes import pip_settings
from dsdoctor.changes.errors import Obstacle
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.processes import Runner


class InstallerKind(Kind):
    PIP = "pip"
    UV = "uv"
    CONDA = "conda"


@dataclass
class Resolution:
    versions: dict[str, str | None] = field(default_factory=dict)  # None means that the package is removed.
    sizes: dict[str, int] = field(default_factory=dict)  # The size of each download, if it is known.


@dataclass(frozen=True)
class Query:
    requirements: Sequence[str]
    index: str = ""  # It is used in addition to the user's own indexes.
    upgrade: Sequence[str] = ()
    no_deps: bool = False


class Installer(ABC):
    kind: InstallerKind

    def __init__(self, program: list[str], environment: Environment, runner: Runner) -> None:
        self._program, self._environment, self._runner = program, environment, runner

    @abstractmethod
    def resolve(self, query: Query) -> Resolution: ...

    @abstractmethod
    def install(
        self,
        pins: Sequence[str],
        index: str = "",
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        """Installs only these pins, even if they are already installed. The flags are written as for pip."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None: ...


class Pip(Installer):
    kind = InstallerKind.PIP

    def _run(
        self, *arguments: str, index: str = "", variables: Mapping[str, str] | None = None, quiet: bool = False
    ) -> str:
        # Without a network, pip would try each index six times.
        defaults = {"PIP_RETRIES": self._runner.env.get("PIP_RETRIES", "2"), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        extra = ["--extra-index-url", index] if index else []
        command = [*self._program, "--no-input", *arguments, *extra]
        return self._runner.run(command, {**defaults, **(variables or {})}, quiet)[0]

    def resolve(self, query: Query) -> Resolution:
        flags = ["--upgrade"] if query.upgrade else []
        if query.no_deps:
            flags.append("--no-deps")
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as report:
            self._run(
                "install",
                "--dry-run",
                "--report",
                report.name,
                *flags,
                *query.requirements,
                index=query.index,
                variables={"PYTHONDONTWRITEBYTECODE": "1"},
                quiet=True,
            )
            items = {canonicalize_name(item["metadata"]["name"]): item for item in json.load(report)["install"]}
        urls = [item["download_info"]["url"] for item in items.values()]
        with ThreadPoolExecutor(8) as pool:
            sizes = dict(zip(items, pool.map(_size_at, urls), strict=True))
        versions = {str(name): item["metadata"]["version"] for name, item in items.items()}
        return Resolution(versions, {name: size for name, size in sizes.items() if size is not None})

    def install(
        self,
        pins: Sequence[str],
        index: str = "",
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._run("install", "--no-deps", "--force-reinstall", *flags, *pins, index=index, variables=variables)

    def remove(self, names: Sequence[str]) -> None:
        self._run("uninstall", "--yes", *names)


def _size_at(url: str) -> int | None:
    if url.startswith("file:"):
        return 0
    request = urllib.request.Request(url, method="HEAD")
    with (
        contextlib.suppress(OSError, ValueError, TypeError, HTTPException),
        urllib.request.urlopen(request, timeout=5) as answer,
    ):
        return int(answer.headers["Content-Length"])
    return None


class Uv(Installer):
    kind = InstallerKind.UV

    def _run(
        self,
        verb: str,
        *arguments: str,
        index: str = "",
        variables: Mapping[str, str] | None = None,
        quiet: bool = False,
        given: str = "",
    ) -> tuple[str, str]:
        flags, settings = pip_settings.for_uv(self._runner.env, self._environment.prefix, self._runner.cwd)
        if index:
            flags += ["--extra-index-url", index, "--index-strategy", "unsafe-best-match"]
        if verb == "uninstall":
            flags = []  # It takes no options about indexes.
        command = [*self._program, "pip", verb, "--python", self._environment.python, *flags, *arguments]
        return self._runner.run(command, {**settings, "NO_COLOR": "1", **(variables or {})}, quiet, given)

    def resolve(self, query: Query) -> Resolution:
        flags = [f"--upgrade-package={name}" for name in query.upgrade]
        if query.no_deps:
            flags.append("--no-deps")
        output = self._run("install", "--dry-run", *flags, *query.requirements, index=query.index, quiet=True)[1]
        versions = dict(re.findall(r"^ [+~] ([\w.-]+)==(\S+)", output, re.M))
        return Resolution(dict(versions), self._sizes(versions, query.index) if versions else {})

    def _sizes(self, versions: Mapping[str, str], index: str) -> dict[str, int]:
        pins = "\n".join(f"{name}==={version}" for name, version in versions.items())
        try:
            lock = self._run(
                "compile", "-", "-q", "--no-deps", "--format", "pylock.toml", index=index, quiet=True, given=pins
            )[0]
        except Obstacle:
            return {}
        sizes = {}
        for name, text in re.findall(r'^name = "(.+)"\n((?:.+\n)+)', lock + "\n", re.M):
            if '"http' not in text:
                sizes[name] = 0  # It is a local file.
            elif found := re.findall(r"\bsize = (\d+)", text):
                sizes[name] = int(found[-1])  # The last file is a wheel for this machine, if there is one.
        return sizes

    def install(
        self,
        pins: Sequence[str],
        index: str = "",
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        names = [canonicalize_name(re.split("[=<>]", pin)[0]) for pin in pins]
        # Asking to reinstall makes uv refresh its cache, so ask only where it is needed.
        again = [f"--reinstall-package={name}" for name in self._environment.versions().keys() & names]
        self._run("install", "--no-deps", *again, *flags, *pins, index=index, variables=variables)

    def remove(self, names: Sequence[str]) -> None:
        self._run("uninstall", *names)


class Conda(Installer):
    kind = InstallerKind.CONDA

    def _run(self, verb: str, *arguments: str, quiet: bool = False) -> str:
        command = [*self._program, verb, "--yes", "--prefix", self._environment.prefix]
        # Most environments have no channel that holds a newer libstdc++.
        if any(argument.startswith("libstdcxx") for argument in arguments):
            command += ["--channel", "conda-forge"]
        return self._runner.run([*command, *arguments], quiet=quiet)[0]

    def resolve(self, query: Query) -> Resolution:
        same_python = f"python={major_minor(self._environment.version)}"
        answer = self._run("install", "--dry-run", "--json", same_python, *query.requirements, quiet=True)
        actions = json.loads(answer[answer.index("{") :]).get("actions", {})
        versions: dict[str, str | None] = {package["name"]: None for package in actions.get("UNLINK", ())}
        versions.update({package["name"]: package["version"] for package in actions.get("LINK", ())})
        fetched = {package["name"]: package.get("size", 0) for package in actions.get("FETCH", ())}
        return Resolution(versions, dict.fromkeys(versions, 0) | fetched)

    def install(
        self,
        pins: Sequence[str],
        index: str = "",
        flags: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._run("install", *(pin.replace("===", "==") for pin in pins))

    def remove(self, names: Sequence[str]) -> None:
        self._run("remove", "--force", *names)


def find_conda(env: Mapping[str, str]) -> str | None:
    programs = (shutil.which(name, path=env.get("PATH")) for name in ("micromamba", "mamba", "conda"))
    return next(filter(None, [*programs, env.get("MAMBA_EXE"), env.get("CONDA_EXE")]), None)


def for_wheels(environment: Environment, runner: Runner, prefers_uv: bool) -> Installer:
    uv, pip = shutil.which("uv", path=runner.env.get("PATH")), environment.versions().get("pip", "")
    if uv and (prefers_uv or not between(pip, "22.2")):
        return Uv([uv], environment, runner)
    if between(pip, "22.2"):  # Older versions have no --dry-run.
        return Pip([environment.python, "-m", "pip"], environment, runner)
    return Pip([sys.executable, "-m", "pip", "--python", environment.python], environment, runner)
