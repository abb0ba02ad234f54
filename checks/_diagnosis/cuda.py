"""Finds what is wrong with the toolkit when a CUDA op does not build."""

import os
from collections.abc import Iterator

from dsdoctor._util.phrases import first_line
from dsdoctor._util.versions import between, major
from dsdoctor.facts import Facts, Failure, Op, Toolkit
from dsdoctor.facts.building import ToolkitSource
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Recognised, Step
from dsdoctor.findings import Finding, fail
from dsdoctor.knowledge.cuda import DEFAULT_HOME, newest_gcc, toolkit_range
from dsdoctor.knowledge.deepspeed import JIT_HONOURS_ARCH_LIST_FROM

from .causes import NO_GPU_CAUSES

CUDA_PROBLEMS = (
    "cuda.arch-list-missing", "cuda.arch-unsupported", "cuda.headers-missing", "cuda.home-wrong",
    "cuda.libs-not-linkable", "cuda.toolkit-incomplete", "cuda.toolkit-missing", "cuda.version-mismatch",
    "toolchain.gcc-too-new",
)  # fmt: skip
ARCHITECTURE_CODE = ("compute_capability_args", "_get_cuda_arch_flags", "_parse_cuda_arch_list")
TOOLKIT_CODE = ("installed_cuda_version", "assert_no_cuda_mismatch", "_join_cuda_home", "_check_cuda_version")
CHOSEN_BY = {
    ToolkitSource.CUDA_HOME: "CUDA_HOME is",
    ToolkitSource.CUDA_PATH: "CUDA_PATH is",
    ToolkitSource.PATH: "From the nvcc on PATH, torch concludes that CUDA_HOME is",
    ToolkitSource.DEFAULT: "By default, torch assumes that CUDA_HOME is",
}


