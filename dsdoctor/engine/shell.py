"""The shell commands with which a user can make an action's change by hand. Every value is quoted."""

from __future__ import annotations

import os
from collections.abc import Sequence
from shlex import join, quote

from dsdoctor import actions
from dsdoctor.actions import Action, Command
from dsdoctor.facts.software import LockTool
from dsdoctor.findings import Fix, Proposal
from dsdoctor.job import env_file
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.launchers import FORWARDING_FILE
from dsdoctor.situation import Situation

MICROMAMBA = "https://micro.mamba.pm/api/micromamba"


def rendered(proposal: Proposal, situation: Situation) -> Fix:
    commands: list[str] = []
    for step in proposal.steps:
        if isinstance(step, str):
            commands.append(step)
            continue
        *preparations, last = lines_for(step, situation)
        commands += (Command(line) for line in preparations if line not in commands)
        commands.append(Command(last, step))
    return Fix(proposal.title, tuple(commands), proposal.safety)


def lines_for(action: Action, situation: Situation) -> list[str]:
    match action:
        case actions.SetVariable(name, value):
            return [env_file.setting(name, value)]
        case actions.AddToPath(name, folder, last):
            return [env_file.addition(name, folder, last)]
        case actions.DropFromPath(name, folders):
            return [env_file.without_folders(name, situation.variables.get(name, ""), folders)]
        case actions.Preload(compiler, library):
            found = f"$({join([compiler, f'-print-file-name={library}'])})"
            return [f'export LD_PRELOAD="{found}${{LD_PRELOAD:+:$LD_PRELOAD}}"']
        case actions.Forward():
            return [forwarding_line(action)]
        case actions.NewCache(variable, parent):
            template = quote(f"{parent}/{variable.lower()}.XXXXXX")
            return [_make_folder(parent), f'export {variable}="$(mktemp -d {template})"']
        case actions.Remove(path, is_folder):
            return [join(["rm", "-r", "--", path] if is_folder else ["rm", "--", path])]
        case actions.RemoveUnused(paths):
            return [join(["rm", "--", *paths])]
        case actions.Link(path, target):
            return [_make_folder(os.path.dirname(path)), join(["ln", "-sfn", target, path])]
        case actions.LinkLibrary(path, folders):
            search = join(["find", *(folder + "/" for folder in folders), "-name", os.path.basename(path) + "*"])
            found = f"$({search} -not -path '*/stubs/*' 2>/dev/null | head -n 1)"
            return [_make_folder(os.path.dirname(path)), f'ln -sf "{found}" {quote(path)}']
        case actions.Packages():
            return _change_packages(action, situation)
        case actions.CondaPrefix(prefix, specs, _, no_deps):
            return conda_create(situation, prefix, [*specs, "--no-deps"] if no_deps else specs)
        case actions.CudaWheels():
            return _join_cuda_wheels(action, situation)
        case actions.BuildOps():
            return [build_ops(action, situation)]


def forwarding_line(action: actions.Forward) -> str:
    return f"echo {quote(f'{action.name}={action.value}')} >> {FORWARDING_FILE}"


def pip(situation: Situation, verb: str, *arguments: str) -> str:
    """A pip command for the target, through uv where the target has no pip."""
    uv = situation.uv
    if not uv and situation.locked_by is LockTool.UV:
        uv = "uv"
    if uv and not situation.version("pip"):
        return join([uv, "pip", verb, "--python", situation.python, *(word for word in arguments if word != "--yes")])
    command = join([situation.python, "-m", "pip", verb, *arguments])
    if situation.versions and not situation.is_from_log and not situation.version("pip"):
        return f"{join([situation.python, '-m', 'ensurepip'])} && {command}"
    return command


