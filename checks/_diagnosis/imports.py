"""From an error in the target's Python code to its cause."""

import os
import re
import sys

from dsdoctor._util.phrases import first_line, listing
from dsdoctor._util.versions import major
from dsdoctor.facts import Facts, Failure, Interruption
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

OLD_LIBSTDCXX = re.compile(r"(/[^:\n]*libstdc\+\+\.so[^:]*): version .((?:GLIBCXX|CXXABI)_[\d.]+). not found")
CULPRITS = {
    "intel_extension_for_pytorch": "deps.ipex-mismatch",
    "oneccl_bindings_for_pytorch": "deps.ipex-mismatch",
    "torchvision": "deps.torchvision-mismatch",
    "torchaudio": "deps.torchvision-mismatch",
    "transformers": "deps.hf-version-skew",
    "accelerate": "deps.hf-version-skew",
    "triton": "deps.triton-mismatch",
}


def diagnose_import(facts: Facts, failure: Failure) -> Finding:
    summary = f"`{failure.step}` fails in {failure.origin or 'the interpreter'}: {first_line(failure.message)}."
    module = failure.step.removeprefix("import ")
    return known_python_error(facts, failure) or fail(
        "deps.import-failed", summary, failure.evidence, values={"package": module}
    )


def diagnose_import_crash(facts: Facts, event: Interruption) -> Finding:
    failure = Failure(event.stage, f"died with {event.detail}", event.output)
    if known := _loader_conflict(facts, failure) or _another_package(facts, failure):
        return known
    place = re.search(r'^  File "([^<].*)", line (\d+)', event.output, re.M)
    where = f" at {place[1]}:{place[2]}" if place and "dsdoctor/probes" not in place[1] else ""
    values = {"package": event.stage.removeprefix("import "), "signal": event.detail}
    return fail(
        "deps.import-crashes", f"`{event.stage}` dies with {event.detail}{where}.", [event.output], values=values
    )