def diagnose_cuda(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    toolkit = facts.toolchain.toolkit if facts.toolchain else None
    if not toolkit or not op.uses_toolkit:
        return None
    if found := _architectures(facts, toolkit, failure) or _host_compiler(facts, toolkit, failure):
        return found
    cause = failure.cause(*CUDA_PROBLEMS, "torch.cpu-only-build")
    ran_nvcc = os.path.basename(failure.command.partition(" ")[0]) == "nvcc"
    if not cause and (failure.causes or not (ran_nvcc or failure.passed_through(*TOOLKIT_CODE))):
        return None
    was_rejected = bool(cause and cause.id == "cuda.version-mismatch")
    if found := next(toolkit_faults(facts, failure.evidence, was_rejected, has_failed=op.sources > 0), None):
        return found
    return _incomplete(toolkit, failure, cause) if cause else None


def _incomplete(toolkit: Toolkit, failure: Failure, cause: Recognised) -> Finding | None:
    details = cause.details
    match cause.id:
        case "cuda.headers-missing":
            summary = f"The CUDA toolkit at {toolkit.home} has nvcc, but not the header {details.header}."
        case "cuda.libs-not-linkable":
            summary = f"The linker cannot find lib{details.library}.so in the CUDA toolkit at {toolkit.home}."
        case "cuda.toolkit-incomplete" if details.tool:
            summary = f"The CUDA toolkit at {toolkit.home} has nvcc, but not its {details.tool}."
        case "cuda.toolkit-incomplete":
            summary = f"The CUDA toolkit at {toolkit.home} mixes parts of different versions."
        case _:
            return None
    return fail(cause.id, summary, failure.evidence, details=Details(library=details.library, home=toolkit.home))


def toolkit_faults(
    facts: Facts, evidence: list[str], was_rejected: bool = False, has_failed: bool = False
) -> Iterator[Finding]:
    """Another version counts if it `was_rejected`, or if its major version differs and a build with it `has_failed`."""
    toolkit, torch = facts.toolchain and facts.toolchain.toolkit, facts.torch
    if not toolkit or not torch:
        return
    nvcc = toolkit.nvcc
    if not torch.cuda:
        summary = f"torch {torch.version} is built without CUDA."
        yield fail("torch.cpu-only-build", summary, evidence, follows=NO_GPU_CAUSES)
    elif not toolkit.home:
        summary = (
            f"There is no CUDA toolkit: CUDA_HOME is not set, no nvcc is on PATH, and {DEFAULT_HOME} does not exist."
        )
        yield fail("cuda.toolkit-missing", summary, evidence)
    elif not nvcc.version:
        summary = f"{CHOSEN_BY[toolkit.chosen_by]} {toolkit.home}, {_why_no_nvcc(toolkit)}."
        yield fail("cuda.home-wrong", summary, evidence)
    elif was_rejected or (has_failed and major(nvcc.version) != major(torch.cuda)):
        summary = f"{nvcc.path} is CUDA {nvcc.version}, but torch {torch.version} was built for CUDA {torch.cuda}."
        yield fail("cuda.version-mismatch", summary, evidence)


def _why_no_nvcc(toolkit: Toolkit) -> str:
    if os.pathsep in toolkit.home:
        return "which is a list and must be one folder"
    if toolkit.nvcc.path:
        return f"whose nvcc does not run: {first_line(toolkit.nvcc.banner)}"
    return "which has no bin/nvcc"


def _architectures(facts: Facts, toolkit: Toolkit, failure: Failure) -> Finding | None:
    listed, deepspeed = facts.variables.get("TORCH_CUDA_ARCH_LIST"), facts.deepspeed.version if facts.deepspeed else ""
    in_arch_code = failure.step is Step.BUILDER and failure.passed_through(*ARCHITECTURE_CODE)
    cuda_did_not_start = in_arch_code and failure.origin.endswith("torch/cuda/__init__.py")
    if cuda_did_not_start or failure.cause("cuda.arch-list-missing"):
        why = "TORCH_CUDA_ARCH_LIST is not set"
        if not between(deepspeed, JIT_HONOURS_ARCH_LIST_FROM):
            why = f"DeepSpeed {deepspeed} ignores TORCH_CUDA_ARCH_LIST when it builds at run time"
        summary = f"There is no GPU architecture to compile for: no GPU is visible, and {why}."
        return fail("cuda.arch-list-missing", summary, failure.evidence, follows=NO_GPU_CAUSES)
    cause = failure.cause("cuda.arch-unsupported")
    if cause and cause.details.garbled:
        summary = f"DeepSpeed {deepspeed} misreads a two-digit compute capability as 'compute_{cause.values['text']}'."
    elif cause and (architecture := cause.details.architecture):
        added, dropped = toolkit_range(architecture)
        limit = f"CUDA {dropped} dropped it" if dropped else f"that needs CUDA {added} or later"
        source = f" (TORCH_CUDA_ARCH_LIST={listed!r})" if listed else ""
        summary = f"nvcc {toolkit.nvcc.version} cannot compile for compute_{architecture}{source}: {limit}."
    elif cause or (in_arch_code and not failure.passed_through(*TOOLKIT_CODE)):
        source = f"TORCH_CUDA_ARCH_LIST={listed!r}" if listed else "this GPU's architecture"
        summary = f"The op's builder rejects {source}: {first_line(failure.message)}."
        return fail("cuda.arch-unsupported", summary, failure.evidence)
    else:
        return None
    return fail("cuda.arch-unsupported", summary, failure.evidence, details=cause.details)


def _host_compiler(facts: Facts, toolkit: Toolkit, failure: Failure) -> Finding | None:
    """nvcc passes host code to $CC or to gcc, which need not be the C++ compiler that torch uses."""
    host, nvcc = toolkit.host_compiler, toolkit.nvcc
    chosen = "CC" if "CC" in facts.variables else "the gcc on PATH"
    if cause := failure.cause("toolchain.gcc-too-new"):
        newest = cause.details.newest or newest_gcc(nvcc.version)
        summary = f"nvcc {nvcc.version} accepts gcc up to {newest}, but its host compiler is {host.label}, {host.path}."
        return fail(cause.id, summary, failure.evidence, details=Details(newest=newest))
    if (cause := failure.cause("toolchain.gcc-too-old")) and cause.details.tool == "nvcc":
        summary = f"nvcc's host compiler ({chosen}) is {host.label} at {host.path}, too old for torch's C++ standard."
        return fail(cause.id, summary, failure.evidence)
    has_cxx = facts.toolchain and facts.toolchain.compiler.version
    if (cause := failure.cause("toolchain.cxx-missing")) and has_cxx and "nvcc" in failure.command.partition(" ")[0]:
        state = "cannot compile C++" if host.path else "was not found"
        return fail(cause.id, f"nvcc's host compiler, {host.name!r} ({chosen}), {state}.", failure.evidence)
    return None
