"""torch and DeepSpeed are installed, and really import."""

from collections.abc import Iterator

from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Packages
from dsdoctor.facts.details import Details
from dsdoctor.findings import Finding, fail, ok, warn
from dsdoctor.knowledge.deepspeed import OLDEST_SUPPORTED, incompatibilities
from dsdoctor.plugins import Tag, check

from .._diagnosis.imports import IMPORT_PROBLEMS, diagnose_import, version_conflict


@check("packages.installed", "torch.missing", "deps.deepspeed-missing", "deps.install-damaged", tags=[Tag.BUILD_OPS])
def installed(facts: Facts, packages: Packages) -> Iterator[Finding]:
    """torch and DeepSpeed are installed in the target."""
    absent = []
    for name in ("torch", "deepspeed"):
        found = packages.modules.get(name)
        if found and not found.is_namespace:
            continue
        if name not in packages.installed:
            absent.append(name)
        elif not found or not found.is_own:
            summary = f"{name} {packages.version(name)} is recorded as installed, but its files are missing."
            yield fail("deps.install-damaged", summary, details=Details(package=name))
    if "torch" in absent:
        what = "torch and DeepSpeed are" if "deepspeed" in absent else "torch is"
        yield fail("torch.missing", f"{what} not installed for {facts.target.python}.")
    elif absent:
        yield fail("deps.deepspeed-missing", f"DeepSpeed is not installed for {facts.target.python}.")


@check("packages.imports", *IMPORT_PROBLEMS, "deps.deepspeed-unsupported", tags=[Tag.BUILD_OPS])
def imports(facts: Facts, packages: Packages) -> Iterator[Finding]:
    """torch and DeepSpeed import in the job's environment."""
    if facts.torch:
        yield ok(f"torch {facts.torch.version}", [facts.torch.path])
    if facts.deepspeed:
        yield ok(f"DeepSpeed {facts.deepspeed.version}", [facts.deepspeed.path])
        if between(facts.deepspeed.version, "0.1", OLDEST_SUPPORTED):
            summary = f"DeepSpeed {facts.deepspeed.version} is too old. dsdoctor supports {OLDEST_SUPPORTED} and later."
            yield warn("deps.deepspeed-unsupported", summary)
    if facts.import_failure:
        cause = diagnose_import(facts, facts.import_failure)
        yield cause
        yield from _conflicts_behind(facts, packages, cause)


def _conflicts_behind(facts: Facts, packages: Packages, cause: Finding) -> Iterator[Finding]:
    """An import stops at its first error. The table says what the next would be."""
    for package in ("pydantic", "numpy", "torch"):
        if incompatibilities(packages.version("deepspeed"), package, packages.version(package)):
            id, claim = version_conflict(facts, package)
            if id != cause.id:
                yield warn(id, f"{claim}. That error will come next.")
