"""`dsdoctor.check`, which the command of that name is a thin layer over."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from dsdoctor.errors import UsageError
from dsdoctor.gather.collect import Collection, Settings
from dsdoctor.job import Job
from dsdoctor.redact import Redactor
from dsdoctor.selection import Selection
from dsdoctor.target import choose_target, working_folder

if TYPE_CHECKING:
    from dsdoctor.report import Report

DEFAULT_TIMEOUT = 300
LONGEST_TIMEOUT = 86_400


def check(
    ops: str | Iterable[str] | None = None,
    *,
    python: str | os.PathLike[str] | None = None,
    deep: bool = False,
    strict: bool = False,
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    cache: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    raise_on_blocked: bool = False,
    on_stage: Callable[[str], None] | None = None,
) -> Report:
    """Judge whether `ops` build and load here or, with none, whether training starts. It prints nothing.

    The arguments are the options of `dsdoctor check`; `env` and `cwd` are the job's, by default this process's.
    Raises `UsageError` for a wrong argument and, with `raise_on_blocked`, `NotReady` unless the verdict is `ready`.
    """
    validate_timeout(timeout)
    job = job_for(ops)
    env = dict(os.environ if env is None else env)
    target = choose_target(None if python is None else os.fspath(python), env, working_folder(cwd))
    selection = Selection(frozenset(_names(only)), frozenset(_names(skip)))
    with Collection(job, target, env, Settings(timeout, deep, cache, on_stage)) as collection:
        # The code that judges is imported while the first probes run.
        from dsdoctor.engine import judge
        from dsdoctor.facts import Facts
        from dsdoctor.plugins import load_plugins
        from dsdoctor.records import from_json

        registry = load_plugins()
        selection.validate(registry)
        facts = from_json(Facts, collection.finish())
    report = judge(facts, registry, Redactor(env), selection, strict)
    if raise_on_blocked:
        report.raise_unless_ready()
    return report


def _names(given: str | Iterable[str]) -> list[str]:
    parts = ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()
    return list(dict.fromkeys(parts))


def validate_timeout(timeout: float) -> None:
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise UsageError(f"--timeout must be above 0 and at most {LONGEST_TIMEOUT} seconds, not {timeout:g}")


def job_for(ops: str | Iterable[str] | None) -> Job:
    names = _names(ops or ())
    if isinstance(ops, str) and not names:
        raise UsageError("--ops names no op")
    return Job(tuple(name for name in names if name != "all"), all_ops="all" in names)
