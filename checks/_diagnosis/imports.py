"""Finds the cause of an error in the target's Python code. Symptoms recognise the error, and facts refine it."""

import os
import re
import sys

from dsdoctor._util.phrases import first_line, listing
from dsdoctor._util.versions import major
from dsdoctor.facts import Facts, Failure, Interruption, MissingFiles
from dsdoctor.facts.details import Details
from dsdoctor.facts.outcomes import Step
from dsdoctor.findings import Finding, fail
from dsdoctor.knowledge.deepspeed import DISTRIBUTIONS, incompatibilities, torch_is_the_older

from .causes import NO_GPU_CAUSES

IMPORT_PROBLEMS = (
    "accelerator.invalid", "cuda.home-wrong", "cuda.toolkit-missing", "deps.hf-version-skew", "deps.import-failed",
    "deps.install-damaged", "deps.ipex-mismatch", "deps.numpy-2", "deps.package-missing", "deps.pydantic-mismatch",
    "deps.requirement-unmet", "deps.setuptools-mismatch", "deps.torchvision-mismatch", "deps.triton-mismatch",
    "deps.triton-no-driver", "python.broken", "python.version-unsupported", "toolchain.libstdcxx-too-old",
    "torch.cuda-libs-shadowed", "torch.too-new", "torch.too-old",
)  # fmt: skip

OPTIONAL_PACKAGES = {
    "intel_extension_for_pytorch": "deps.ipex-mismatch",
    "oneccl_bindings_for_pytorch": "deps.ipex-mismatch",
    "torchvision": "deps.torchvision-mismatch",
    "torchaudio": "deps.torchvision-mismatch",
    "transformers": "deps.hf-version-skew",
    "accelerate": "deps.hf-version-skew",
    "triton": "deps.triton-mismatch",
}


def diagnose_import(facts: Facts, failure: Failure) -> Finding:
    if known := known_python_error(facts, failure):
        return known
    if facts.missing_files:
        return _incomplete(facts.missing_files, failure)
    summary = f"`{failure.step}` fails in {failure.origin or 'the interpreter'}: {first_line(failure.message)}."
    details = Details(package=failure.step.module)
    return fail("deps.import-failed", summary, failure.evidence, details=details)


def _incomplete(missing: MissingFiles, failure: Failure) -> Finding:
    summary = (
        f"`{failure.step}` fails because the installation of {missing.package} is missing {missing.count} of its"
        f" files, such as {missing.example}."
    )
    return fail("deps.install-damaged", summary, failure.evidence, details=Details(package=missing.package))


def diagnose_import_crash(facts: Facts, event: Interruption) -> Finding:
    failure = Failure(Step(f"import {event.module}"), f"died with {event.detail}", event.output)
    if known := _loader_conflict(facts, failure) or _another_package(facts, failure):
        return known
    place = re.search(r'^  File "([^<].*)", line (\d+)', event.output, re.M)
    where = f" at {place[1]}:{place[2]}" if place and "dsdoctor/probes" not in place[1] else ""
    details = Details(package=event.module, killed=event.detail == "SIGKILL")
    summary = f"`{failure.step}` crashes with {event.detail}{where}."
    return fail("deps.import-crashes", summary, [event.output], details=details)


def known_python_error(facts: Facts, failure: Failure) -> Finding | None:
    rules = (
        _loader_conflict,
        _recognised,
        _missing_module,
        _another_package,
        _version_skew,
        _damage,
        _unsupported_python,
    )
    return next(filter(None, (rule(facts, failure) for rule in rules)), None)


def version_conflict(facts: Facts, package: str) -> tuple[str, str]:
    """The problem id and the claim, for a package that the installed DeepSpeed does not work with."""
    deepspeed, version = _version(facts, "deepspeed"), _version(facts, package)
    if package == "torch":
        age = "old" if torch_is_the_older(deepspeed, version) else "new"
        return f"torch.too-{age}", f"torch {version} is too {age} for DeepSpeed {deepspeed}"
    ids = {"pydantic": "deps.pydantic-mismatch", "numpy": "deps.numpy-2", "python": "python.version-unsupported"}
    return ids[package], f"DeepSpeed {deepspeed} does not work with {package} {version}"


