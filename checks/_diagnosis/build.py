"""Finds why an op's build failed. Symptoms recognise the error, and facts refine what they say."""

import re
from collections.abc import Iterator

from dsdoctor._util.phrases import first_line
from dsdoctor._util.versions import major
from dsdoctor.facts import Facts, Failure, Op, Tool
from dsdoctor.facts.details import Details
from dsdoctor.facts.kinds import OpSource
from dsdoctor.facts.outcomes import Recognised, Step
from dsdoctor.findings import Finding, fail, unexplained
from dsdoctor.knowledge.cuda import oldest_gcc
from dsdoctor.knowledge.deepspeed import SPARSE_ATTENTION_NEEDS

from .causes import as_recognised
from .cuda import diagnose_cuda, toolkit_faults
from .imports import known_python_error
from .load import diagnose_load

BUILD_PROBLEMS = (
    "deps.install-damaged", "deps.setuptools-mismatch", "ops.build-failed", "ops.incompatible", "ops.libaio-missing",
    "ops.library-missing", "ops.prebuild-unsupported", "ops.sparse-attn-unsupported", "system.disk-full",
    "toolchain.compiler-killed", "toolchain.cxx-missing", "toolchain.gcc-too-old", "toolchain.linker-missing",
    "toolchain.ninja-missing", "toolchain.openmp-missing", "toolchain.path-unsafe", "toolchain.python-headers-missing",
    "toolchain.system-headers-missing", "torch.cpu-only-build", "torch.too-new", "accelerator.no-gpu",
)  # fmt: skip
NEED_DEEPSPEED_KERNELS = ("cutlass_ops", "ragged_device_ops")
# The summaries of these symptoms need no facts.
TAKEN_AS_RECOGNISED = ("deps.install-damaged", "ops.libaio-missing", "ops.library-missing", "toolchain.compiler-killed")
# These find the line to quote for an unknown error. The exact one is first, because a traceback also says "error".
ERROR_LINES = (
    re.compile(r"^.*(?:\berror(?: #[\w-]+)?: (?!ld returned)|nvcc fatal|undefined reference|ld: cannot find).*$", re.M),
    re.compile(r"^\S.*(?:error\b|cannot find|not found).*$", re.M | re.I),
)


def diagnose_build(facts: Facts, op: Op) -> list[Finding]:
    refusal = next((failure for failure in op.failures if failure.step is Step.COMPATIBLE), None)
    found: list[Finding] = []
    # A step that fails for no known reason has usually met a cause that another step names.
    without_a_cause = []
    for failure in op.failures:
        if failure is refusal:
            continue
        if cause := _diagnose(facts, op, failure):
            found.append(cause)
        else:
            without_a_cause.append(failure)
    if op.source is OpSource.JIT and any(failure.step in (Step.BUILDER, Step.PREPROCESS) for failure in op.failures):
        found += _hidden_faults(facts, {finding.id for finding in found})
    is_explained = any(finding.id != "toolchain.ninja-missing" for finding in found)
    # A builder that tests for a library refuses for the same reason that its build then fails.
    lacks_a_library = any(finding.id in ("ops.libaio-missing", "ops.library-missing") for finding in found)
    if refusal and not lacks_a_library and not (is_explained and op.name == "async_io"):
        found.append(_refusal(facts, op, refusal))
    elif without_a_cause and not is_explained:
        found.append(_unexplained(op, without_a_cause[0]))
    return found


