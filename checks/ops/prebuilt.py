"""Prebuilt ops, which have no JIT fallback: whether they still suit this machine, and how `build-ops` went."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import Destination, Facts, Op, OpInstallResult, Torch
from dsdoctor.facts.building import InstallAction, InstallObstacle, Proof
from dsdoctor.facts.details import Details
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.plugins import Tag, check

# Given one of these, a compiler uses it in almost any function. Other features appear only in particular code.
VECTOR_LEVELS = ("avx512f", "avx2", "avx", "sve")


@check("ops.prebuilt", "ops.built-for-other-torch", "ops.illegal-instruction")
def still_suited(torch: Torch, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """Ops that dsdoctor built, and that load, were built for this release of torch and this processor."""
    for op in ops:
        if not op.prebuilt or op.source is not OpSource.PREBUILT or op.failures:
            continue
        details = Details(source=OpSource.PREBUILT)
        if op.prebuilt.torch_release not in ("", torch.version):
            summary = (
                f"The prebuilt ops load, but were built for torch {op.prebuilt.torch_release}, not {torch.version}."
            )
            yield warn("ops.built-for-other-torch", summary, ops=[op.name], details=details)
        if lacking := op.prebuilt.lacking_features:
            level = next((name for name in VECTOR_LEVELS if name in lacking), "")
            is_fatal = level and op.proof is Proof.LOADED
            summary = (
                f"The prebuilt ops were built for a CPU with {level or listing(lacking)}, which this CPU lacks. "
                f"They {'will' if is_fatal else 'may'} crash with SIGILL."
            )
            yield problem(fail_if(is_fatal), "ops.illegal-instruction", summary, ops=[op.name], details=details)


@check(
    "ops.build-ops",
    "ops.install-changed",
    "ops.install-failed",
    "ops.install-not-writable",
    "ops.prebuilt-dropped",
    "torch.cpu-only-build",
    tags=[Tag.BUILD_OPS, Tag.REMOVE_OPS],
)
def build_ops(facts: Facts, op_install: OpInstallResult | None = None) -> Iterator[Finding]:
    """What `build-ops` built for, and that the ops reached DeepSpeed or the wheel."""
    if op_install is None:
        return
    if op_install.obstacle:
        yield _obstacle(facts, op_install)
    if names := listing(op_install.dropped, 9):
        summary = f"{names} will be compiled on first use: the prebuilt code was for another torch or accelerator."
        yield warn("ops.prebuilt-dropped", summary, ops=op_install.dropped)
    if facts.destination and facts.torch:
        if facts.destination.gpus_chosen_by == "--arch" and not facts.torch.cuda:
            yield fail(
                "torch.cpu-only-build", f"--arch asks for GPU code, but torch {facts.torch.version} has no CUDA."
            )
        else:
            yield from _choices(facts.destination, facts.ops or ())


def _obstacle(facts: Facts, op_install: OpInstallResult) -> Finding:
    detail, ops = op_install.detail, facts.job.ops
    if op_install.obstacle is InstallObstacle.READ_ONLY:
        return fail("ops.install-not-writable", f"DeepSpeed cannot be changed: {detail} is not writable.", ops=ops)
    if op_install.obstacle is InstallObstacle.EDITABLE:
        summary = f"DeepSpeed runs from the checkout {detail}, which build-ops does not change."
        return fail("ops.install-not-writable", summary, ops=ops)
    if op_install.obstacle is InstallObstacle.CHANGED:
        return fail("ops.install-changed", f"{detail} has changed since build-ops ran, so nothing was changed.")
    what = "build the wheel" if op_install.action is InstallAction.WHEEL else f"{op_install.action} the ops"
    why = "its disk is full" if op_install.obstacle is InstallObstacle.DISK_FULL else detail
    return fail("ops.install-failed", f"Could not {what}: {why}.", [detail], ops=ops)


def _choices(destination: Destination, ops: tuple[Op, ...]) -> Iterator[Finding]:
    yield ok(f"built for the {destination.accelerator} accelerator")
    if any(op.build and op.build.cpu for op in ops):
        yield ok(f"processor {destination.cpu} ({destination.cpu_chosen_by})")
    if gpu_code := sorted({code for op in ops for code in op.gpu_code}):
        yield ok(f"GPU code {' '.join(gpu_code)} ({destination.gpus_chosen_by})")