def _version(facts: Facts, package: str) -> str:
    if package == "python":
        return facts.python.version if facts.python else ""
    return facts.packages.version(package) if facts.packages else ""


def _message(failure: Failure) -> str:
    """The message without the module's path that Python appends."""
    return first_line(re.sub(r" \(/[^)]*\)", "", failure.message), 200)


def _loader_conflict(facts: Facts, failure: Failure) -> Finding | None:
    if (cause := failure.cause("toolchain.libstdcxx-too-old")) and cause.details.library:
        library = os.path.normpath(cause.details.library)
        summary = (
            f"Python loads {library}, which does not provide the {cause.values['needed']} that `{failure.step}` needs."
        )
        return fail(cause.id, summary, failure.evidence, details=Details(library=library))
    if not facts.loader_conflict:
        return None
    libraries = facts.loader_conflict.libraries
    variable = "LD_LIBRARY_PATH" if libraries or not facts.variables.get("LD_PRELOAD") else "LD_PRELOAD"
    which = f", which puts {listing(libraries, 3)} before torch's own libraries" if libraries else ""
    details = Details(variable=variable, drop_folders=tuple(dict.fromkeys(map(os.path.dirname, libraries))))
    summary = f"torch imports only without {variable}{which}: {_message(failure)}."
    return fail("torch.cuda-libs-shadowed", summary, failure.evidence, details=details)


def _recognised(facts: Facts, failure: Failure) -> Finding | None:
    """The causes whose symptoms leave no doubt. Facts add the versions."""
    deepspeed, is_at_import = f"DeepSpeed {_version(facts, 'deepspeed')}", failure.step is Step.IMPORT_DEEPSPEED
    for cause in failure.causes:
        details, follows = cause.details, NO_GPU_CAUSES if cause.details.asks_torch else ()
        match cause.id:
            case "accelerator.invalid":
                summary = f"DS_ACCELERATOR={facts.variables.get('DS_ACCELERATOR')!r} is rejected: {_message(failure)}."
            case "deps.triton-no-driver" if details.asks_torch:
                summary = f"triton is installed, so {deepspeed} looks for a GPU when it is imported. No GPU is visible."
            case "deps.triton-no-driver":
                summary = f"triton {_version(facts, 'triton')} fails when {deepspeed} is imported: it finds no GPU."
            case "cuda.toolkit-missing" if is_at_import:
                summary = f"{deepspeed} runs nvcc when it is imported, and no CUDA toolkit was found."
                details = Details(at_import=True)
            case "cuda.home-wrong" if is_at_import:
                summary = (
                    f"{deepspeed} runs nvcc when it is imported, and CUDA_HOME is {details.home}, which has no nvcc."
                )
                details = Details(at_import=True)
            case "deps.setuptools-mismatch":
                version = _version(facts, "setuptools")
                state = f"setuptools {version} does not work with this torch" if version else "setuptools is missing"
                summary, details = f"{state}: {_message(failure)}.", Details(too_new=bool(version) and details.too_new)
            case _:
                continue
        return fail(cause.id, summary, failure.evidence, details=details, follows=follows)
    return None


def _missing_module(facts: Facts, failure: Failure) -> Finding | None:
    module = failure.module
    if failure.error_type != "ModuleNotFoundError" or not module.isidentifier():
        return None
    if module.startswith("_"):
        if module not in sys.stdlib_module_names and not module.startswith("_sysconfigdata"):
            return None  # A private part of some package, whose name it does not tell.
        summary = f"This Python was built without its module {module}, which `{failure.step}` needs."
        return fail("python.broken", summary, failure.evidence)
    package = DISTRIBUTIONS.get(module, module.replace("_", "-").lower())
    if _version(facts, package):
        summary = f"{package} {_version(facts, package)} is recorded as installed, but its files are missing."
        return fail("deps.install-damaged", summary, failure.evidence, details=Details(package=package))
    return missing_package(facts, package, failure.evidence)


def missing_package(facts: Facts, package: str, evidence: list[str]) -> Finding:
    requirement = next((unmet.requirement for unmet in facts.unmet_requirements if unmet.package == package), package)
    summary = f"The package {package} is not installed, and the job imports it."
    return fail("deps.package-missing", summary, evidence, details=Details(package=package, requirement=requirement))


