"""One step of a plan. `prepare` finds out what its actions would change, and returns the work that changes it."""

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
    REFUSED = "refused"  # The step cannot be applied.


@dataclass
class Step:
    title: str
    why: str
    safety: Safety
    changes: list[str] = field(default_factory=list)
    download: int | None = 0  # In bytes, or None if the size is not known.
    outcome: Outcome = Outcome.PLANNED
    reason: str = ""  # Why it was rolled back or refused.
    output: str = ""  # The output of the program that failed.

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
    """The environment that the steps change."""

    environment: Environment | None  # None if the interpreter does not start.
    runner: Runner
    is_ours_to_change: bool = True
    pinned: Collection[str] = ()  # Packages whose version no step may change.

    def changeable(self) -> Environment:
        if self.environment is None or not self.is_ours_to_change:
            raise Obstacle("dsdoctor does not change a system Python outside a container. Use a venv")
        return self.environment


def prepare(step: Step, wanted: Sequence[Action], place: Workplace) -> Prepared:
    """This changes nothing. It raises `Obstacle` if the step cannot be applied."""
    prepared = Prepared(step)
    for is_packages, group in groupby(wanted, lambda action: isinstance(action, actions.Packages)):
        for action in _merged(list(group)) if is_packages else group:  # type: ignore[arg-type]
            _prepare(prepared, action, place)
    return prepared


def _merged(changes: list[actions.Packages]) -> list[Action]:
    """The changes are resolved together, so that none is planned against packages that another replaces."""
    base = next((change for change in changes if change.torch_build), changes[-1])
    install = tuple(requirement for change in changes for requirement in change.install)
    remove = tuple(name for change in changes for name in change.remove)
    return [replace(base, install=install, remove=remove)]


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
            change = f"make a folder in {parent}, and set {variable} to it in {env_file.NAME}"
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
                download=0 if is_there else action.download,
            )
        case actions.BuildOps(ops):
            target = place.changeable()
            change = f"build {listing(ops) or 'the ops'} into the installed DeepSpeed"
            prepared.add(lambda runner, journal: build_ops(action, target, runner, journal), change)


def _resolved(wanted: actions.Packages, place: Workplace) -> packages.Change:
    change = packages.resolve(wanted, place.changeable(), place.runner)
    if not change.resolution.versions:
        raise Obstacle("the installed packages already meet that requirement")
    for name, version in change.resolution.versions.items():
        if name in place.pinned and version != change.before.get(name, version):
            raise Obstacle(f"{name} must stay at {change.before[name]}")
    return change


def _add_line(prepared: Prepared, line: str) -> None:
    title = prepared.step.title
    prepared.add(lambda runner, journal: write_line(line, title, runner, journal), f"{env_file.NAME}: {line}")


def write_line(line: str, title: str, runner: Runner, journal: Journal) -> None:
    _append(env_file.NAME, line, runner, journal, env_file.HEADER, f"# {' '.join(title.split())}\n")


def _append(name: str, line: str, runner: Runner, journal: Journal, header: str = "", comment: str = "") -> None:
    path = os.path.realpath(os.path.join(runner.cwd, name))
    text = line
    if comment not in added_lines.read(path):
        text = comment + text
    if not os.path.exists(path):
        text = header + text
    journal.add_lines(path, text.splitlines())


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
    env = dict(env_file.applied(runner.env, runner.cwd))
    if action.accelerator:
        env["DS_ACCELERATOR"] = action.accelerator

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
    if runner.on_output and report.op_install.log:
        runner.on_output(f"The compiler's output is in {report.op_install.log}")
    if report.cause:
        raise Obstacle(report.cause.summary.rstrip("."))
