"""The target's own op builders, run up to the point where they would compile, to learn their real commands."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import pkgutil
import sys
import types
from typing import Any, Iterator

from . import channel, inputs, op_notes, processors
from .isolation import attempt


class Stop(BaseException):
    """Ends a builder's load() once we have its commands. It is no Exception, because builders catch those."""


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def variables(**changes: str) -> Iterator[None]:
    """This also undoes the changes that builders make to the environment."""
    saved = dict(os.environ)
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)


def list_or_report() -> dict[str, Any] | None:
    channel.stage("list the op builders")
    classes, failure = attempt("import deepspeed", list_builders)
    if failure:
        channel.emit(import_failure=failure)
    return classes  # type: ignore[no-any-return]


def list_builders() -> dict[str, Any]:
    """Maps each op's name to its builder class, for the accelerator in use."""
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    package = importlib.import_module(accelerator.op_builder_dir())
    inputs.note(package.__path__)
    # The cuda accelerator serves some ops from a sub-package, so gather names from both levels.
    names = set(dir(package)) | set(dir(sys.modules.get(package.__name__ + ".cpu")))
    for module in pkgutil.iter_modules(package.__path__):
        if not module.ispkg and module.name not in ("all_ops", "builder"):
            names.update(dir(importlib.import_module(f"{package.__name__}.{module.name}")))
    classes = (accelerator.get_op_builder(name) for name in sorted(names) if name.endswith("Builder"))
    found = {getattr(builder, "NAME", ""): builder for builder in classes}
    return {name: builder for name, builder in found.items() if name not in ("", "deepspeed_not_implemented")}


def wanted(request: dict[str, Any], classes: dict[str, Any]) -> list[str]:
    """The ops that were named, and then all others or those that the job implies on this accelerator."""
    if request["all_ops"]:
        return [*request["ops"], *sorted(classes)]
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    backend = accelerator.communication_backend_name()
    implied = [
        name
        for name, when in request["implied_ops"].items()
        if name in classes and when.get("backend", backend) == backend
        if when.get("accelerator", accelerator._name) == accelerator._name
        if sys.platform == "linux" or not when
    ]
    return [*request["ops"], *implied]


def is_for_cuda(builder_class: Any) -> bool:
    return any(base.__name__ == "CUDAOpBuilder" for base in builder_class.__mro__)


def base_classes() -> list[Any]:
    """With a source checkout on the path, its top-level op_builder is a second copy of every class."""
    accelerator = importlib.import_module("deepspeed.accelerator").get_accelerator()
    accelerator.get_op_builder("CPUAdamBuilder")  # Imports the copy that it serves.
    copies = (importlib.import_module("deepspeed.ops.op_builder.builder"), sys.modules.get("op_builder.builder"))
    return [copy.OpBuilder for copy in copies if copy and hasattr(copy, "OpBuilder")]


def dependencies(builder_class: Any) -> list[str]:
    """The ops that this one loads before itself."""
    loaded = []

    def note_load(builder: Any, *_: Any, **__: Any) -> types.ModuleType:
        if builder.name == builder_class.NAME:
            raise Stop
        loaded.append(builder.name)
        return types.ModuleType(builder.name)

    with contextlib.ExitStack() as patches:
        for base in base_classes():
            patches.enter_context(replaced(base, "load", note_load))
        attempt("builder", lambda: builder_class().load())
    return loaded


def prebuilt_record(name: str) -> dict[str, Any] | None:
    info = importlib.import_module("deepspeed.git_version_info")
    if not info.installed_ops.get(name):
        return None
    package = os.path.dirname(info.__file__ or "")
    inputs.note([os.path.join(package, op_notes.FILE_NAME)])
    note = op_notes.read(package).get(name, {})
    return {
        "accelerator": getattr(info, "accelerator_name", None),
        "torch": info.torch_info.get("version", ""),
        "cuda": info.torch_info.get("cuda_version", ""),
        "torch_release": note.get("torch", ""),
        "cpu": note.get("cpu", ""),
        "lacking_features": processors.lacking_here(note.get("cpu_features", [])),
    }


def jit_folder(name: str) -> str:
    """Where the job's torch would build the op, without creating it."""
    extension = importlib.import_module("torch.utils.cpp_extension")
    with replaced(os, "makedirs", lambda *_, **__: None):
        return str(os.path.abspath(extension._get_build_directory(name, False)))


def write_build_file(builder_class: Any, root: str, spare_ninja: str) -> list[dict[str, Any]]:
    """Has the builder and torch write `root/<op>/build.ninja`, and returns the failures on the way.

    It continues past a failure where it can, so that later faults show in the same run.
    """
    failures: list[dict[str, Any]] = []
    with contextlib.ExitStack() as bypasses:
        bypasses.enter_context(variables(TORCH_EXTENSIONS_DIR=root))
        for _ in range(4):
            failure = _run_jit_load(builder_class)
            if failure is None:
                break
            message = failure["message"].lower()
            if "not being compatible" in message:
                failure.update(step="compatible", output=reasons_for_refusal(builder_class))
                bypasses.enter_context(replaced(builder_class, "is_compatible", lambda *_, **__: True))
            elif "ninja not being installed" in message or "ninja is required" in message:
                failure["step"] = "ninja"
                os.environ["PATH"] = os.pathsep.join([_link_ninja(spare_ninja, root), *os.get_exec_path()])
                bypasses.enter_context(_ninja_importable())
            if any(known["step"] == failure["step"] for known in failures):
                break
            failures.append(failure)
            if failure["step"] == "builder":
                break
    return failures


def _run_jit_load(builder_class: Any) -> dict[str, Any] | None:
    def stop(*_: Any, **__: Any) -> None:
        raise Stop

    try:
        extension = importlib.import_module("torch.utils.cpp_extension")
        extension.JIT_EXTENSION_VERSIONER.entries.clear()  # Otherwise a second attempt is skipped or renamed.
        with contextlib.ExitStack() as patches:
            patches.enter_context(variables())
            patches.enter_context(replaced(extension, "_run_ninja_build", stop))
            if extension.IS_HIP_EXTENSION:  # hipify writes its translations into the installed package.
                hipify = importlib.import_module("torch.utils.hipify.hipify_python")
                patches.enter_context(replaced(hipify, "hipify", lambda *_, **__: {}))
            builder = builder_class()
            # Some accelerators' ops are plain Python behind load(), and have nothing to compile.
            builder.jit_load(False) if builder.sources() else builder.load()
    except Stop:
        pass
    except BaseException as error:
        return channel.describe("builder", error)
    return None


def reasons_for_refusal(builder_class: Any) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        attempt("builder", lambda: builder_class().is_compatible(True))
    return channel.clip(printed.getvalue())


def _link_ninja(ninja: str, root: str) -> str:
    """A folder with ninja alone: dsdoctor's own bin folder may hold a compiler that the job lacks."""
    folder = os.path.join(root, ".spare")
    if not os.path.isdir(folder):
        os.makedirs(folder)
        os.symlink(ninja, os.path.join(folder, "ninja"))
    return folder


@contextlib.contextmanager
def _ninja_importable() -> Iterator[None]:
    stand_in = types.ModuleType("ninja")
    sys.modules.setdefault("ninja", stand_in)
    try:
        yield
    finally:
        if sys.modules["ninja"] is stand_in:
            del sys.modules["ninja"]
