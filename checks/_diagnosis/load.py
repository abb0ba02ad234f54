"""Finds why an op's library does not load or run."""

import os
from dataclasses import replace

from dsdoctor._util.phrases import first_line
from dsdoctor.facts import Facts, Failure, Op
from dsdoctor.facts.details import Details
from dsdoctor.facts.kinds import OpSource
from dsdoctor.facts.outcomes import Recognised, Step
from dsdoctor.findings import Finding, fail, unexplained

from .causes import as_recognised
from .imports import known_python_error

LOAD_PROBLEMS = (
    "accelerator.no-gpu", "cuda.no-kernel-image", "ops.built-for-other-torch", "ops.crashes", "ops.illegal-instruction",
    "ops.library-damaged", "ops.load-failed", "ops.wrong-results", "toolchain.libstdcxx-too-old",
)  # fmt: skip
LIBRARIES_OF_TORCH = ("libc10", "libtorch", "libcudart")


def diagnose_crash(op: str, subject: str, signal: str, output: str, details: Details | None = None) -> Finding:
    if signal == "SIGILL":
        summary = (
            f"{subject} crashes with SIGILL: it was built for a CPU with instructions that this CPU does not have."
        )
        return fail("ops.illegal-instruction", summary, [output], ops=[op], details=details)
    summary = f"{subject} crashes with {signal} when it is loaded or run."
    return fail("ops.crashes", summary, [output], ops=[op], details=details)


def diagnose_load(facts: Facts, op: Op, failure: Failure) -> Finding:
    details, subject = Details(source=op.source, folder=op.jit_folder), _subject(op)
    if failure.step is Step.RELINK:
        summary = f"The object files in {op.jit_folder} are damaged."
        return fail("ops.library-damaged", summary, failure.evidence, details=replace(details, source=OpSource.CACHED))
    for cause in failure.causes:
        if found := _refined(facts, op, failure, cause):
            return replace(found, details=found.details or details)
    if _was_built_before(op) and failure.signal == "SIGBUS":
        # A truncated library is mapped without complaint, and faults when the missing part is touched.
        id, summary = "ops.library-damaged", f"{subject} is damaged or missing: {_message(failure)}."
    elif failure.signal:
        return diagnose_crash(op.name, subject, failure.signal, failure.output, details)
    elif failure.error_type == "ArithmeticError":  # The probe raises it when it compares the op with torch.
        id, summary = "ops.wrong-results", f"{subject} computes wrong results: {_message(failure)}."
    elif failure.error_type == "ModuleNotFoundError" and (found := known_python_error(facts, failure)):
        return found
    else:
        summary = f"{subject} does not load: {_message(failure)}."
        return unexplained(fail("ops.load-failed", summary, failure.evidence, details=details))
    return fail(id, summary, failure.evidence, details=details)


def _refined(facts: Facts, op: Op, failure: Failure, cause: Recognised) -> Finding | None:
    subject, evidence, library = _subject(op), failure.evidence, cause.details.library
    match cause.id:
        case "toolchain.libstdcxx-too-old" if library:
            users = "the built ops"
            if facts.toolchain and not _was_built_before(op):
                users = f"ops built by {facts.toolchain.compiler.label}"
            library = os.path.normpath(library)
            summary = f"Python loads {library}, which does not provide the {cause.values['needed']} that {users} need."
            return fail(cause.id, summary, evidence, details=Details(library=library))
        case "toolchain.libstdcxx-too-old" | "toolchain.openmp-missing" | "ops.libaio-missing":
            return as_recognised(cause, failure)
        case "ops.library-missing" | "deps.install-damaged" if _was_built_before(op) and _is_a_library_of_torch(cause):
            summary = f"{subject} was built for another torch: {_message(failure)}."
            return fail("ops.built-for-other-torch", summary, evidence)
        case "ops.library-missing":
            summary = f"{subject} needs {library}, which the loader cannot find."
            return fail(cause.id, summary, evidence, details=Details(library=library, at_load=True))
        case "ops.built-for-other-torch" if built := cause.values.get("built"):
            what, now = cause.values["what"], cause.values["now"]
            return fail(
                cause.id, f"The prebuilt ops were built for {what} {built}, but this is {what} {now}.", evidence
            )
        case "ops.built-for-other-torch" if _was_built_before(op):
            return fail(cause.id, f"{subject} was built for another torch or Python: {_message(failure)}.", evidence)
        case "ops.library-damaged" if _was_built_before(op):
            return fail(cause.id, f"{subject} is damaged or missing: {_message(failure)}.", evidence)
        case "accelerator.library-failed" if facts.deepspeed and not facts.deepspeed.has_gpu:
            summary = f"{subject} was built with CUDA, and does not run without a GPU."
            return fail("accelerator.no-gpu", summary, evidence, details=Details(of_an_op=True))
        case "cuda.no-kernel-image" if facts.torch and facts.torch.cuda:
            return fail(cause.id, f"{subject} has no code for this GPU.", evidence)
        case "ops.cache-noexec" if op.source is OpSource.CACHED:
            summary = f"{subject} cannot be loaded, because its file system does not allow running code."
            return fail("ops.load-failed", summary, evidence, follows=["ops.cache-noexec"])
    return None


def _is_a_library_of_torch(cause: Recognised) -> bool:
    return (cause.details.library or cause.details.file).startswith(LIBRARIES_OF_TORCH)


def _was_built_before(op: Op) -> bool:
    return op.source in (OpSource.PREBUILT, OpSource.CACHED)


def _subject(op: Op) -> str:
    if op.source is OpSource.PREBUILT:
        return f"{op.name} (prebuilt)"
    if op.source is OpSource.CACHED:
        return f"{op.name} (cached in {op.jit_folder})"
    return op.name


def _message(failure: Failure) -> str:
    return first_line(failure.message.partition(": ")[2] or failure.message, 200)
