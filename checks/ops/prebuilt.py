"""Prebuilt ops, which have no JIT fallback: whether they still suit this machine, and how `build-ops` went."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import Destination, Facts, Handover, Op, Torch
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.plugins import check

# Given one of these, a compiler uses it in almost any function. Other features appear only in particular code.
VECTOR_LEVELS = ("avx512f", "avx2", "avx", "sve")


@check("ops.prebuilt", "ops.built-for-other-torch", "ops.illegal-instruction")
def still_suited(torch: Torch, ops: tuple[Op, ...]) -> Iterator[Finding]:
    """Ops that dsdoctor built, and that load, were built for this release of torch and this processor."""
    for op in ops:
        if not op.prebuilt or op.source != "prebuilt" or op.failures:
            continue
        values = {"source": "prebuilt"}
        if op.prebuilt.torch_release not in ("", torch.version):
            summary = (
                f"The prebuilt ops load, but were built for torch {op.prebuilt.torch_release}, not {torch.version}."
            )
            yield warn("ops.built-for-other-torch", summary, ops=[op.name], values=values)
        if lacking := op.prebuilt.lacking_features:
            level = next((name for name in VECTOR_LEVELS if name in lacking), "")
            is_fatal = level and op.proof == "loaded"
            summary = (
                f"The prebuilt ops were built for a processor with {level or listing(lacking)}, which this one lacks; "
                f"they {'will' if is_fatal else 'may'} die with SIGILL."
            )
            yield problem(fail_if(is_fatal), "ops.illegal-instruction", summary, ops=[op.name], values=values)


@check(
    "ops.build-ops",
    "ops.install-changed",
    "ops.install-failed",
    "ops.install-not-writable",
    "ops.prebuilt-dropped",
    "torch.cpu-only-build",
)
def build_ops(facts: Facts, handover: Handover | None = None) -> Iterator[Finding]:
    """What `build-ops` built for, and that the ops reached DeepSpeed or the wheel."""
    if handover is None:
        return
    if handover.obstacle:
        yield _obstacle(facts, handover)
    if handover.dropped:
        summary = f"Built for another torch or accelerator, and so no longer prebuilt: {listing(handover.dropped, 9)}."
        yield warn("ops.prebuilt-dropped", summary, ops=handover.dropped)
    if facts.destination and facts.torch:
        if facts.destination.gpus_chosen_by == "--arch" and not facts.torch.cuda:
            yield fail(
                "torch.cpu-only-build", f"--arch asks for GPU code, but torch {facts.torch.version} has no CUDA."
            )
        else:
            yield from _choices(facts.destination, facts.ops or ())


def _obstacle(facts: Facts, handover: Handover) -> Finding:
    detail, ops = handover.detail, facts.job.ops
    if handover.obstacle == "read-only":
        return fail("ops.install-not-writable", f"DeepSpeed cannot be changed: {detail} is not writable.", ops=ops)
    if handover.obstacle == "editable":
        summary = f"DeepSpeed runs from the checkout {detail}, which build-ops does not change."
        return fail("ops.install-not-writable", summary, ops=ops)
    if handover.obstacle == "changed":
        return fail("ops.install-changed", f"{detail} has changed since build-ops ran, so nothing was touched.")
    what = {"install": "install the ops", "wheel": "make the wheel", "remove": "remove the ops"}[handover.action]
    why = "its disk is full" if handover.obstacle == "full" else detail
    return fail("ops.install-failed", f"Could not {what}: {why}.", [detail], ops=ops)


def _choices(destination: Destination, ops: tuple[Op, ...]) -> Iterator[Finding]:
    yield ok(f"built for the {destination.accelerator} accelerator")
    if any(op.build and op.build.cpu for op in ops):
        yield ok(f"processor {destination.cpu} ({destination.cpu_chosen_by})")
    if gpu_code := sorted({code for op in ops for code in op.gpu_code}):
        yield ok(f"GPU code {' '.join(gpu_code)} ({destination.gpus_chosen_by})")
