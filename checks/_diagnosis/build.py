"""From a failed step of an op's build to its cause."""

import re
from collections.abc import Iterator

from dsdoctor._util.phrases import first_line
from dsdoctor._util.versions import major
from dsdoctor.facts import Facts, Failure, Op, Tool
from dsdoctor.findings import Finding, fail, unexplained
from dsdoctor.knowledge.cuda import oldest_gcc
from dsdoctor.knowledge.deepspeed import SPARSE_ATTENTION_NEEDS

from .cuda import CUDA_HEADER, diagnose_cuda, toolkit_faults
from .imports import known_python_error, version_conflict
from .load import diagnose_load

BUILD_PROBLEMS = (
    "deps.install-damaged", "deps.setuptools-mismatch", "ops.build-failed", "ops.incompatible", "ops.libaio-missing",
    "ops.library-missing", "ops.prebuild-unsupported", "ops.sparse-attn-unsupported", "system.disk-full",
    "toolchain.compiler-killed", "toolchain.cxx-missing", "toolchain.gcc-too-old", "toolchain.linker-missing",
    "toolchain.ninja-missing", "toolchain.openmp-missing", "toolchain.path-unsafe", "toolchain.python-headers-missing",
    "toolchain.system-headers-missing", "torch.cpu-only-build", "torch.too-new", "accelerator.no-gpu",
)  # fmt: skip

MISSING_HEADER = re.compile(
    r"^(?:(.+?):\d+:\d+: )?.*fatal error: '?([\w./+-]+)'?"
    r"(?:: No such file or directory| file not found|: Permission denied)",
    re.M,
)
# Most telling first: a traceback around a compiler's output says "error" too.
ERROR_LINES = (
    re.compile(r"^.*(?:\berror(?: #[\w-]+)?: (?!ld returned)|nvcc fatal|undefined reference|ld: cannot find).*$", re.M),
    re.compile(r"^\S.*(?:error\b|cannot find|not found).*$", re.M | re.I),
)


def diagnose_build(facts: Facts, op: Op) -> Iterator[Finding]:
    refusal = next((failure for failure in op.failures if failure.step == "compatible"), None)
    found: list[Finding] = []
    # A step that fails for no known reason has usually tripped over a cause that another step names.
    mysteries = []
    for failure in op.failures:
        if failure is not refusal:
            if cause := _diagnose(facts, op, failure):
                found.append(cause)
            else:
                mysteries.append(failure)
    if op.source == "jit" and any(failure.step in ("builder", "preprocess") for failure in op.failures):
        found += _hidden_faults(facts, op, {finding.id for finding in found})
    explained = any(finding.id != "toolchain.ninja-missing" for finding in found)
    # A builder that tests for a library refuses for the same reason as its build then fails.
    lacks_a_library = any(finding.id in ("ops.libaio-missing", "ops.library-missing") for finding in found)
    if refusal and not lacks_a_library and not (explained and op.name == "async_io"):
        found.append(_refusal(facts, op, refusal))
    elif mysteries and not explained:
        found.append(_unexplained(op, mysteries[0]))
    yield from found


