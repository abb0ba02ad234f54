"""The interpreter, and whether torch and DeepSpeed are there to import."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor.facts import Job, Machine, Packages, Python, Shadow
from dsdoctor.facts.details import Details
from dsdoctor.facts.software import EnvironmentKind
from dsdoctor.findings import Finding, fail, ok, unknown, warn
from dsdoctor.plugins import Tag, check

KINDS = {
    EnvironmentKind.VENV: "in a venv",
    EnvironmentKind.CONDA: "in a conda environment",
    EnvironmentKind.SYSTEM: "outside any virtual environment",
}


@check("python.interpreter", tags=[Tag.BUILD_OPS])
def interpreter(python: Python) -> Iterator[Finding]:
    """The target starts."""
    yield ok(f"Python {python.version} {KINDS[python.kind]}", [python.executable, "path: " + ":".join(python.path)])


@check("python.platform", "install.windows-build", tags=[Tag.BUILD_OPS])
def platform(machine: Machine) -> Iterator[Finding]:
    """The system is one on which ops can be judged."""
    if machine.os == "win32":
        summary = "On Windows only the interpreter and its packages are examined; imports, ops and GPUs are not."
        yield unknown("install.windows-build", summary)
    elif machine.os != "linux":
        yield ok(f"on {machine.os}, memory, /dev/shm and lock holders are not examined")


@check("python.shadowing", "python.module-shadowed", tags=[Tag.BUILD_OPS])
def shadowing(packages: Packages, shadows_used: tuple[Shadow, ...]) -> Iterator[Finding]:
    """No file of the user's hides torch, DeepSpeed or a module that they import."""
    for name, found in packages.modules.items():
        if not found.genuine and (not found.is_namespace or (found.is_own and name in packages.installed)):
            summary = f"{found.path} hides the real {name}: the job would import it instead."
            yield fail("python.module-shadowed", summary, details=Details(path=found.path))
    for shadow in shadows_used:
        path = shadow.path.removesuffix("/__init__.py")
        summary = f"{path} hides the module {shadow.name}, which torch or DeepSpeed imports"
        if shadow.lacks:
            yield fail(
                "python.module-shadowed", f"{summary}, and has no {listing(shadow.lacks)}.", details=Details(path=path)
            )
        else:
            yield warn("python.module-shadowed", f"{summary}.", details=Details(path=path))


@check("python.variables", "python.env-file-not-loaded", tags=[Tag.BUILD_OPS])
def variables(job: Job) -> Iterator[Finding]:
    """The variables that `dsdoctor fix` wrote to dsdoctor.env are in effect."""
    if job.lacks_env_file:
        yield warn(
            "python.env-file-not-loaded", "./dsdoctor.env has not been sourced, so the job would not get its variables."
        )
