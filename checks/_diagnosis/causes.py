"""What the diagnoses share."""

from dsdoctor.facts import Failure
from dsdoctor.facts.outcomes import Recognised
from dsdoctor.findings import Finding, fail

# Problems that others follow from, for `Finding.follows`.
NO_GPU_CAUSES = (
    "accelerator.bad-variable", "accelerator.cpu-fallback", "accelerator.device-failed", "accelerator.no-gpu",
    "cuda.visible-devices", "driver.library-mismatch", "driver.missing", "driver.too-old",
    "system.address-space-limit", "torch.cpu-only-build",
)  # fmt: skip
NOT_INSTALLED = ("torch.missing", "deps.deepspeed-missing")


def as_recognised(cause: Recognised, failure: Failure) -> Finding:
    """The finding that `explain` would make of the same text."""
    return fail(cause.id, cause.summary, failure.evidence, details=cause.details)
