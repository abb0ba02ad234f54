"""`dsdoctor.build_ops` and `dsdoctor.remove_ops`, which the command `build-ops` is a thin layer over."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from dsdoctor.api import DEFAULT_TIMEOUT, job_for, validate_timeout
from dsdoctor.errors import UsageError
from dsdoctor.gather.collect import Collection, Settings
from dsdoctor.job import Job
from dsdoctor.prebuilt.collect import Building, Removal
from dsdoctor.prebuilt.options import Options
from dsdoctor.redact import Redactor
from dsdoctor.target import Target, choose_target, working_folder

if TYPE_CHECKING:
    from dsdoctor.report import Report

StrPath = str | os.PathLike[str]


def build_ops(
    ops: str | Iterable[str] | None = None,
    *,
    python: StrPath | None = None,
    jobs: int | None = None,
    arch: str | None = None,
    cpu: str | None = None,
    wheel: StrPath | None = None,
    stock: bool = False,
    cache: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    on_stage: Callable[[str], None] | None = None,
    on_progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Build `ops` and install them as prebuilt, or put them in a wheel in the folder `wheel`. It prints nothing.

    The arguments are the options of `dsdoctor build-ops`. Raises `UsageError` for a wrong one, and when it is not clear
    which machine is meant.
    """
    env = dict(os.environ if env is None else env)
    target = _target(python, env, cwd, timeout)
    folder = None if wheel is None else os.path.abspath(os.path.join(target.workdir, os.path.expanduser(wheel)))
    options = Options(jobs, arch, cpu, folder, stock)
    settings = Settings(timeout, use_cache=cache, on_stage=on_stage, on_progress=on_progress)
    return _report(Building(job_for(ops), target, env | options.variables(), settings, options), env)


def remove_ops(
    *,
    python: StrPath | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
) -> Report:
    """Put DeepSpeed back as it was before `build_ops`, unless someone else has changed those files since."""
    env = dict(os.environ if env is None else env)
    return _report(Removal(Job(), _target(python, env, cwd, timeout), env, Settings(timeout)), env)


def _target(python: StrPath | None, env: Mapping[str, str], cwd: StrPath | None, timeout: float) -> Target:
    if sys.platform != "linux":
        raise UsageError("build-ops works only on Linux")
    validate_timeout(timeout)
    return choose_target(None if python is None else os.fspath(python), env, working_folder(cwd))


def _report(work: Collection, env: Mapping[str, str]) -> Report:
    with work:
        # The code that judges is imported while the first probes run.
        from dsdoctor.facts import Facts
        from dsdoctor.plugins import load_plugins
        from dsdoctor.prebuilt.report import judge_build
        from dsdoctor.records import from_json

        registry = load_plugins()
        facts = from_json(Facts, work.finish())
    return judge_build(facts, registry, Redactor(env))
