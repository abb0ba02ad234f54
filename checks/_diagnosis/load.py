"""From a library that does not load or run to its cause."""

import os
import re

from dsdoctor._util.phrases import first_line
from dsdoctor.facts import Facts, Failure, Op
from dsdoctor.findings import Finding, fail, unexplained

from .imports import OLD_LIBSTDCXX, known_python_error

LOAD_PROBLEMS = (
    "accelerator.no-gpu", "cuda.no-kernel-image", "ops.built-for-other-torch", "ops.crashes", "ops.illegal-instruction",
    "ops.library-damaged", "ops.load-failed", "ops.wrong-results", "toolchain.libstdcxx-too-old",
)  # fmt: skip

TORCH_SYMBOL = re.compile(r"undefined symbol: (_Z\w*?(?:3c10|2at|5torch|6caffe2|8pybind11)\w*|_?Py\w+|THP\w+)")
DAMAGE = re.compile(
    r"file too short|invalid ELF|ELF (file|load)|wrong ELF|does not define module export|cannot read file data"
    r"|object file has no|No module named 'deepspeed\.ops|Permission denied"
)


def diagnose_crash(op: str, signal: str, output: str, values: dict[str, str] | None = None) -> Finding:
    where = f" ({values['where']})" if values and values["where"] else ""
    if signal == "SIGILL":
        summary = f"{op}{where} dies with SIGILL: it was built for a CPU with instructions that this one lacks."
        return fail("ops.illegal-instruction", summary, [output], ops=[op], values=values)
    return fail(
        "ops.crashes", f"{op}{where} dies with {signal} when it is loaded or run.", [output], ops=[op], values=values
    )


def diagnose_load(facts: Facts, op: Op, failure: Failure) -> Finding:
    message, evidence = failure.message, failure.evidence
    where = {"prebuilt": "prebuilt", "cached": f"cached in {op.jit_folder}"}.get(op.source, "")
    values = {"source": op.source, "folder": op.jit_folder, "where": where}
    subject = f"{op.name} ({where})" if where else op.name
    said = first_line(message.partition(": ")[2] or message, 200)

    if failure.step == "relink":
        values["where"] = f"cached in {op.jit_folder}"
        return fail("ops.library-damaged", f"The object files in {op.jit_folder} are damaged.", evidence, values=values)
    if old := OLD_LIBSTDCXX.search(message):
        library = os.path.normpath(old[1])
        builder = f"ops built by {facts.toolchain.compiler.label}" if facts.toolchain and not where else "the built ops"
        summary = f"Python loads {library}, which lacks the {old[2]} that {builder} need."
        return fail("toolchain.libstdcxx-too-old", summary, evidence, values={"library": library})
    if symbol := re.search(r"undefined symbol: (__kmpc\w+|GOMP\w+|omp_\w+)", message):
        summary = f"The compiler's OpenMP runtime is not the one that torch loads: {symbol[1]} is undefined."
        return fail("toolchain.openmp-missing", summary, evidence)
    if absent := re.search(r"\b(lib[\w.+-]+): cannot open shared object file", message):
        return _absent_library(subject, absent[1], evidence, values)
    if where and (mismatch := re.search(r"Install (\w+) version=(\S+), Runtime \w+ version=(\S+)", message)):
        summary = (
            f"The prebuilt ops were built for {mismatch[1]} {mismatch[2]}, but this is {mismatch[1]} {mismatch[3]}."
        )
        return fail("ops.built-for-other-torch", summary, evidence, values=values)
    if where and (TORCH_SYMBOL.search(message) or "Python version mismatch" in message):
        return fail(
            "ops.built-for-other-torch",
            f"{subject} was built for another torch or Python: {said}.",
            evidence,
            values=values,
        )
    if "Failed to create cublas handle" in message and facts.deepspeed and not facts.deepspeed.has_gpu:
        summary = f"{subject} was built with CUDA, and does not run without a GPU."
        return fail("accelerator.no-gpu", summary, evidence, values={"of_an_op": "yes"})
    if "no kernel image" in message and facts.torch and facts.torch.cuda:
        return fail("cuda.no-kernel-image", f"{subject} holds no code for this GPU.", evidence, values=values)
    if "failed to map segment" in message and op.source == "cached":
        summary = f"{subject} cannot be mapped: its file system does not allow running code."
        return fail("ops.load-failed", summary, evidence, follows=["ops.cache-noexec"], values=values)
    # A truncated library is mapped without complaint, and faults when the missing part is touched.
    if where and (DAMAGE.search(message) or failure.signal == "SIGBUS"):
        return fail("ops.library-damaged", f"{subject} is damaged or gone: {said}.", evidence, values=values)
    if failure.signal:
        return diagnose_crash(op.name, failure.signal, failure.output, values)
    if message.startswith("ArithmeticError"):
        return fail("ops.wrong-results", f"{subject} computes wrongly: {said}.", evidence, values=values)
    mystery = unexplained(fail("ops.load-failed", f"{subject} does not load: {said}.", evidence, values=values))
    return (known_python_error(facts, failure) if "ModuleNotFoundError" in message else None) or mystery


def _absent_library(subject: str, library: str, evidence: list[str], values: dict[str, str]) -> Finding:
    if library.startswith("libaio"):
        return fail(
            "ops.libaio-missing", f"{library} is not found when an op is loaded.", evidence, values={"at_load": "yes"}
        )
    if values["where"] and re.match(r"lib(c10|torch|cudart)", library):
        summary = f"{subject} was built for another torch: it needs {library}, which this one does not bring."
        return fail("ops.built-for-other-torch", summary, evidence, values=values)
    summary = f"{subject} needs {library}, which the loader does not find."
    return fail("ops.library-missing", summary, evidence, values={"library": library, "at_load": "yes"})
