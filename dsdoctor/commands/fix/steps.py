"""One step of a plan: what its actions would change, found out beforehand, and then making those changes."""

from __future__ import annotations

import glob
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from dsdoctor import actions
from dsdoctor._util.kinds import Kind
from dsdoctor._util.phrases import listing
from dsdoctor._util.redact import Redactor
from dsdoctor.actions import Action
from dsdoctor.changes import added_lines, packages, toolchains, trees
from dsdoctor.changes.errors import Obstacle, explained
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import CACHE, DOWNLOAD, Journal
from dsdoctor.changes.processes import Runner
from dsdoctor.findings import Safety
from dsdoctor.job import env_file
from dsdoctor.knowledge.launchers import forwarding_file
from dsdoctor.probes import procfs

Work = Callable[[Runner, Journal], None]


class Outcome(Kind):
    PLANNED = "planned"
    DONE = "done"
    ROLLED_BACK = "rolled back"
    REFUSED = "refused"  # The step cannot be taken.


@dataclass
class Step:
    title: str
    why: str
    safety: Safety
    changes: list[str] = field(default_factory=list)
    download: int | None = 0  # In bytes; None is not known.
    outcome: Outcome = Outcome.PLANNED
    reason: str = ""  # Why it was rolled back or refused.
    output: str = ""  # Of the program that failed.

    def stop(self, outcome: Outcome, error: OSError | Obstacle, redactor: Redactor) -> None:
        self.outcome, self.reason = outcome, redactor.text(explained(error))
        self.output = error.output[-20_000:] if isinstance(error, Obstacle) else ""


@dataclass
class Prepared:
    step: Step
    work: list[Work] = field(default_factory=list)

    def add(self, work: Work, *changes: str, download: int | None = 0) -> None:
        self.work.append(work)
        self.step.changes += changes
        self.step.download = None if download is None or self.step.download is None else self.step.download + download


@dataclass(frozen=True)
class Workplace:
    """Where steps are taken."""

    environment: Environment | None  # None if the interpreter does not start.
    runner: Runner
    is_ours_to_change: bool = True
    pinned: Collection[str] = ()  # Packages whose version no step may change.

    def changeable(self) -> Environment:
        if self.environment is None or not self.is_ours_to_change:
            raise Obstacle("dsdoctor does not change a system Python outside a container; use a venv")
        return self.environment


def prepare(step: Step, wanted: Sequence[Action], place: Workplace) -> Prepared:
    """Changes nothing. Raises `Obstacle`."""
    prepared = Prepared(step)
    for is_packages, group in groupby(wanted, lambda action: isinstance(action, actions.Packages)):
        for action in _merged(list(group)) if is_packages else group:  # type: ignore[arg-type]
            _prepare(prepared, action, place)
    return prepared


def _merged(changes: list[actions.Packages]) -> list[Action]:
    """Resolved together, so that none is planned against packages that another replaces."""
    last = next((each for each in changes if each.torch_build), changes[-1])
    install = tuple(requirement for each in changes for requirement in each.install)
    removed = [name for each in changes for name in each.remove]
    return [replace(last, install=install, remove=tuple(removed))]


def _prepare(prepared: Prepared, action: Action, place: Workplace) -> None:
    match action:
        case actions.SetVariable(name, value):
            _add_line(prepared, env_file.setting(name, value))
        case actions.AddToPath(name, folder, last):
            _add_line(prepared, env_file.addition(name, folder, last))
        case actions.DropFromPath(name, folders):
            _add_line(prepared, env_file.without_folders(name, place.runner.env.get(name, ""), folders))
        case actions.Preload(compiler, library):
            _add_line(prepared, env_file.addition("LD_PRELOAD", _library_of(compiler, library, place.runner)))
        case actions.Forward(name, value):
            file = forwarding_file(place.runner.env)
            prepared.add(
                lambda runner, journal: _append(file, f"{name}={value}", runner, journal), f"{file}: {name}={value}"
            )
        case actions.NewCache(variable, parent):
            change = f"make a folder in {parent}, and name it as {variable} in {env_file.NAME}"
            prepared.add(
                lambda runner, journal: _new_cache(variable, parent, prepared.step.title, runner, journal), change
            )
        case actions.Remove(path):
            prepared.add(lambda _, journal: _remove(path, journal), f"remove {path}")
        case actions.RemoveUnused(paths):
            prepared.add(lambda *_: _remove_unused(paths), f"remove {listing(paths)}, which cannot be undone")
        case actions.Link(path, target_path):
            prepared.add(lambda _, journal: _link(path, target_path, journal))
        case actions.LinkLibrary(path, folders):
            prepared.add(lambda _, journal: _link(path, _find_library(os.path.basename(path), folders), journal))
        case actions.Packages():
            change_of_packages = _resolved(action, place)
            prepared.add(change_of_packages.make, *change_of_packages.lines, download=change_of_packages.download)
        case actions.CondaPrefix(prefix, specs):
            change = f"use {prefix}" if toolchains.is_fetched(prefix) else f"fetch {listing(specs, 8)} into {prefix}"
            download = toolchains.download_for(action, place.runner)
            prepared.add(
                lambda runner, journal: toolchains.fetch_conda_prefix(action, runner, journal),
                change,
                download=download,
            )
        case actions.CudaWheels(folder):
            environment, is_there = place.environment, toolchains.is_fetched(folder)
            assert environment
            change = f"use {folder}" if is_there else f"fetch {listing(action.requirements)} into {folder}"
            prepared.add(
                lambda runner, journal: toolchains.fetch_cuda_wheels(action, environment, runner, journal),
                change,
                download=action.download * (not is_there),
            )
        case actions.BuildOps(ops):
            target = place.changeable()
            change = f"build {listing(ops) or 'the ops'} into the installed DeepSpeed"
            prepared.add(lambda runner, journal: build_ops(action, target, runner, journal), change)


