"""From a failed build of a CUDA op to what is wrong with the toolkit."""

import os
import re
from collections.abc import Iterator

from dsdoctor._util.phrases import first_line
from dsdoctor._util.versions import between, major
from dsdoctor.facts import Facts, Failure, Op, Toolkit
from dsdoctor.findings import Finding, fail
from dsdoctor.knowledge.cuda import DEFAULT_HOME, newest_gcc, toolkit_range
from dsdoctor.knowledge.deepspeed import JIT_HONOURS_ARCH_LIST_FROM

from .causes import NO_GPU_CAUSES

CUDA_PROBLEMS = (
    "cuda.arch-list-missing", "cuda.arch-unsupported", "cuda.headers-missing", "cuda.home-wrong",
    "cuda.libs-not-linkable", "cuda.toolkit-incomplete", "cuda.toolkit-missing", "cuda.version-mismatch",
    "toolchain.gcc-too-new",
)  # fmt: skip

CUDA_HEADER = re.compile(
    r"fatal error: '?((?:cu(?!tlass|stom)|nv(?!me)|thrust/|crt/"
    r"|library_types|driver_|device_|vector_|mma\.|cooperative_)[\w./]*)'?"
    r"(?:: No such file| file not found)"
)
CHOSEN_BY = {
    "CUDA_HOME": "CUDA_HOME is",
    "CUDA_PATH": "CUDA_PATH is",
    "PATH": "From the nvcc on PATH, torch takes CUDA_HOME to be",
    "default": "torch takes CUDA_HOME to be",
}


def diagnose_cuda(facts: Facts, op: Op, failure: Failure) -> Finding | None:
    toolkit = facts.toolchain.toolkit if facts.toolchain else None
    if not toolkit or not op.uses_toolkit or not facts.torch:
        return None
    text, evidence = failure.text, failure.evidence
    if found := _architectures(facts, toolkit, failure) or _host_compiler(facts, toolkit, failure):
        return found
    # A traceback quotes source lines, so for the builder only the message counts.
    said = failure.message if failure.step == "builder" else f"{text}\n{failure.command.partition(' ')[0]}"
    about_cuda = re.search(r"(?i)cuda|nvcc|-lcu", said) or re.search(r"_(cuda|nvcc)_(version|mismatch)", failure.output)
    if not (about_cuda or CUDA_HEADER.search(text)) or re.search(
        r"Python\.h: No such|-std=", failure.output if op.sources else ""
    ):
        return _refused_standard(facts, toolkit, failure)
    if found := next(
        toolkit_faults(facts, evidence, "does not match the version torch" not in text, op.sources > 0), None
    ):
        return found
    if header := CUDA_HEADER.search(text):
        summary = f"The CUDA toolkit at {toolkit.home} has nvcc, but not the header {header[1]}."
        return fail("cuda.headers-missing", summary, evidence)
    if library := re.search(r"(?:cannot find|unable to find library) -l(cu\w+|nv\w+)", text):
        summary = f"The linker finds no lib{library[1]}.so in the CUDA toolkit at {toolkit.home}."
        return fail("cuda.libs-not-linkable", summary, evidence, values={"library": library[1], "home": toolkit.home})
    if helper := re.search(r"\b(cicc|ptxas|cudafe\+\+|fatbinary): (?:command )?not found|(libdevice)\S* .*not", text):
        summary = f"The CUDA toolkit at {toolkit.home} has nvcc, but not its {helper[1] or helper[2]}."
        return fail("cuda.toolkit-incomplete", summary, evidence)
    if mixed := re.search(r"Unsupported \.version.*|CUDA compiler and CUDA toolkit headers are incompatible", text):
        summary = f"The CUDA toolkit at {toolkit.home} mixes parts of different versions: {first_line(mixed[0])}."
        return fail("cuda.toolkit-incomplete", summary, evidence)
    return None


def toolkit_faults(facts: Facts, evidence: list[str], only_certain: bool, built: bool = False) -> Iterator[Finding]:
    """With `only_certain`, a toolkit of another version counts only once a build with it has failed."""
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
        if os.pathsep in toolkit.home:
            fault = "a list, where one folder is needed"
        else:
            fault = f"whose nvcc does not run: {first_line(nvcc.banner)}" if nvcc.path else "which has no bin/nvcc"
        summary = f"{CHOSEN_BY[toolkit.chosen_by]} {toolkit.home}, {fault}."
        yield fail("cuda.home-wrong", summary, evidence, values={"home": toolkit.home})
    elif not only_certain or (built and major(nvcc.version) != major(torch.cuda)):
        summary = f"{nvcc.path} is CUDA {nvcc.version}, but torch {torch.version} was built for CUDA {torch.cuda}."
        yield fail("cuda.version-mismatch", summary, evidence)


