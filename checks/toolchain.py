"""The tools that torch will run for each op that is not prebuilt."""

from collections.abc import Iterator
from dataclasses import replace

from dsdoctor._util.versions import major
from dsdoctor.facts import Facts, Job, Op, Torch
from dsdoctor.facts.building import BuildReason
from dsdoctor.facts.kinds import OpSource
from dsdoctor.facts.outcomes import Step
from dsdoctor.findings import Finding, Status, ok, warn
from dsdoctor.plugins import Tag, check

from ._diagnosis.build import BUILD_PROBLEMS, diagnose_build
from ._diagnosis.cuda import CUDA_PROBLEMS
from ._diagnosis.load import LOAD_PROBLEMS

# What only some ops ask for. `--ops all` names no op in particular, so there these do not block.
OPTIONAL = {
    "ops.incompatible",
    "ops.libaio-missing",
    "ops.library-missing",
    "ops.prebuild-unsupported",
    "ops.sparse-attn-unsupported",
}
# The same holds for a header or library of the toolkit's, as long as other CUDA ops do without it.
PART_OF_THE_TOOLKIT = {"cuda.headers-missing", "cuda.libs-not-linkable"}


@check("toolchain.build", *BUILD_PROBLEMS, *CUDA_PROBLEMS, *LOAD_PROBLEMS, tags=[Tag.BUILD_OPS])
def build(facts: Facts, job: Job, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """Each op loads or, with its builder's real commands, its sources preprocess and a tiny source builds and loads."""
    wording: dict[str, str] = {}
    optional = OPTIONAL | PART_OF_THE_TOOLKIT if any(op.runs_nvcc and not op.failures for op in ops) else OPTIONAL
    for op in ops:
        for finding in diagnose_build(facts, op):
            if finding.id.startswith(("toolchain.", "cuda.", "ops.libaio-missing")):
                # One cause, even if each op trips over it at another file.
                finding = replace(finding, summary=wording.setdefault(finding.id, finding.summary))
            is_one_of_all = job.all_ops and op.name not in job.ops
            if _was_only_kept(op) or (is_one_of_all and finding.id in optional):
                finding = replace(finding, status=Status.WARN)
            area = {"ops": "ops", "deps": "packages", "torch": "packages"}.get(finding.id.partition(".")[0], "")
            yield replace(finding, ops=(op.name,), area=area)


@check("toolchain.tools", "cuda.version-mismatch", tags=[Tag.BUILD_OPS])
def tools(facts: Facts, torch: Torch, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """Which compiler, linker, ninja and nvcc are used."""
    toolchain = facts.toolchain
    if toolchain is None:
        yield ok("not needed: no op is compiled")
        return
    if any(
        failure.step is not Step.COMPATIBLE
        for op in ops
        if op.source is not OpSource.PREBUILT
        for failure in op.failures
    ):
        return
    toolkit, ninja = toolchain.toolkit, None if facts.op_install else toolchain.ninja  # build-ops brings its own.
    for tool in (toolchain.compiler, toolchain.linker, ninja, toolkit and toolkit.nvcc):
        if tool and tool.version:
            yield ok(
                tool.label, [tool.path, f"Python loads {toolchain.libstdcxx}" if tool is toolchain.compiler else ""]
            )
    unproved = [op.name for op in ops if op.runs_nvcc and not op.proof]
    if toolkit and unproved and toolkit.nvcc.version and major(toolkit.nvcc.version) != major(torch.cuda):
        summary = (
            f"{toolkit.nvcc.path} is CUDA {toolkit.nvcc.version}, but torch was built for CUDA {torch.cuda}. "
            "DeepSpeed allows this. Only --deep shows whether the ops build."
        )
        yield warn("cuda.version-mismatch", summary, ops=unproved)


def _was_only_kept(op: Op) -> bool:
    """Nobody asked `build-ops` for it, so if it cannot be built again it goes back to JIT."""
    return op.build is not None and op.build.reason is BuildReason.KEPT