def known_python_error(facts: Facts, failure: Failure) -> Finding | None:
    rules = (
        _loader_conflict,
        _telling_message,
        _missing_module,
        _another_package,
        _version_skew,
        _damage,
        _unfit_python,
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


def _said(failure: Failure) -> str:
    """The message without the module's path that Python appends."""
    return first_line(re.sub(r" \(/[^)]*\)", "", failure.message), 200)


def _loader_conflict(facts: Facts, failure: Failure) -> Finding | None:
    if old := OLD_LIBSTDCXX.search(failure.message):
        summary = f"Python loads {os.path.normpath(old[1])}, which lacks the {old[2]} that `{failure.step}` needs."
        return fail(
            "toolchain.libstdcxx-too-old", summary, failure.evidence, values={"library": os.path.normpath(old[1])}
        )
    if not facts.loader_conflict:
        return None
    libraries = facts.loader_conflict.libraries
    variable = "LD_LIBRARY_PATH" if libraries or not facts.variables.get("LD_PRELOAD") else "LD_PRELOAD"
    which = f", which puts {listing(libraries, 3)} ahead of torch's own" if libraries else ""
    folders = os.pathsep.join(dict.fromkeys(map(os.path.dirname, libraries)))
    summary = f"torch imports only without {variable}{which}: {_said(failure)}."
    return fail(
        "torch.cuda-libs-shadowed", summary, failure.evidence, values={"variable": variable, "folders": folders}
    )


def _telling_message(facts: Facts, failure: Failure) -> Finding | None:
    message, evidence = failure.message, failure.evidence
    deepspeed = f"DeepSpeed {_version(facts, 'deepspeed')}"
    loops_on_it = "RecursionError" in message and "in is_current_accelerator_supported" in failure.output
    if loops_on_it or re.search(r"DS_ACCELERATOR|_Accelerator requires", message):
        value = facts.variables.get("DS_ACCELERATOR")
        return fail("accelerator.invalid", f"DS_ACCELERATOR={value!r} is refused: {_said(failure)}.", evidence)
    if "0 active drivers" in message:
        summary = f"triton {_version(facts, 'triton')} finds no GPU while {deepspeed} is imported, and raises."
        return fail("deps.triton-no-driver", summary, evidence)
    if "in is_triton_supported" in failure.output and re.search(r"NVIDIA driver|No CUDA GPUs|with CUDA", message):
        summary = f"Because triton is installed, {deepspeed} asks for a GPU as it is imported, and none is visible."
        return fail("deps.triton-no-driver", summary, evidence, follows=NO_GPU_CAUSES, values={"asks_torch": "yes"})
    if failure.step == "import deepspeed" and "CUDA_HOME does not exist" in message:
        summary = f"{deepspeed} runs nvcc when it is imported, and no CUDA toolkit was found."
        return fail("cuda.toolkit-missing", summary, evidence, values={"at_import": "yes"})
    if failure.step == "import deepspeed" and (nvcc := re.search(r"'([^']*)/bin/nvcc'", message)):
        summary = f"{deepspeed} runs nvcc when it is imported, and CUDA_HOME resolves to {nvcc[1]}, which has none."
        return fail("cuda.home-wrong", summary, evidence, values={"at_import": "yes", "home": nvcc[1]})
    if re.search(r"'(distutils|pkg_resources|setuptools)[.']", message):
        have = (
            f"setuptools {version} does not fit"
            if (version := _version(facts, "setuptools"))
            else "setuptools is missing"
        )
        values = {"too_new": "yes" if version and "pkg_resources" in message else ""}
        return fail("deps.setuptools-mismatch", f"{have}: {_said(failure)}.", evidence, values=values)
    return None


def _missing_module(facts: Facts, failure: Failure) -> Finding | None:
    missing = re.search(r"No module named '(\w+)'", failure.message)
    if not missing:
        return None
    package = DISTRIBUTIONS.get(missing[1], missing[1].replace("_", "-").lower())
    if missing[1].startswith("_"):
        if missing[1] not in sys.stdlib_module_names and not missing[1].startswith("_sysconfigdata"):
            return None  # A private part of some package, whose name it does not tell.
        summary = f"This Python was built without its module {missing[1]}, which `{failure.step}` needs."
        return fail("python.broken", summary, failure.evidence)
    if _version(facts, package):
        summary = f"{package} {_version(facts, package)} is recorded as installed, but its files are gone."
        return fail("deps.install-damaged", summary, failure.evidence, values={"package": package})
    return missing_package(facts, package, failure.evidence)


def missing_package(facts: Facts, package: str, evidence: list[str]) -> Finding:
    wanted = [each.requirement for each in facts.unmet_requirements if each.package == package]
    summary = f"The package {package} is not installed, and the job imports it."
    return fail(
        "deps.package-missing", summary, evidence, values={"package": package, "requirement": [*wanted, package][0]}
    )


def _another_package(facts: Facts, failure: Failure) -> Finding | None:
    """The error arose in, or is about, a package that DeepSpeed imports only if it is there."""
    for package, id in CULPRITS.items():
        if re.search(rf'File "[^"]*/{package}/|module .{package}\b|from .{package}\b|named .{package}\.', failure.text):
            name = f"{package} {_version(facts, package.replace('_', '-'))}".strip()
            summary = f"{name} breaks `{failure.step}` beside torch {_version(facts, 'torch')}: {_said(failure)}."
            return fail(id, summary, failure.evidence, values={"package": package})
    return None


def _version_skew(facts: Facts, failure: Failure) -> Finding | None:
    message, deepspeed = failure.message, _version(facts, "deepspeed")
    if failure.step == "import torch":
        return _unmet_requirement(facts, failure)

    def in_table(package: str) -> bool:
        return bool(incompatibilities(deepspeed, package, _version(facts, package)))

    about_pydantic = re.search(r"pydantic|FieldInfo|ModelField", message + failure.origin)
    about_config = failure.origin.endswith(("config.py", "config_utils.py"))
    lacks_torch_name = re.search(r"(from|named|module) 'torch[.']|^ImportError: .*/torch/", message)
    suspects = {
        "pydantic": in_table("pydantic") and (about_pydantic or about_config),
        "numpy": major(_version(facts, "numpy")) >= 2 and re.search(r"'numpy|`np\.|NumPy", message),
        "python": in_table("python")
        and re.search(r"SyntaxError|not subscriptable|unsupported operand|annotat", message),
        "torch": lacks_torch_name or (in_table("torch") and "/torch/" in failure.origin),
    }
    for package, suspected in suspects.items():
        if suspected:
            id, claim = version_conflict(facts, package)
            return fail(id, f"{claim}: {_said(failure)}.", failure.evidence)
    return _unmet_requirement(facts, failure)


def _unmet_requirement(facts: Facts, failure: Failure) -> Finding | None:
    for unmet in facts.unmet_requirements:
        module = unmet.package.replace("-", "_")
        is_library = unmet.package.startswith("nvidia-") and ".so" in failure.message
        if unmet.of in ("torch", "deepspeed") and (is_library or module in failure.message + failure.origin):
            if unmet.package == "torch":
                id, claim = version_conflict(facts, "torch")
                return fail(id, f"{claim}: {_said(failure)}.", failure.evidence)
            id = "deps.requirement-unmet" if unmet.installed else "deps.package-missing"
            values = {"package": unmet.package, "requirement": unmet.requirement}
            return fail(id, f"{unmet.sentence}: {_said(failure)}.", failure.evidence, values=values)
    return None


def _damage(facts: Facts, failure: Failure) -> Finding | None:
    signs = (
        r"cannot open shared object|file too short|invalid ELF|No module named '(?!_)|null bytes|pydantic-core version"
    )
    if not re.search(signs, failure.message):
        return None
    owner = re.search(r"No module named '(\w+)|-packages/(\w+)/", failure.message + " " + failure.origin)
    package = (owner[1] or owner[2]) if owner else failure.step.removeprefix("import ")
    summary = f"The installation of {package} is damaged: {_said(failure)}."
    return fail("deps.install-damaged", summary, failure.evidence, values={"package": package})


def _unfit_python(facts: Facts, failure: Failure) -> Finding | None:
    """A change in the language can break DeepSpeed's own code with any message."""
    is_unfit = incompatibilities(_version(facts, "deepspeed"), "python", _version(facts, "python"))
    if not (is_unfit and failure.step == "import deepspeed" and "/deepspeed/" in failure.origin):
        return None
    id, claim = version_conflict(facts, "python")
    return fail(id, f"{claim}: {_said(failure)}.", failure.evidence)
