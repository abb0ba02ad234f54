"""Enums that both facts and details use."""

from dsdoctor._util.kinds import Kind


class OpSource(Kind):
    """Where the job would get an op from."""

    PREBUILT = "prebuilt"
    CACHED = "cached"  # The JIT cache.
    JIT = "jit"  # It would be compiled.
    PYTHON = "python"  # There is nothing to compile.
    ABSENT = "absent"  # This accelerator does not have it.