def _diagnose(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    if failure.step == "ninja":
        return _ninja(facts, failure)
    if failure.step == "prebuild":
        return fail("ops.prebuild-unsupported", f"build-ops cannot build device code for {failure.message}.")
    if failure.step == "build file":
        return _unsafe_path(facts, failure) or _ninja(facts, failure)
    if failure.step != "real" or op.source == "jit":
        rules = (_resources, diagnose_cuda, _compiler, _missing_header, _standard, _linking, _builder)
        if found := next(filter(None, (rule(facts, op, failure) for rule in rules)), None):
            return found
    if failure.step in ("load", "real", "relink") and "Error building extension" not in failure.message:
        return diagnose_load(facts, op, failure)
    return None


def _hidden_faults(facts: Facts, op: Op, known: set[str]) -> Iterator[Finding]:
    """A build stops at its first error. These others are plain from the files alone."""
    if facts.toolchain and not facts.toolchain.compiler.version:
        yield _no_compiler(facts, facts.toolchain.compiler, [])
    extra_folders = facts.variables.get("CPATH") or facts.variables.get("CPLUS_INCLUDE_PATH")
    if facts.python and not facts.python.has_headers and not extra_folders:
        yield _no_python_header(facts, "Python.h", [])
    if known & {"cuda.arch-list-missing", "cuda.arch-unsupported"}:
        yield from toolkit_faults(facts, [], only_certain=True)


def _unexplained(op: Op, failure: Failure) -> Finding:
    lines = (pattern.search(failure.text) for pattern in ERROR_LINES if failure.step != "builder")
    said = first_line(next((line[0] for line in lines if line), failure.message))
    return unexplained(fail("ops.build-failed", f"{op.name} does not build: {said}.", failure.evidence))


def _refusal(facts: Facts, op: Op, failure: Failure) -> Finding:
    if op.name == "sparse_attn":
        return fail("ops.sparse-attn-unsupported", f"sparse_attn needs {SPARSE_ATTENTION_NEEDS}.", failure.evidence)
    if op.name == "async_io":
        if facts.packages and not facts.packages.version("setuptools"):
            return fail("deps.setuptools-mismatch", "setuptools is missing, and DeepSpeed's test for libaio needs it.")
        summary = (
            "libaio links with the op's own flags, but not in DeepSpeed's test, which uses CC, CFLAGS and LDFLAGS."
        )
        return fail("ops.incompatible", summary, failure.evidence)
    reason = first_line(failure.output.replace("[WARNING]", "")) or first_line(failure.message.rpartition("issue. ")[2])
    return fail("ops.incompatible", f"DeepSpeed refuses to build {op.name} here: {reason}.", failure.evidence)


def _ninja(facts: Facts, failure: Failure) -> Finding:
    ninja = facts.toolchain.ninja if facts.toolchain else Tool("ninja")
    installed = bool(facts.packages and facts.packages.version("ninja"))
    values = {}
    if not ninja.path:
        summary = "No ninja is on PATH, and torch needs it for every op that is not prebuilt"
        if installed and facts.python:
            values["folder"] = facts.python.executable.rpartition("/")[0]
            summary += f"; the target's {values['folder']} is not on PATH"
            if values["folder"] in facts.variables.get("PATH", "").split(":"):
                summary, values = f"The ninja package is installed, but its program is not in {values['folder']}", {}
    elif failure.step == "build file":
        summary = f"{ninja.path} cannot read the file that torch writes: {first_line(failure.message)}"
    elif not ninja.version:
        summary = (
            f"{ninja.path} does not run: {first_line(ninja.banner.splitlines()[-1] if ninja.banner else 'no output')}"
        )
    else:
        summary = "This DeepSpeed imports the Python package ninja before it builds, and that is not installed"
    return fail("toolchain.ninja-missing", summary + ".", failure.evidence, values=values)


def _resources(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    if re.search(r"No space left on device|Disk quota exceeded", failure.text):
        folder = facts.variables.get("TMPDIR", "/tmp")
        summary = f"The compiler ran out of space for temporary files in {folder}."
        return fail("system.disk-full", summary, failure.evidence, values={"variable": "TMPDIR", "folder": folder})
    if re.search(r"Killed signal terminated|virtual memory exhausted|cc1plus: out of memory", failure.text):
        return fail("toolchain.compiler-killed", "The compiler ran out of memory.", failure.evidence)
    return None


def _compiler_of(facts: Facts) -> Tool:
    return facts.toolchain.compiler if facts.toolchain else Tool("c++")


def _damaged(package: str, lacks: str, evidence: list[str]) -> Finding:
    summary = f"The installation of {package} lacks {lacks}."
    return fail("deps.install-damaged", summary, evidence, values={"package": package.lower()})


def _no_compiler(facts: Facts, compiler: Tool, evidence: list[str]) -> Finding:
    named = "CXX" in facts.variables
    subject = f"CXX names {compiler.name!r}, which" if named else f"The C++ compiler {compiler.path or compiler.name}"
    if compiler.path:
        summary = f"{subject} does not work as a compiler: {first_line(compiler.banner) or 'it prints no version'}."
    else:
        summary = (
            f"{subject} was not found." if named else "There is no C++ compiler: no c++ is on PATH, and CXX is not set."
        )
    return fail("toolchain.cxx-missing", summary, evidence, values={"variable": "CXX" if named else ""})


def _compiler(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    compiler = _compiler_of(facts)
    ran_it = failure.step != "builder" or re.search(r"'which'|_compiler", failure.text)
    if not compiler.version and ran_it:
        return _no_compiler(facts, compiler, failure.evidence)
    if re.search(r"(cannot execute|trying to exec) .\S*cc1plus|cc1plus: error while loading", failure.text):
        summary = f"{compiler.path} is {compiler.label} without its C++ part, cc1plus."
        return fail("toolchain.cxx-missing", summary, failure.evidence)
    absent = r"(?:cannot execute|cannot find|trying to exec) .(?:\S*[/-])?(as|ld)'|\b(as|ld): error while loading"
    if missing := re.search(absent, failure.text):
        program = {"as": "assembler, as", "ld": "linker, ld"}[missing[1] or missing[2]]
        return fail("toolchain.linker-missing", f"{compiler.path} cannot run the {program}.", failure.evidence)
    if re.search(
        r"unsupported option '-fopenmp'|unrecognized .*option .-fopenmp|libgomp\.spec|cannot find -lg?omp", failure.text
    ):
        return fail("toolchain.openmp-missing", f"{compiler.path} has no OpenMP support.", failure.evidence)
    return None if op.build else _unsafe_path(facts, failure)


def _unsafe_path(facts: Facts, failure: Failure) -> Finding | None:
    """torch writes some paths into shell commands without quotes."""
    toolkit = facts.toolchain.toolkit if facts.toolchain else None
    broke = re.search(r"cannot find (?!-l)|linker input file|Syntax error|/bin/sh: |ninja: error", failure.text)
    paths = (facts.torch and facts.torch.path, facts.deepspeed and facts.deepspeed.path, toolkit and toolkit.home)
    for path in paths if broke else ():
        if path and (character := re.search(r"""[ $&;()'"|<>]""", path)):
            summary = f"torch's build commands break on the {character[0]!r} in {path}."
            return fail("toolchain.path-unsafe", summary, failure.evidence, values={"path": path})
    return None


def _no_python_header(facts: Facts, header: str, evidence: list[str]) -> Finding:
    where = f"Python {facts.python.version}'s {facts.python.include_dir}" if facts.python else "Python"
    return fail("toolchain.python-headers-missing", f"{header} is missing from {where}.", evidence)


def _missing_header(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    missing = MISSING_HEADER.search(failure.text)
    if not missing:
        return None
    includer, header, evidence = missing[1] or "", missing[2], failure.evidence
    compiler = _compiler_of(facts)
    in_python = facts.python and includer.startswith(facts.python.include_dir) and re.search(r"py|object", header)
    if in_python or re.search(r"(^|/)(Python|pyconfig|patchlevel|frameobject|structmember)\.h$", header):
        return _no_python_header(facts, header, evidence)
    if header == "libaio.h":
        return fail("ops.libaio-missing", "libaio's development files are missing: there is no libaio.h.", evidence)
    if CUDA_HEADER.search(failure.text) and facts.deepspeed and not (facts.deepspeed.has_gpu or op.uses_toolkit):
        summary = f"With no GPU visible, DeepSpeed's JIT builds {op.name} without the CUDA headers that it includes."
        return fail("accelerator.no-gpu", summary, evidence, values={"of_an_op": "yes"})
    if header == "omp.h":
        return fail("toolchain.openmp-missing", f"{compiler.path} has no omp.h, OpenMP's header.", evidence)
    if header.startswith(("torch/", "ATen/", "c10/", "pybind11/")):
        return _damaged("torch", f"its header {header}", evidence)
    if re.match(r"nccl|oneapi/|cutlass/", header):
        summary = f"{op.name} needs the header {header}, which was not found."
        return fail("ops.library-missing", summary, evidence, values={"library": header})
    oldest = oldest_gcc(facts.torch.version if facts.torch else "")
    if re.fullmatch(r"\w+", header) and 0 < major(compiler.version) < oldest:
        return _too_old(facts, f"it has no <{header}>", evidence)
    if "/deepspeed/" in includer and not re.search(rf"#include <{re.escape(header)}>", failure.text):
        return _damaged("DeepSpeed", f"its file {header}", evidence)
    if header.endswith((".cpp", ".cu")):
        return _damaged("DeepSpeed", f"its source {header}", evidence)
    summary = f"{compiler.path} cannot find the system header {header}."
    return fail("toolchain.system-headers-missing", summary, evidence)


def _too_old(facts: Facts, why: str, evidence: list[str]) -> Finding:
    compiler = _compiler_of(facts)
    torch = facts.torch.version if facts.torch else ""
    summary = f"{compiler.path} is {compiler.label}, too old for torch {torch}: {why}."
    return fail("toolchain.gcc-too-old", summary, evidence)


def _standard(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    text, evidence = failure.text, failure.evidence
    if option := re.search(r"(?:unrecognized command.line option|invalid value '[^']+' in) .(-std=[\w+]+)", text):
        return _too_old(facts, f"it does not know {option[1]}", evidence)
    if re.search(r"too old version of (GCC|Clang)", text):
        return _too_old(facts, "torch's headers refuse it", evidence)
    if needed := re.search(r"C\+\+(\d\d) or later compatible compiler is required|You need C\+\+(\d\d)", text):
        standard, passed = needed[1] or needed[2], re.findall(r"-std=\w\+\+(\d\d)", failure.command or text)
        if passed and passed[-1] < standard:
            claim = version_conflict(facts, "torch")[1].replace("too old", "too new")
            return fail(
                "torch.too-new",
                f"{claim}: it needs C++{standard}, and DeepSpeed compiles as C++{passed[-1]}.",
                evidence,
            )
        return _too_old(facts, f"it does not fully support C++{standard}", evidence)
    return None


def _linking(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    missing = re.search(
        r"(?:cannot find|unable to find library) (?:-l(\S+?)|(\S+\.(?:o|so[.\d]*|a)))(?::|\s|$)", failure.text
    )
    if not missing:
        return None
    name, evidence = missing[1] or missing[2], failure.evidence
    if name == "aio":
        return fail(
            "ops.libaio-missing", "libaio's development files are missing: the linker finds no libaio.so.", evidence
        )
    if re.fullmatch(r"(c10|torch)_cuda", name) and facts.torch and not facts.torch.cuda:
        return fail("torch.cpu-only-build", f"torch {facts.torch.version} is built without CUDA.", evidence)
    if name.startswith(("c10", "torch")):
        return _damaged("torch", f"its library {name}", evidence)
    if missing[2] or name in ("stdc++", "c", "m", "gcc", "gcc_s"):
        summary = (
            f"The linker cannot find {missing[2] or '-l' + name}, which belongs to the C and C++ development files."
        )
        return fail("toolchain.system-headers-missing", summary, evidence)
    summary = f"{op.name} links with -l{name}, which the linker cannot find."
    return fail("ops.library-missing", summary, evidence, values={"library": name})


def _builder(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    if failure.step != "builder":
        return None
    if optional := re.search(r"CCL_ROOT|CUTLASS|dskernels", failure.message):
        summary = f"{op.name} needs a library that is not set up: {first_line(failure.message.partition(': ')[2])}."
        return fail("ops.library-missing", summary, failure.evidence, values={"library": optional[0]})
    if re.search(r"FileNotFoundError: .*/csrc/", failure.message):
        return _damaged("DeepSpeed", first_line(failure.message.rpartition(": ")[2]), failure.evidence)
    return known_python_error(facts, failure)
