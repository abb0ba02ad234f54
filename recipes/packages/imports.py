"""Python packages that are missing or damaged, or do not import."""

from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import (
    DISTRIBUTIONS,
    needs_numpy_1,
    needs_pydantic_1,
    requirement_for,
)
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import python, recheck
from .._fixes.grades import by_choice, manual, safe
from .._fixes.packages import install, pip, reinstall, upgrade_deepspeed


@recipe("deps.deepspeed-missing")
def deepspeed_missing(here: Situation) -> Iterator[Fix]:
    """DeepSpeed is not installed for this interpreter. It may be in another environment, which is not activated."""
    yield install(here, "Install DeepSpeed", requirement_for(here.versions))


@recipe("deps.deepspeed-unsupported")
def deepspeed_unsupported(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed is older than any that dsdoctor is tested with, or that transformers and accelerate accept."""
    yield upgrade_deepspeed(here, "that is supported")


@recipe("deps.package-missing")
def package_missing(here: Situation) -> Iterator[Fix]:
    """A package that torch, DeepSpeed or the job's framework imports is not installed for this interpreter."""
    requirement = here["requirement"] or DISTRIBUTIONS.get(here["package"], here.word("package"))
    if here["package"] == "pydantic" and needs_pydantic_1(here.version("deepspeed")):
        requirement = "pydantic<2"
    if here["package"] == "numpy" and needs_numpy_1(here.version("deepspeed"), here.version("torch")):
        requirement = "numpy<2"
    yield install(here, f"Install {here.word('package')}", requirement)


@recipe("deps.install-damaged")
def install_damaged(here: Situation) -> Iterator[Fix]:
    """Files of an installed package are missing or corrupt: an interrupted install, or a purged scratch disk."""
    yield reinstall(here, here.word("package"))
    yield manual("List other packages that are out of step", pip(here, "check"))


@recipe("deps.import-failed")
def import_failed(here: Situation) -> Iterator[Fix | None]:
    """Importing torch or DeepSpeed raises an error that dsdoctor does not know."""
    yield manual("Read the whole traceback", python(here, "-c", f"import {here.word('package')}"))
    yield by_choice(reinstall(here, here.word("package")))


@recipe("deps.import-crashes")
def import_crashes(here: Situation) -> Iterator[Fix]:
    """The interpreter dies during an import: a damaged or mismatched native library, or too little RAM."""
    if here["signal"] != "SIGKILL":
        yield reinstall(here, here.word("package"))
    yield manual("See where it dies", python(here, "-X", "faulthandler", "-c", f"import {here.word('package')}"))


@recipe("deps.import-hangs")
def import_hangs(here: Situation) -> Iterator[Fix]:
    """An import did not finish in time. On a cold network file system it may only be slow."""
    yield safe("Allow more time", recheck(here, "--timeout", "900"))
    yield manual(
        "See which import it stops at", python(here, "-X", "importtime", "-c", f"import {here.word('module')}")
    )
