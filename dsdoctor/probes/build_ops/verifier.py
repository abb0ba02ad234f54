"""Loads each built op in a fresh process, the way that DeepSpeed loads a prebuilt one, and checks its numbers."""

from __future__ import annotations

import importlib
import os
import re
import sys
from multiprocessing.connection import Connection, Pipe
from typing import Any

from .. import builders, devices, exercise
from ..isolation import Forked, attempt
from ..stack import triton_hidden_without_a_gpu

Outcome = Any  # A proof and no failure, or no proof and a failure.


class Verifier:
    """Create it before importing torch. Its process then imports torch while this process plans and builds."""

    def __init__(self, scratch: str) -> None:
        self._connection, theirs = Pipe()
        Forked("real", lambda: _serve(theirs, scratch), scratch)
        theirs.close()

    def verify(self, **job: Any) -> Outcome:
        self._connection.send(job)
        return self._connection.recv()


def _serve(jobs: Connection, scratch: str) -> None:
    """This process never imports torch, so it can start a new worker after an op has failed in the old one."""
    worker: _Worker | None = _Worker(scratch)
    while True:
        job = jobs.recv()
        worker = worker or _Worker(scratch)
        outcome = worker.ask(job)
        worker = None if outcome[1] else worker
        jobs.send(outcome)


class _Worker:
    def __init__(self, scratch: str) -> None:
        self._connection, theirs = Pipe()
        self._process = Forked("real", lambda: _work(theirs), scratch)
        theirs.close()

    def ask(self, job: dict[str, Any]) -> Outcome:
        try:
            self._connection.send(job)
            return self._connection.recv()
        except (EOFError, OSError):
            return self._process.result()


def _work(jobs: Connection) -> None:
    with triton_hidden_without_a_gpu():
        importlib.import_module("deepspeed")
    classes = builders.list_builders()
    while True:
        job = jobs.recv()
        outcome = attempt("real", lambda job=job: _verify(classes, **job))  # type: ignore[misc]
        jobs.send(outcome)
        if outcome[1]:
            return


def _verify(
    classes: dict[str, Any],
    name: str,
    modules: dict[str, list[str]],
    record: dict[str, Any],
    runs: bool,
    lean: bool,
    gpus: dict[str, Any] | None,
) -> str:
    """`modules` has the module name and the library of the op and of those that it needs."""
    info: Any = importlib.import_module("deepspeed.git_version_info")
    info.accelerator_name = record["accelerator_name"]
    info.torch_info.update(record["torch_info"])
    for op, (module, library) in modules.items():
        info.installed_ops[op] = True
        _offer(module, library)
    loaded = classes[name]().load(verbose=False)
    module, library = modules[name]
    if not os.path.samefile(sys.modules[module].__file__ or "", library):
        raise ImportError(f"DeepSpeed loaded {sys.modules[module].__file__} instead")
    if lean:
        _refuse_unconverted_types(sys.modules[module])
    if not runs:
        return "loaded"
    return exercise.step(name, loaded, compare=True, gpus=devices.indices(gpus["wanted"]) if gpus else [])


def _offer(module: str, library: str) -> None:
    """Puts the library first on its package's path, in the folders that installing it would create."""
    names, root = module.split("."), os.path.join(os.path.dirname(library), "as-installed")
    package = sys.modules[names.pop(0)]
    while len(names) > 1 and any(os.path.isdir(os.path.join(folder, names[0])) for folder in package.__path__):
        package = importlib.import_module(f"{package.__name__}.{names.pop(0)}")
    path = os.path.join(root, *names) + ".so"
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(library, path)
    package.__path__ = [root, *package.__path__]
    importlib.invalidate_caches()


def _refuse_unconverted_types(module: Any) -> None:
    """pybind11 writes a C++ name into a signature when it has no conversion for the type. Calls would then fail."""
    for owner in (module, *(member for member in vars(module).values() if isinstance(member, type))):
        for name, member in vars(owner).items():
            signatures = re.findall(rf"^(?:\d+\. )?{re.escape(name)}\(.*", getattr(member, "__doc__", None) or "", re.M)
            # Older torch gives its own conversion that name.
            if any("::" in signature.replace("at::Tensor", "") for signature in signatures):
                raise TypeError(f"no conversion from Python for a type in {signatures[0]}")
