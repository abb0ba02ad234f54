"""`dsdoctor.install` and `dsdoctor.emit_install`, which the command `install` is a thin layer over."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from dsdoctor._util.defaults import DEFAULT_TIMEOUT
from dsdoctor._util.versions import major_minor, numbers
from dsdoctor.changes.processes import Runner
from dsdoctor.commands.build_ops.options import parse_arch
from dsdoctor.commands.check import validate_timeout
from dsdoctor.commands.fix import refuse_other_systems
from dsdoctor.commands.fix.result import RepairReport
from dsdoctor.commands.fix.session import Agree, Session
from dsdoctor.commands.install import emit
from dsdoctor.commands.install.choice import Host, InstallRequest, choose
from dsdoctor.commands.install.survey import find_python, has_gpus, host_of, survey
from dsdoctor.commands.install.work import Installation, fetch_python, not_installed
from dsdoctor.errors import UsageError
from dsdoctor.facts.target import Target
from dsdoctor.job.plan import StrPath, names_in
from dsdoctor.job.target import choose_target, working_folder
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.cuda import arch_list, devel_image
from dsdoctor.knowledge.deepspeed import KNOWN_OPS

NEWEST_PYTHON_TO_FETCH = "3.12"


def install(
    *,
    venv: StrPath | None = None,
    python: StrPath | None = None,
    torch: str | None = None,
    deepspeed: str | None = None,
    accelerator: str | None = None,
    cuda: str | None = None,
    arch: str | None = None,
    ops: str | Iterable[str] | None = None,
    agree: bool | Agree = False,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_output: Callable[[str], None] | None = None,
) -> RepairReport:
    """Install a stack that fits, and prove it. It prints nothing, and by default only plans; `agree` is as for `fix`.

    The other arguments are the options of `dsdoctor install`. Raises `UsageError` for a request that cannot work.
    """
    refuse_other_systems("install")
    validate_timeout(timeout)
    wishes, names = InstallRequest(torch, deepspeed, accelerator, cuda), _op_names(ops)
    runner = Runner(dict(os.environ if env is None else env), working_folder(cwd), on_output)
    folder = None if venv is None else os.path.abspath(os.path.join(runner.cwd, os.path.expanduser(venv)))
    base = choose_target(None if python is None else os.fspath(python), runner.env, runner.cwd)
    target = Target(os.path.join(folder, "bin/python"), "--venv", runner.cwd) if folder else base
    with Session(target.python, runner, agree if callable(agree) else lambda _: bool(agree)) as session:
        if not session.recover():
            return not_installed(survey(base, runner.env, (), timeout), session)
        new_venv = folder if folder and _is_yet_to_be_made(folder) else None
        facts = survey(base if new_venv else target, runner.env, (), timeout)
        architectures = "" if arch is None else parse_arch(arch)
        host = host_of(facts, wishes, architectures, is_fresh=bool(new_venv))
        architectures = architectures or runner.env.get("TORCH_CUDA_ARCH_LIST", "") * (
            host.uses_gpus and not has_gpus(facts)
        )
        if names and host.uses_gpus and not (architectures or has_gpus(facts)):
            raise UsageError("there is no GPU here to build the ops for; add --arch, such as --arch 8.0,9.0")
        is_free = bool(new_venv) and python is None
        choice = choose(wishes, replace(host, python="") if is_free and _needs_another_python(wishes, host) else host)
        fitting = [
            each
            for each in pytorch.pythons_for(choice.torch)
            if numbers(choice.pythons[0]) <= numbers(each) <= numbers(choice.pythons[1])
        ]
        if is_free and major_minor(host.python) not in fitting:
            version = min(fitting[-1], NEWEST_PYTHON_TO_FETCH, key=numbers)
            found = find_python(fitting[::-1], runner.env, runner.cwd, timeout)
            path = None if found else fetch_python(version, session)
            if not (found or path):
                return not_installed(facts, session)
            facts = found or survey(Target(str(path), "conda-forge", runner.cwd), runner.env, (), timeout)
        session.pinned = ("torch", "deepspeed") if wishes.deepspeed else ("torch",)
        return Installation(session, facts, choice, new_venv, names, architectures, host.uses_gpus, timeout).run()


def emit_install(
    kind: str,
    *,
    venv: StrPath | None = None,
    python: StrPath | None = None,
    torch: str | None = None,
    deepspeed: str | None = None,
    accelerator: str | None = None,
    cuda: str | None = None,
    arch: str | None = None,
    ops: str | Iterable[str] | None = None,
) -> str:
    """The plan as "sh", "dockerfile" or "requirements". It needs no network, and ignores what is installed here."""
    if kind not in ("sh", "dockerfile", "requirements"):
        raise UsageError(f"--emit is sh, dockerfile or requirements, not {kind!r}")
    wishes, names, architectures = (
        InstallRequest(torch, deepspeed, accelerator, cuda),
        _op_names(ops),
        "" if arch is None else parse_arch(arch),
    )
    target = choose_target(None if python is None else os.fspath(python), os.environ, working_folder())
    host = host_of(survey(target, os.environ, (), DEFAULT_TIMEOUT), wishes, architectures, is_fresh=True)
    version = emit.DOCKER_PYTHON if kind == "dockerfile" else host.python if python else ""
    architectures = architectures or arch_list(host.gpus)
    if names and host.uses_gpus and not architectures:
        raise UsageError("which GPUs are the ops for? Add --arch, such as --arch 8.0,9.0")
    choice = choose(wishes, replace(host, python=version, glibc=""))
    if kind == "dockerfile" and choice.cuda and devel_image(choice.cuda).endswith("20.04"):
        choice = choose(wishes, replace(host, python=emit.OLDER_DOCKER_PYTHON, glibc=""))
    return emit.emit(kind, choice, names, architectures, None if venv is None else os.fspath(venv))


def _op_names(ops: str | Iterable[str] | None) -> tuple[str, ...]:
    names = names_in(ops or ())
    for name in (name for name in names if name not in KNOWN_OPS):
        if name == "all":
            raise UsageError("name the ops; afterwards, `dsdoctor build-ops --ops all` builds the rest")
        raise UsageError.unknown("op", name, KNOWN_OPS)
    return tuple(names)


def _is_yet_to_be_made(folder: str) -> bool:
    if os.path.lexists(os.path.join(folder, "bin/python")):
        return False
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"--venv: {folder} exists, and is neither an environment nor an empty folder")
    return True


def _needs_another_python(wishes: InstallRequest, host: Host) -> bool:
    try:
        choose(wishes, host)
    except UsageError:
        return True
    return False