def _refused_standard(facts: Facts, toolkit: Toolkit, failure: Failure) -> Finding | None:
    if not re.search(r"nvcc fatal.*not defined for option 'std'", failure.text):
        return None
    return next(toolkit_faults(facts, failure.evidence, only_certain=False), None)


def _architectures(facts: Facts, toolkit: Toolkit, failure: Failure) -> Finding | None:
    listed, deepspeed = facts.variables.get("TORCH_CUDA_ARCH_LIST"), facts.deepspeed.version if facts.deepspeed else ""
    in_arch_code = re.search(
        r"in (compute_capability_args|_get_cuda_arch_flags|_parse_cuda_arch_list)\n", failure.output
    )
    cannot_start = failure.origin.endswith("torch/cuda/__init__.py")
    no_device = cannot_start or re.search(r"found no CUDA devices|^IndexError", failure.message)
    if in_arch_code and no_device:
        if between(deepspeed, JIT_HONOURS_ARCH_LIST_FROM):
            why = "TORCH_CUDA_ARCH_LIST is not set"
        else:
            why = f"DeepSpeed {deepspeed} ignores TORCH_CUDA_ARCH_LIST when it builds at run time"
        summary = f"There is no GPU architecture to compile for: no GPU is visible, and {why}."
        return fail("cuda.arch-list-missing", summary, failure.evidence, follows=NO_GPU_CAUSES)
    if in_arch_code and re.search(r"(?i)arch|capabilit|invalid literal", failure.message):
        source = f"TORCH_CUDA_ARCH_LIST={listed!r}" if listed else "this GPU's architecture"
        return fail(
            "cuda.arch-unsupported", f"The builder refuses {source}: {first_line(failure.message)}.", failure.evidence
        )
    refused = re.search(r"Unsupported gpu architecture '(?:compute|sm)_([^']*)'", failure.text)
    if not refused:
        return None
    number = re.fullmatch(r"(\d+)[af]?", refused[1])
    if not number:
        summary = f"DeepSpeed {deepspeed} garbles a two-digit compute capability into 'compute_{refused[1]}'."
        return fail("cuda.arch-unsupported", summary, failure.evidence, values={"garbled": "yes"})
    added, dropped = toolkit_range(int(number[1]))
    limit = f"CUDA {dropped} dropped it" if dropped else f"that needs CUDA {added} or later"
    source = f" (TORCH_CUDA_ARCH_LIST={listed!r})" if listed else ""
    summary = f"nvcc {toolkit.nvcc.version} cannot compile for compute_{refused[1]}{source}: {limit}."
    return fail("cuda.arch-unsupported", summary, failure.evidence, values={"architecture": number[1]})


def _host_compiler(facts: Facts, toolkit: Toolkit, failure: Failure) -> Finding | None:
    host, nvcc = toolkit.host_compiler, toolkit.nvcc
    chosen = "CC" if "CC" in facts.variables else "the gcc on PATH"
    refused = re.search(r"unsupported (?:GNU|clang) version!(?: gcc versions later than (\d+))?", failure.text)
    if refused or re.search(r"std_function\.h.*parameter packs not expanded", failure.text):
        newest = (refused and refused[1]) or str(newest_gcc(nvcc.version) or "")
        summary = f"nvcc {nvcc.version} takes gcc up to {newest}, but its host compiler is {host.label}, {host.path}."
        return fail("toolchain.gcc-too-new", summary, failure.evidence, values={"newest": newest})
    if re.search(r"nvcc warning.*-std=c\+\+\d+ flag is not supported with the configured host compiler", failure.text):
        summary = f"nvcc's host compiler, {chosen}, is {host.label} at {host.path}, too old for torch's C++ standard."
        return fail("toolchain.gcc-too-old", summary, failure.evidence)
    if (
        "Failed to preprocess host compiler properties" in failure.text
        and facts.toolchain
        and facts.toolchain.compiler.version
    ):
        summary = (
            f"nvcc's host compiler, {host.name!r} ({chosen}), {'cannot compile C++' if host.path else 'was not found'}."
        )
        return fail(
            "toolchain.cxx-missing", summary, failure.evidence, values={"variable": "CC" if chosen == "CC" else ""}
        )
    return None