def _is_about(failure: Failure, package: str) -> bool:
    """The error is about a name that the package does not have, or was raised inside the package."""
    return failure.module.partition(".")[0] == package or f"/{package}/" in failure.origin


def _another_package(facts: Facts, failure: Failure) -> Finding | None:
    """The error involves a package that DeepSpeed imports only if it is installed."""
    for package, id in OPTIONAL_PACKAGES.items():
        if _is_about(failure, package) or re.search(rf'File "[^"]*/{package}/', failure.output):
            name = f"{package} {_version(facts, package.replace('_', '-'))}".strip()
            summary = f"{name} breaks `{failure.step}` with torch {_version(facts, 'torch')}: {_message(failure)}."
            return fail(id, summary, failure.evidence, details=Details(package=package))
    return None


def _version_skew(facts: Facts, failure: Failure) -> Finding | None:
    if failure.step is Step.IMPORT_TORCH:
        return _unmet_requirement(facts, failure)

    def is_known_to_conflict(package: str) -> bool:
        return bool(incompatibilities(_version(facts, "deepspeed"), package, _version(facts, package)))

    in_config_classes = failure.origin.endswith(("config.py", "config_utils.py"))
    about_pydantic = failure.cause("deps.pydantic-mismatch") or _is_about(failure, "pydantic") or in_config_classes
    about_numpy = failure.cause("deps.numpy-2") or _is_about(failure, "numpy")
    lacks_a_name_of_torch = (
        failure.cause("torch.too-new", "torch.too-old") or failure.module.partition(".")[0] == "torch"
    )
    suspects = {
        "pydantic": is_known_to_conflict("pydantic") and about_pydantic,
        "numpy": major(_version(facts, "numpy")) >= 2 and about_numpy,
        "python": is_known_to_conflict("python") and failure.cause("python.version-unsupported"),
        "torch": lacks_a_name_of_torch or (is_known_to_conflict("torch") and _is_about(failure, "torch")),
    }
    for package, is_suspected in suspects.items():
        if is_suspected:
            id, claim = version_conflict(facts, package)
            return fail(id, f"{claim}: {_message(failure)}.", failure.evidence)
    return _unmet_requirement(facts, failure)


def _unmet_requirement(facts: Facts, failure: Failure) -> Finding | None:
    for unmet in facts.unmet_requirements:
        is_its_library = unmet.package.startswith("nvidia-") and ".so" in failure.message
        is_named = unmet.package.replace("-", "_") in failure.message + failure.origin
        if unmet.of not in ("torch", "deepspeed") or not (is_its_library or is_named):
            continue
        if unmet.package == "torch":
            id, claim = version_conflict(facts, "torch")
            return fail(id, f"{claim}: {_message(failure)}.", failure.evidence)
        id = "deps.requirement-unmet" if unmet.installed else "deps.package-missing"
        details = Details(package=unmet.package, requirement=unmet.requirement)
        return fail(id, f"{unmet.sentence}: {_message(failure)}.", failure.evidence, details=details)
    return None


def _damage(facts: Facts, failure: Failure) -> Finding | None:
    lacks_a_submodule = failure.error_type == "ModuleNotFoundError" and not failure.module.startswith("_")
    cause = failure.cause("deps.install-damaged")
    if not (lacks_a_submodule or cause):
        return None
    if lacks_a_submodule:
        package = failure.module.partition(".")[0]
    else:
        place = re.search(r"-packages/(\w+)/", f"{failure.message} {failure.origin}")
        package = (cause and cause.details.package) or (place[1] if place else failure.step.module)
    summary = f"The installation of {package} is damaged: {_message(failure)}."
    return fail("deps.install-damaged", summary, failure.evidence, details=Details(package=package))


def _unsupported_python(facts: Facts, failure: Failure) -> Finding | None:
    """A change in the language can break DeepSpeed's own code with any message."""
    is_unsupported = incompatibilities(_version(facts, "deepspeed"), "python", _version(facts, "python"))
    if not (is_unsupported and failure.step is Step.IMPORT_DEEPSPEED and "/deepspeed/" in failure.origin):
        return None
    id, claim = version_conflict(facts, "python")
    return fail(id, f"{claim}: {_message(failure)}.", failure.evidence)
