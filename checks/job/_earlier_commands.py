"""Whether something that the job does before it trains could fix a fault. Only then is that fault softened."""

from __future__ import annotations

import re

from dsdoctor.facts import Facts
from dsdoctor.facts.job import ANY_PACKAGE, NoteKind, ScriptNote
from dsdoctor.findings import Finding
from dsdoctor.plugins import JOB_AREAS

# The starts of ids.
OF_THE_MACHINE = ("system.", "toolchain.compiler-killed", "driver.hangs", "accelerator.gpu-occupied")
NOT_OF_PACKAGES = (
    "ops.cache-", "ops.stale-lock", "driver.missing", "driver.library-mismatch", "cuda.visible-devices", "nccl.",
    "accelerator.bad-variable", "accelerator.invalid", "python.module-shadowed", "toolchain.path-unsafe",
)  # fmt: skip
OF_BUILD_TOOLS = (
    "toolchain.", "cuda.toolkit-", "cuda.headers-", "cuda.home-", "cuda.libs-", "ops.libaio-", "ops.library-missing",
)  # fmt: skip
# DeepSpeed is among them since it may come with its ops built.
BUILD_PACKAGES = re.compile(r"ninja|torch|deepspeed|nvidia|cuda|nvcc|gcc|g[x+]{2}|compiler|build-ess|aio|-dev|binutils")
# What a variable can fix when the entry script sets it. The loader has read its own by then.
FIXED_BY_VARIABLE = {
    "PATH": ("toolchain.", "cuda.toolkit-missing", "cuda.version-mismatch"),
    "CXX": ("toolchain.cxx-", "toolchain.gcc-", "toolchain.openmp-", "toolchain.system-headers-"),
    "CC": ("toolchain.gcc-too-new",),
    "CUDA_HOME": ("cuda.toolkit-", "cuda.home-", "cuda.headers-", "cuda.libs-", "cuda.version-", "cuda.arch-uns"),
    "CPATH": ("cuda.headers-", "toolchain.python-headers-", "ops.libaio-"),
    "LIBRARY_PATH": ("cuda.libs-", "ops.libaio-"),
    "DS_SKIP_CUDA_CHECK": ("cuda.version-mismatch",),
    "DS_ACCELERATOR": ("accelerator.invalid", "accelerator.cpu-fallback"),
    "TORCH_CUDA_ARCH_LIST": ("cuda.arch-",),
    "TORCH_EXTENSIONS_DIR": ("ops.cache-", "ops.stale-lock", "ops.library-damaged", "toolchain.path-unsafe"),
    "TRITON_CACHE_DIR": ("ops.cache-not-writable",),
    "CUDA_VISIBLE_DEVICES": ("cuda.visible-devices", "accelerator.gpu-occupied"),
    "PYTORCH_CUDA_ALLOC_CONF": ("accelerator.bad-variable",),
    "NCCL_SOCKET_IFNAME": ("nccl.socket-interface",),
    "GLOO_SOCKET_IFNAME": ("nccl.socket-interface",),
    "NCCL_SHM_DISABLE": ("system.shm-",),
}


def command_that_may_fix(finding: Finding, facts: Facts) -> str:
    """As the user wrote it, or nothing."""
    job = facts.job
    for name in job.entry.sets_variables if job.entry else ():
        is_nccls_fault = name != "NCCL_SHM_DISABLE" or not job.loader_workers
        if is_nccls_fault and finding.id.startswith(FIXED_BY_VARIABLE.get(name, ())):
            return f'os.environ["{name}"]'
    return next((note.text for note in job.script_notes if _may_fix(note, finding, facts)), "")


def _may_fix(note: ScriptNote, finding: Finding, facts: Facts) -> bool:
    if note.kind is NoteKind.LIMITS:
        return finding.id == "system.address-space-limit"
    is_of_the_environment = finding.area not in (*JOB_AREAS, "cluster") or finding.needs_environment
    if not is_of_the_environment or finding.id.startswith(OF_THE_MACHINE):
        return False
    if note.kind is not NoteKind.INSTALLS or finding.id.startswith(NOT_OF_PACKAGES):
        return note.kind is NoteKind.ENVIRONMENT
    if any(name == ANY_PACKAGE or BUILD_PACKAGES.search(name) for name in note.about):
        return True
    # A package that is there is left alone. Any other may bring or replace more.
    brings_more = not all(facts.packages and facts.packages.version(name) for name in note.about)
    return brings_more and not finding.id.startswith(OF_BUILD_TOOLS)
