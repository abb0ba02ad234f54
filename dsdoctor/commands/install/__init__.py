"""`dsdoctor.install` and `dsdoctor.emit_install`, the functions behind the `install` command."""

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
from dsdoctor.commands.fix.result import FixReport
from dsdoctor.commands.fix.session import Agree, Session
from dsdoctor.commands.install import emit
from dsdoctor.commands.install.choice import Accelerator, Choice, Host, InstallRequest, choose
from dsdoctor.commands.install.survey import find_python, has_gpus, host_of, survey
from dsdoctor.commands.install.work import Installation, fetch_python, not_installed
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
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
) -> FixReport:
    """Install a stack that fits this machine, and test that it trains. This function prints nothing.

    By default it only makes the plan; `agree` works as it does for `fix`.
    The other arguments are the options of `dsdoctor install`. Raises `UsageError` for a request that cannot work.
    """
    refuse_other_systems("install")
    validate_timeout(timeout)
    request = InstallRequest(torch, deepspeed, Accelerator.from_option(accelerator), cuda)
    op_names = _op_names(ops)
    runner = Runner(dict(os.environ if env is None else env), working_folder(cwd), on_output)
    folder = None if venv is None else os.path.abspath(os.path.join(runner.cwd, os.path.expanduser(venv)))
    base = choose_target(None if python is None else os.fspath(python), runner.env, runner.cwd)
    target = Target(os.path.join(folder, "bin/python"), "--venv", runner.cwd) if folder else base
    with Session(target.python, runner, agree if callable(agree) else lambda _: bool(agree)) as session:
        if not session.recover():
            return not_installed(survey(base, runner.env, (), timeout), session)
        new_venv = folder if folder and _needs_creating(folder) else None
        facts = survey(base if new_venv else target, runner.env, (), timeout)
        architectures = "" if arch is None else parse_arch(arch)
        host = host_of(facts, request, architectures, is_fresh=bool(new_venv))
        if host.uses_gpus and not has_gpus(facts):
            architectures = architectures or runner.env.get("TORCH_CUDA_ARCH_LIST", "")
            if op_names and not architectures:
                raise UsageError("this machine has no GPU to build the ops for; add --arch, such as --arch 8.0,9.0")
        may_change_python = bool(new_venv) and python is None
        choice = _choose_with_any_python(request, host) if may_change_python else choose(request, host)
        if may_change_python and choice.pythons and major_minor(host.python) not in choice.pythons:
            other_python = _get_python(choice.pythons, session, timeout)
            if other_python is None:
                return not_installed(facts, session)
            facts = other_python
        session.pinned = ("torch", "deepspeed") if request.deepspeed else ("torch",)
        return Installation(session, facts, choice, new_venv, op_names, architectures, host.uses_gpus, timeout).run()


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
    """Return the plan as "sh", "dockerfile" or "requirements". It needs no network, and ignores installed packages."""
    file_format = emit.Format.from_option(kind)
    request = InstallRequest(torch, deepspeed, Accelerator.from_option(accelerator), cuda)
    op_names = _op_names(ops)
    architectures = "" if arch is None else parse_arch(arch)
    target = choose_target(None if python is None else os.fspath(python), os.environ, working_folder())
    host = host_of(survey(target, os.environ, (), DEFAULT_TIMEOUT), request, architectures, is_fresh=True)
    architectures = architectures or arch_list(host.gpus)
    if op_names and host.uses_gpus and not architectures:
        raise UsageError("the GPUs to build the ops for are not known; add --arch, such as --arch 8.0,9.0")
    # The plan runs on another machine, so this machine's glibc does not count, nor its Python unless it was named.
    host = replace(host, glibc="", python=host.python if python else "")
    choice = _choose_for_docker(request, host) if file_format is emit.Format.DOCKERFILE else choose(request, host)
    return emit.emit(file_format, choice, op_names, architectures, None if venv is None else os.fspath(venv))


def _choose_for_docker(request: InstallRequest, host: Host) -> Choice:
    """The base image decides the Python, and the CUDA version decides the base image."""
    release = pytorch.release_of(request.torch or "")
    if release and emit.DOCKER_PYTHON not in release.pythons:
        raise UsageError(
            f"torch {request.torch} does not run on Python {emit.DOCKER_PYTHON}, which the Dockerfile's image has; "
            "use --emit sh, and run the script in an image of your own"
        )
    choice = choose(request, replace(host, python=emit.DOCKER_PYTHON))
    if choice.cuda and devel_image(choice.cuda).endswith("20.04"):
        return choose(request, replace(host, python=emit.OLDER_DOCKER_PYTHON))
    return choice


def _op_names(ops: str | Iterable[str] | None) -> tuple[str, ...]:
    names = names_in(ops or ())
    if "all" in names:
        raise UsageError("--ops needs the names of the ops; `dsdoctor build-ops --ops all` can build the rest later")
    if unknown := [name for name in names if name not in KNOWN_OPS]:
        raise UsageError.unknown("op", unknown[0], KNOWN_OPS)
    return tuple(names)


def _needs_creating(folder: str) -> bool:
    if os.path.lexists(os.path.join(folder, "bin/python")):
        return False
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"--venv: {folder} exists, and is neither an environment nor an empty folder")
    return True


def _choose_with_any_python(request: InstallRequest, host: Host) -> Choice:
    """The host's Python is kept if the request can work with it."""
    try:
        return choose(request, host)
    except UsageError:
        return choose(request, replace(host, python=""))


def _get_python(versions: list[str], session: Session, timeout: float) -> Facts | None:
    """Finds one of these Pythons on PATH, or downloads one. It is None if the download was declined or failed."""
    runner = session.runner
    if found := find_python(versions[::-1], runner.env, runner.cwd, timeout):
        return found
    preferred = [version for version in versions if numbers(version) <= numbers(NEWEST_PYTHON_TO_FETCH)]
    path = fetch_python(preferred[-1] if preferred else versions[0], session)
    return survey(Target(path, "conda-forge", runner.cwd), runner.env, (), timeout) if path else None
