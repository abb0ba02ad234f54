"""An op's commands, as its builder and torch would run them for `DS_BUILD_*=1 pip install`."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import re
import shlex
import sysconfig
from typing import Any, Iterator

from .. import builders, processors


@dataclasses.dataclass(frozen=True)
class Plan:
    name: str
    module: str  # The name under which DeepSpeed imports the prebuilt op.
    sources: list[str]
    cxx: list[str]
    cflags: list[str]
    post_cflags: list[str]
    nvcc: list[str]
    cuda_cflags: list[str]
    cuda_post_cflags: list[str]
    ldflags: list[str]
    cpu: str  # The kind of processor that its code is for, or empty if any will do.
    is_lean: bool = False
    can_be_one_unit: bool = False  # Its C++ sources may be compiled together, which reads the headers once.

    @property
    def library(self) -> str:
        """The path of the library inside the package."""
        return os.path.join(*self.module.split(".")[1:]) + str(sysconfig.get_config_var("EXT_SUFFIX"))

    @property
    def cuda_sources(self) -> list[str]:
        return [source for source in self.sources if source.endswith(".cu")]

    @property
    def cxx_sources(self) -> list[str]:
        return [source for source in self.sources if not source.endswith(".cu")]

    @property
    def cpu_features(self) -> list[str]:
        return processors.features_of(self.cpu) if self.cpu else []

    @property
    def gpu_code(self) -> list[str]:
        return sorted(set(re.findall(r"code=((?:sm|compute)_\w+)", " ".join(self.cuda_post_cflags))))


def make_plan(builder_class: Any, cpu: str, scratch: str) -> Plan:
    extension = _extension(builder_class())
    flags = _compile_flags(extension, scratch)
    cflags = [*_python_flags(), *_from_variables("CPPFLAGS", "CFLAGS", "CXXFLAGS"), "-fPIC", *flags["cflags"]]
    is_tuned = any(re.fullmatch(r"-m(arch|cpu)=native", flag) for flag in cflags + flags["post_cflags"])
    uses_nvcc = any(source.endswith(".cu") for source in extension.sources)
    libraries = [*("-L" + folder for folder in extension.library_dirs), *("-l" + name for name in extension.libraries)]
    return Plan(
        name=builder_class.NAME,
        module=extension.name,
        sources=extension.sources,
        cxx=_program(os.environ.get("CXX") or "c++"),
        cflags=_for_processor(cflags, cpu),
        post_cflags=_for_processor(flags["post_cflags"], cpu),
        nvcc=_program(os.environ.get("PYTORCH_NVCC") or _torch()._join_cuda_home("bin", "nvcc")) if uses_nvcc else [],
        cuda_cflags=flags["cuda_cflags"],
        cuda_post_cflags=flags["cuda_post_cflags"],
        ldflags=["-shared", *_from_variables("LDFLAGS"), *libraries, *extension.extra_link_args],
        cpu=cpu if is_tuned else "",
    )


def _torch() -> Any:
    return importlib.import_module("torch.utils.cpp_extension")


def _extension(builder: Any) -> Any:
    # setup.py runs where the builders' relative paths start.
    with builders.variables(), _working_in(builder.deepspeed_src_path("")):
        extension = builder.builder()
        extension.sources = [os.path.abspath(source) for source in extension.sources]
        extension.include_dirs = [os.path.abspath(folder) for folder in extension.include_dirs]
        if getattr(builder, "build_for_cpu", False) and any(source.endswith(".cu") for source in extension.sources):
            # Older builders swallow this error, and go on without their CUDA flags.
            importlib.import_module("deepspeed.ops.op_builder.builder").assert_no_cuda_mismatch(builder.name)
        # They also forget these when they precompile, and the op then fails to load.
        extension.extra_link_args = extension.extra_link_args or builder.strip_empty_entries(builder.extra_ldflags())
    return extension


@contextlib.contextmanager
def _working_in(folder: str) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _compile_flags(extension: Any, scratch: str) -> dict[str, list[str]]:
    """Runs torch's setuptools command up to the point where it would start ninja."""
    torch, flags = _torch(), {}

    def note_and_stop(**arguments: Any) -> None:
        for name in ("cflags", "post_cflags", "cuda_cflags", "cuda_post_cflags"):
            flags[name] = shlex.split(" ".join(arguments[name] or ()))
        raise builders.Stop

    with contextlib.ExitStack() as patches:
        patches.enter_context(builders.replaced(torch, "is_ninja_available", lambda: True))
        # The trial judges the compilers, by trying them.
        patches.enter_context(builders.replaced(torch, "_check_cuda_version", lambda *_: None))
        patches.enter_context(builders.replaced(torch, "_write_ninja_file_and_compile_objects", note_and_stop))
        patches.enter_context(contextlib.suppress(builders.Stop))
        distribution = importlib.import_module("setuptools").Distribution({"ext_modules": [extension]})
        command = torch.BuildExtension(distribution)
        command.build_lib = command.build_temp = os.path.join(scratch, "setuptools")

        def drop_pythons_flags() -> tuple[str, str]:
            command.compiler.compiler_so = command.compiler.compiler_so_cxx = ["c++"]
            return "c++", "0"

        command._check_abi = drop_pythons_flags  # The first thing that runs once the compiler is set up.
        command.ensure_finalized()
        command.run()
    return flags


def _python_flags() -> list[str]:
    """Returns only the optimisation level of Python's own flags, because some older builders rely on it.

    The others may be for another compiler, and -DNDEBUG would take out async_io's only checks on a failed write.
    """
    flags = (sysconfig.get_config_var("CFLAGS") or "").split()
    return [flag for flag in flags if re.fullmatch(r"-O[123]", flag)]


def _from_variables(*names: str) -> list[str]:
    return [flag for name in names for flag in shlex.split(os.environ.get(name, ""))]


def _program(command: str) -> list[str]:
    return [command] if os.path.exists(command) else shlex.split(command)


def _for_processor(flags: list[str], cpu: str) -> list[str]:
    if cpu == "native":
        return flags
    portable = ["-march=" + processors.kinds_here()[cpu][0], "-mtune=generic"]
    result = []
    for flag in flags:
        result += portable if re.fullmatch(r"-m(arch|cpu)=native", flag) else [flag]
    return result
