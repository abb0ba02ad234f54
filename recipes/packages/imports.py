"""Python packages that are missing or damaged, or that do not import."""

from dsdoctor.findings import manual
from dsdoctor.knowledge.deepspeed import DISTRIBUTIONS, needs_numpy_1, needs_pydantic_1, requirement_for
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again, as_manual, python
from .._fixes.packages import install, reinstall, upgrade_deepspeed


@recipe("deps.deepspeed-missing")
def deepspeed_missing(situation: Situation) -> Fixes:
    """DeepSpeed is not installed for this interpreter. It may be in another environment that is not activated."""
    yield install(situation, "Install DeepSpeed", requirement_for(situation.versions))


@recipe("deps.deepspeed-unsupported")
def deepspeed_unsupported(situation: Situation) -> Fixes:
    """This DeepSpeed is older than any release that dsdoctor is tested with, or that transformers accepts."""
    yield upgrade_deepspeed(situation, "that is supported")


@recipe("deps.package-missing")
def package_missing(situation: Situation) -> Fixes:
    """A package that torch, DeepSpeed or the job's framework imports is not installed for this interpreter."""
    package, deepspeed = situation.details.package or "PACKAGE", situation.version("deepspeed")
    requirement = situation.details.requirement or DISTRIBUTIONS.get(package, package)
    if package == "pydantic" and needs_pydantic_1(deepspeed):
        requirement = "pydantic<2"
    if package == "numpy" and needs_numpy_1(deepspeed, situation.version("torch")):
        requirement = "numpy<2"
    yield install(situation, f"Install {package}", requirement)


@recipe("deps.install-damaged")
def install_damaged(situation: Situation) -> Fixes:
    """Files of an installed package are missing or corrupt.

    An installation may have been interrupted, or a scratch disk may have been purged.
    """
    yield reinstall(situation, situation.details.package or "PACKAGE")


@recipe("deps.import-failed")
def import_failed(situation: Situation) -> Fixes:
    """Importing torch or DeepSpeed raises an error that dsdoctor does not know."""
    package = situation.details.package or "deepspeed"
    yield manual("Fix the error in the traceback. To show all of it", python(situation, "-c", f"import {package}"))
    yield as_manual(reinstall(situation, package))


@recipe("deps.import-crashes")
def import_crashes(situation: Situation) -> Fixes:
    """The interpreter crashes during an import. A native library is damaged or mismatched, or RAM ran out."""
    package = situation.details.package or "deepspeed"
    test = python(situation, "-X", "faulthandler", "-c", f"import {package}")
    if situation.details.killed:
        yield manual("Give the process more memory. This command must then pass", test)
    else:
        yield reinstall(situation, package)
        yield manual("Reinstall the package in which the crash happens. To find it", test)


@recipe("deps.import-hangs")
def import_hangs(situation: Situation) -> Fixes:
    """An import did not finish in time. On a network file system with a cold cache, it may only be slow."""
    yield manual("Allow more time", again(situation, "--timeout", "900"))
    trace = python(situation, "-X", "importtime", "-c", f"import {situation.details.module or 'deepspeed'}")
    yield manual("Remove or repair the module that hangs. It comes after the last line of", trace)