def _diagnose(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    if failure.step is Step.NINJA:
        return _ninja(facts, failure)
    if failure.step is Step.UNSUPPORTED_BY_BUILD_OPS:
        return fail("ops.prebuild-unsupported", f"build-ops cannot build device code for {failure.message}.")
    if failure.step is Step.BUILD_FILE:
        return _unsafe_path(facts, failure) or _ninja(facts, failure)
    if failure.step is Step.RELINK:
        return _diagnose_compilation(facts, op, failure) or diagnose_load(facts, op, failure)
    if failure.step is Step.LOAD:
        return diagnose_load(facts, op, failure)
    if failure.step is Step.REAL_OP and not failure.passed_through("_run_ninja_build"):
        return diagnose_load(facts, op, failure)
    return _diagnose_compilation(facts, op, failure)


def _diagnose_compilation(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    if failure.cause("system.disk-full"):
        folder = facts.variables.get("TMPDIR", "/tmp")
        summary = f"The compiler ran out of space for temporary files in {folder}."
        return fail("system.disk-full", summary, failure.evidence, details=Details(variable="TMPDIR", folder=folder))
    if found := diagnose_cuda(facts, op, failure):
        return found
    ran_the_compiler = failure.step is not Step.BUILDER or failure.cause("toolchain.cxx-missing")
    if ran_the_compiler and not _compiler_of(facts).version:
        return _no_compiler(facts, failure.evidence)
    # With a path that is split in two, the linker says that it cannot find torch's libraries.
    if failure.step is Step.LINK and not op.build and (found := _unsafe_path(facts, failure)):
        return found
    for cause in failure.causes:
        if found := _refined(facts, op, failure, cause):
            return found
    if failure.step is Step.BUILDER:
        return known_python_error(facts, failure)
    return None if op.build else _unsafe_path(facts, failure)


def _refined(facts: Facts, op: Op, failure: Failure, cause: Recognised) -> Finding | None:
    compiler, evidence = _compiler_of(facts), failure.evidence
    match cause.id:
        case "toolchain.python-headers-missing":
            return _no_python_header(facts, cause.details.header, evidence)
        case "toolchain.gcc-too-old" | "torch.too-new":
            return _too_old_for_torch(facts, failure, cause)
        case "toolchain.cxx-missing" | "toolchain.linker-missing" | "toolchain.openmp-missing":
            return fail(cause.id, f"{compiler.path} ({compiler.label}) cannot build ops. {cause.summary}", evidence)
        case "toolchain.system-headers-missing":
            return as_recognised(cause, failure)
        case "torch.cpu-only-build" if facts.torch and facts.torch.cuda:
            summary = "The installation of torch is missing its CUDA libraries."
            return fail("deps.install-damaged", summary, evidence, details=Details(package="torch"))
        case "torch.cpu-only-build" if facts.torch:
            return fail(cause.id, f"torch {facts.torch.version} is built without CUDA.", evidence)
        case "cuda.headers-missing" if facts.deepspeed and not (facts.deepspeed.has_gpu or op.uses_toolkit):
            summary = (
                f"With no GPU visible, DeepSpeed's JIT builds {op.name} without the CUDA headers that it includes."
            )
            return fail("accelerator.no-gpu", summary, evidence, details=Details(of_an_op=True))
        case "cuda.headers-missing" | "cuda.libs-not-linkable":
            return as_recognised(cause, failure)
    return as_recognised(cause, failure) if cause.id in TAKEN_AS_RECOGNISED else None


def _hidden_faults(facts: Facts, known: set[str]) -> Iterator[Finding]:
    """A build stops at its first error. These other faults show in the files alone."""
    if facts.toolchain and not facts.toolchain.compiler.version:
        yield _no_compiler(facts, [])
    extra_folders = facts.variables.get("CPATH") or facts.variables.get("CPLUS_INCLUDE_PATH")
    if facts.python and not facts.python.has_headers and not extra_folders:
        yield _no_python_header(facts, "Python.h", [])
    if known & {"cuda.arch-list-missing", "cuda.arch-unsupported"}:
        yield from toolkit_faults(facts, [])


def _unexplained(op: Op, failure: Failure) -> Finding:
    lines = (pattern.search(failure.output) for pattern in ERROR_LINES if failure.step is not Step.BUILDER)
    said = first_line(next((line[0] for line in lines if line), failure.message))
    return unexplained(fail("ops.build-failed", f"{op.name} does not build: {said}.", failure.evidence))


def _refusal(facts: Facts, op: Op, failure: Failure) -> Finding:
    if op.name == "sparse_attn":
        return fail("ops.sparse-attn-unsupported", f"sparse_attn needs {SPARSE_ATTENTION_NEEDS}.", failure.evidence)
    if op.name == "async_io" and facts.packages and not facts.packages.version("setuptools"):
        return fail("deps.setuptools-mismatch", "setuptools is missing, and DeepSpeed's test for libaio needs it.")
    if op.name == "async_io":
        summary = (
            "libaio links with the op's own flags, but not in DeepSpeed's test, which uses CC, CFLAGS and LDFLAGS."
        )
        return fail("ops.incompatible", summary, failure.evidence)
    if op.name == "gds":
        summary = "gds needs libaio and the CUDA toolkit's libcufile.so, and DeepSpeed's test does not find them both."
        return fail("ops.incompatible", summary, failure.evidence)
    if op.name in NEED_DEEPSPEED_KERNELS and facts.packages and not facts.packages.version("deepspeed-kernels"):
        summary = "An op needs dskernels, which is not included in DeepSpeed."
        return fail("ops.library-missing", summary, failure.evidence, details=Details(library="dskernels"))
    # DeepSpeed ends its message with the builder's last warning, or with "None".
    last_warning = failure.message.rpartition("issue. ")[2].removesuffix("None")
    reason = first_line(failure.output.replace("[WARNING]", "")) or first_line(last_warning) or "it gives no reason"
    summary = f"DeepSpeed reports that {op.name} is not compatible with this machine: {reason}."
    return fail("ops.incompatible", summary, failure.evidence)


def _ninja(facts: Facts, failure: Failure) -> Finding:
    ninja = facts.toolchain.ninja if facts.toolchain else Tool("ninja")
    is_installed = facts.packages and facts.packages.version("ninja")
    folder = facts.python.executable.rpartition("/")[0] if facts.python and is_installed else ""
    details = Details()
    if ninja.path and failure.step is Step.BUILD_FILE:
        summary = f"{ninja.path} cannot read the file that torch writes: {first_line(failure.message)}."
    elif ninja.path and not ninja.version:
        said = ninja.banner.splitlines()[-1] if ninja.banner else "no output"
        summary = f"{ninja.path} does not run: {first_line(said)}."
    elif ninja.path:
        summary = "This DeepSpeed imports the Python package ninja before it builds, and that package is not installed."
    elif not folder:
        summary = "No ninja is on PATH, and torch needs it for every op that is not prebuilt."
    elif folder in facts.variables.get("PATH", "").split(":"):
        summary = f"The ninja package is installed, but its program is not in {folder}."
    else:
        summary = f"No ninja is on PATH, because {folder} is not on PATH. torch needs ninja to load ops."
        details = Details(folder=folder)
    return fail("toolchain.ninja-missing", summary, failure.evidence, details=details)


def _compiler_of(facts: Facts) -> Tool:
    return facts.toolchain.compiler if facts.toolchain else Tool("c++")


def _no_compiler(facts: Facts, evidence: list[str]) -> Finding:
    compiler, is_named = _compiler_of(facts), "CXX" in facts.variables
    subject = f"CXX names {compiler.name!r}, which" if is_named else f"The C++ compiler {compiler.path}"
    if compiler.path:
        summary = f"{subject} does not work as a compiler: {first_line(compiler.banner) or 'it prints no version'}."
    elif is_named:
        summary = f"{subject} was not found."
    else:
        summary = "There is no C++ compiler: no c++ is on PATH, and CXX is not set."
    return fail("toolchain.cxx-missing", summary, evidence)


def _unsafe_path(facts: Facts, failure: Failure) -> Finding | None:
    """torch writes some paths into shell commands without quotes. Such a command fails in many different ways."""
    toolkit = facts.toolchain.toolkit if facts.toolchain else None
    paths = (facts.torch and facts.torch.path, facts.deepspeed and facts.deepspeed.path, toolkit and toolkit.home)
    for path in paths:
        if path and (character := re.search(r"""[ $&;()'"|<>]""", path)):
            summary = f"torch's build commands break on the {character[0]!r} in {path}."
            return fail("toolchain.path-unsafe", summary, failure.evidence, details=Details(path=path))
    return None


def _no_python_header(facts: Facts, header: str, evidence: list[str]) -> Finding:
    where = f"Python {facts.python.version}'s {facts.python.include_dir}" if facts.python else "Python"
    return fail("toolchain.python-headers-missing", f"{header} is missing from {where}.", evidence)


def _too_old_for_torch(facts: Facts, failure: Failure, cause: Recognised) -> Finding:
    """Either the compiler is too old, or DeepSpeed asks for a C++ standard that is too old."""
    compiler, torch = _compiler_of(facts), facts.torch.version if facts.torch else ""
    needed = cause.values.get("standard", "")
    asked = re.findall(r"-std=\w\+\+(\d\d)", failure.command or failure.output)
    if needed.isdecimal() and asked and asked[-1] < needed:
        deepspeed = facts.deepspeed.version if facts.deepspeed else ""
        summary = (
            f"torch {torch} is too new for DeepSpeed {deepspeed}: "
            f"torch needs C++{needed}, and DeepSpeed compiles as C++{asked[-1]}."
        )
        return fail("torch.too-new", summary, failure.evidence)
    if header := cause.details.header:
        if major(compiler.version) >= oldest_gcc(torch):
            summary = f"{compiler.path} cannot find the system header {header}."
            return fail("toolchain.system-headers-missing", summary, failure.evidence)
        why = f"it has no <{header}>"
    elif needed.isdecimal():
        why = f"it does not fully support C++{needed}"
    else:
        why = f"it does not know -std={needed}" if needed else "torch's headers reject it"
    summary = f"{compiler.path} is {compiler.label}, which is too old for torch {torch}: {why}."
    return fail("toolchain.gcc-too-old", summary, failure.evidence)