def _resolved(wanted: actions.Packages, place: Workplace) -> packages.Change:
    change = packages.resolve(wanted, place.changeable(), place.runner)
    if not change.resolution.versions:
        raise Obstacle("what is installed already meets that")
    for name, version in change.resolution.versions.items():
        if name in place.pinned and version != change.before.get(name, version):
            raise Obstacle(f"{name} is to stay at {change.before[name]}")
    return change


def _add_line(prepared: Prepared, line: str) -> None:
    title = prepared.step.title
    prepared.add(lambda runner, journal: write_line(line, title, runner, journal), f"{env_file.NAME}: {line}")


def write_line(line: str, title: str, runner: Runner, journal: Journal) -> None:
    _append(env_file.NAME, line, runner, journal, env_file.HEADER, f"# {' '.join(title.split())}\n")


def _append(name: str, line: str, runner: Runner, journal: Journal, header: str = "", comment: str = "") -> None:
    path = os.path.realpath(os.path.join(runner.cwd, name))
    lead = ("" if os.path.exists(path) else header) + ("" if comment in added_lines.read(path) else comment)
    journal.add_lines(path, f"{lead}{line}".splitlines())


def _new_cache(variable: str, parent: str, title: str, runner: Runner, journal: Journal) -> None:
    os.makedirs(parent, 0o700, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{variable.lower()}.", dir=parent)
    os.rmdir(folder)
    journal.guard([folder], CACHE)
    os.mkdir(folder, 0o700)
    write_line(env_file.setting(variable, folder), title, runner, journal)


def _remove(path: str, journal: Journal) -> None:
    """The plan may have waited for an answer, and a job may have started since."""
    lock = os.path.realpath(path if os.path.basename(path) == "lock" else os.path.join(path, "lock"))
    if os.path.lexists(lock) and procfs.is_open(lock) is not False:
        raise Obstacle(f"a process may now be building in {os.path.dirname(lock)}")
    journal.guard([path], CACHE)
    trees.delete(path)


def _remove_unused(paths: Sequence[str]) -> None:
    """No copy is kept: they are the shared memory of processes that have ended."""
    for path in filter(os.path.lexists, paths):
        if procfs.is_open(path) is not False:
            raise Obstacle(f"a process may now be using {path}")
        os.unlink(path)


def _library_of(compiler: str, library: str, runner: Runner) -> str:
    path = runner.run([compiler, f"-print-file-name={library}"], quiet=True)[0].strip()
    if not os.path.isabs(path):
        raise Obstacle(f"{compiler} has no {library}")
    return os.path.realpath(path)


def _find_library(name: str, folders: Sequence[str]) -> str:
    for folder in folders:
        for path in sorted(glob.iglob(f"{glob.escape(folder)}/**/{name}*", recursive=True)):
            if "/stubs/" not in path:
                return path
    raise Obstacle(f"there is no {name} to link to")


def _link(path: str, target: str, journal: Journal) -> None:
    if not os.path.exists(target):
        raise Obstacle(f"{target} does not exist")
    journal.guard([path], DOWNLOAD)
    trees.delete(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.symlink(target, path)


def build_ops(action: actions.BuildOps, environment: Environment, runner: Runner, journal: Journal) -> None:
    from dsdoctor.commands.build_ops import build_ops

    journal.guard_packages(environment, {"deepspeed": environment.versions().get("deepspeed")})
    env = env_file.applied(runner.env, runner.cwd) | (
        {"DS_ACCELERATOR": action.accelerator} if action.accelerator else {}
    )

    def show(op: str, finished: int, total: int) -> None:
        if runner.on_output and finished in (0, total):
            runner.on_output(f"{'linked' if finished else 'compiling'} {op}")

    report = build_ops(
        action.ops or None,
        python=environment.python,
        arch=action.arch or None,
        env=env,
        cwd=runner.cwd,
        on_progress=show,
    )
    if report.cause:
        raise Obstacle(report.cause.summary.rstrip("."))
