"""Packages that are out of step with each other although torch and DeepSpeed import."""

from collections.abc import Iterator, Mapping

from dsdoctor._util.phrases import first_line
from dsdoctor._util.versions import major
from dsdoctor.facts import Companion, DeepSpeed, Facts, Job, Packages, Python, Torch
from dsdoctor.facts.details import Details
from dsdoctor.findings import Finding, ok, warn
from dsdoctor.knowledge import huggingface
from dsdoctor.knowledge.config import stage
from dsdoctor.knowledge.deepspeed import incompatibilities
from dsdoctor.knowledge.ranks import used_devices
from dsdoctor.plugins import check

from .._diagnosis.imports import OPTIONAL_PACKAGES, missing_package


@check(
    "packages.requirements",
    "deps.requirement-unmet",
    "deps.package-missing",
    "deps.hf-version-skew",
    "deps.torchvision-mismatch",
    "deps.triton-mismatch",
)
def requirements(
    facts: Facts, job: Job, deepspeed: DeepSpeed, companions: Mapping[str, Companion]
) -> Iterator[Finding]:
    """What torch, DeepSpeed, torchvision, torchaudio, transformers and accelerate require of each other holds."""
    reported = {name for name, companion in companions.items() if companion.failure}
    for unmet in facts.unmet_requirements:
        if reported & {unmet.of, unmet.package}:
            continue
        if (unmet.of, unmet.package, unmet.installed) == ("deepspeed", "py-cpuinfo", "") and job.trains:
            yield missing_package(facts, unmet.package, ["DeepSpeedCPUAdam imports it when it is created."])
        # ninja is judged as a program, and NVIDIA's libraries may come from the system: torch did import.
        elif unmet.installed or not unmet.package.startswith(("ninja", "nvidia-", "cuda-", "triton", "pytorch-triton")):
            id = OPTIONAL_PACKAGES.get(unmet.of) or OPTIONAL_PACKAGES.get(unmet.package) or "deps.requirement-unmet"
            details = Details(package=unmet.package, requirement=unmet.requirement, required_by=unmet.of)
            yield warn(id, unmet.sentence + ".", details=details)


@check("packages.numpy", "deps.numpy-2")
def numpy(torch: Torch, packages: Packages) -> Iterator[Finding]:
    """torch can exchange arrays with numpy."""
    if torch.numpy_failure and major(packages.version("numpy")) >= 2:
        summary = f"torch {torch.version} was built for numpy 1; Tensor.numpy() fails with {packages.version('numpy')}."
        yield warn("deps.numpy-2", summary, torch.numpy_failure.evidence)


@check("packages.companions", "deps.torchvision-mismatch", "deps.triton-mismatch")
def companion_imports(
    facts: Facts, torch: Torch, packages: Packages, companions: Mapping[str, Companion]
) -> Iterator[Finding]:
    """torchvision, torchaudio and triton import beside this torch, and triton's assembler suits the driver."""
    for name, companion in companions.items():
        label = f"{name} {packages.version(name)}".strip()
        driver = facts.nvidia.cuda if facts.nvidia else ""
        # cuda-compat lets a newer torch run on an older driver, and then a triton of torch's CUDA runs too.
        newest_cuda = max(major(driver), major(torch.cuda) if facts.deepspeed and facts.deepspeed.has_gpu else 0)
        is_for_blackwell = companion.blackwell_ptxas and any(each.capability >= (10,) for each in used_devices(facts))
        ptxas = companion.blackwell_ptxas if is_for_blackwell else companion.ptxas
        if companion.failure:
            summary = (
                f"{label} does not import with torch {torch.version}: {first_line(companion.failure.message, 160)}."
            )
            yield warn(
                OPTIONAL_PACKAGES[name],
                summary,
                companion.failure.evidence,
                follows=[OPTIONAL_PACKAGES[name]],
                details=Details(package=name),
            )
        elif driver and major(ptxas) > newest_cuda:
            summary = f"{label} assembles kernels with CUDA {ptxas}, which a driver for CUDA {driver} cannot load."
            variable = "TRITON_PTXAS_BLACKWELL_PATH" if is_for_blackwell else "TRITON_PTXAS_PATH"
            yield warn("deps.triton-mismatch", summary, details=Details(variable=variable))
        else:
            yield ok(label)


@check("packages.frameworks", "deps.no-sync-conflict", "config.fractional-bucket-size", "python.version-unsupported")
def frameworks(job: Job, python: Python, deepspeed: DeepSpeed, packages: Packages) -> Iterator[Finding]:
    """No pair of versions is known to break later, when training starts."""
    if not job.trains:
        return
    transformers, version = packages.version("transformers"), deepspeed.version
    may_use_them = not job.framework.script_initializes and (job.settings is None or stage(job.settings) >= 2)
    if may_use_them and huggingface.calls_refused_no_sync(transformers, version):
        summary = f"transformers {transformers} calls no_sync, which DeepSpeed {version} rejects under ZeRO 2 and 3."
        yield warn("deps.no-sync-conflict", summary)
    if may_use_them and huggingface.fills_refused_fractions(transformers, version):
        summary = (
            f'transformers {transformers} fills "auto" ZeRO-3 sizes with fractions, which DeepSpeed {version} rejects.'
        )
        yield warn("config.fractional-bucket-size", summary)
    if incompatibilities(version, "python", python.version):
        summary = f"DeepSpeed {version} imports, but is known to fail later on Python {python.version}."
        yield warn("python.version-unsupported", summary)
    for name in ("transformers", "accelerate"):
        if packages.version(name):
            yield ok(f"{name} {packages.version(name)}")