def conda_create(situation: Situation, prefix: str, specs: Sequence[str], channel: str = "conda-forge") -> list[str]:
    """It downloads micromamba first if the machine has no conda."""
    conda, lines = situation.conda, []
    if not conda:
        platform = "linux-aarch64" if situation.arch == "aarch64" else "linux-64"
        conda = os.path.join(situation.data_dir, "bin", "micromamba")
        download = f"curl -fLs {MICROMAMBA}/{platform}/latest | tar -xj -C {quote(situation.data_dir)} bin/micromamba"
        lines = [_make_folder(situation.data_dir), download]
    return [*lines, join([conda, "create", "-y", "-p", prefix, "--override-channels", "-c", channel, *specs])]


def build_ops(action: actions.BuildOps, situation: Situation, *options: str) -> str:
    words = ["dsdoctor", "build-ops", "--python", situation.python]
    if action.ops:
        words += ["--ops", ",".join(action.ops)]
    if action.arch:
        words += ["--arch", action.arch]
    command = join([*words, *options])
    return f"DS_ACCELERATOR={quote(action.accelerator)} {command}" if action.accelerator else command


def _make_folder(path: str) -> str:
    return join(["mkdir", "-p", path])


def _change_packages(change: actions.Packages, situation: Situation) -> list[str]:
    index = pytorch.INDEX + change.torch_build if change.torch_build else ""
    if situation.locked_by:
        commands = [["cd", os.path.dirname(situation.lock_file) or "."], *_locked(change, situation.locked_by, index)]
        return [f"({' && '.join(map(join, commands))})"]
    if change.with_conda:
        command = [situation.conda or "conda", "install", "-y", "-p", situation.prefix, "--channel=conda-forge"]
        return [join([*command, *change.install])]
    lines = [pip(situation, "uninstall", "--yes", *change.remove)] if change.remove else []
    if change.install:
        options = {"--force-reinstall": change.reinstall, "--upgrade": change.upgrade, "--no-deps": change.no_deps}
        options["--no-cache-dir"] = change.reinstall and change.no_deps  # A cached wheel may be what is broken.
        words = [*(option for option, is_set in options.items() if is_set), *change.install]
        lines.append(pip(situation, "install", *words, *(["--index-url", index] if index else [])))
    return lines


def _locked(change: actions.Packages, tool: LockTool, index: str) -> list[list[str]]:
    """In a project whose lock file decides the packages. Adding a package replaces the one that is there."""
    from packaging.requirements import Requirement  # It is slow to import, and few environments are locked.

    names = [Requirement(requirement).name for requirement in change.install]
    of_pypi = ["--pypi"] if tool is LockTool.PIXI else []
    if not change.install:
        return [[tool.value, "remove", *of_pypi, *change.remove]]
    if tool is LockTool.UV:
        if change.reinstall:
            return [["uv", "sync", *(f"--reinstall-package={name}" for name in names)]]
        return [["uv", "add", *(["--index", f"pytorch={index}"] if index else []), *change.install]]
    if tool is LockTool.PIXI:
        if change.reinstall:
            return [["pixi", "reinstall", *names]]
        return [["pixi", "add", "--pypi", *(["--index", index] if index else []), *change.install]]
    if change.reinstall:
        return [["poetry", "run", "pip", "uninstall", "--yes", *names], ["poetry", "install"]]
    if index:
        source = ["poetry", "source", "add", "--priority=explicit", "pytorch", index]
        return [source, ["poetry", "add", "--source", "pytorch", *change.install]]
    return [["poetry", "add", *change.install]]


def _join_cuda_wheels(action: actions.CudaWheels, situation: Situation) -> list[str]:
    home = f"{action.folder}/{action.part}"
    return [
        pip(situation, "install", "--no-deps", "--target", action.folder, *action.requirements),
        join(
            ["cp", "-rs", "--backup=none", "--remove-destination", f"{situation.site_packages}/{action.part}/.", home]
        ),
        f'for lib in {quote(home)}/lib/lib*.so.*; do ln -sf "$lib" "${{lib%.so.*}}.so"; done',
        join(["ln", "-sfn", "lib", f"{home}/lib64"]),
    ]
