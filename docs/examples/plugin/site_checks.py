"""An example plugin, for a cluster whose compute nodes may not write to the folders named archive."""

from collections.abc import Iterator, Mapping

from dsdoctor import Finding, Fix, Safety
from dsdoctor.actions import Command, SetVariable
from dsdoctor.findings import fail, ok
from dsdoctor.plugins import check, recipe
from dsdoctor.situation import Situation
from dsdoctor.symptoms import symptom

PROBLEM = "site.cache-on-archive"
CACHE = "TORCH_EXTENSIONS_DIR"

refused = symptom(PROBLEM, "The job tried to write {path}, on the archive.", "archive-guard: refused to write {path}")


@check("site.archive", PROBLEM)
def archive(variables: Mapping[str, str]) -> Iterator[Finding]:
    """The JIT cache is not on the archive."""
    path = variables.get(CACHE, "")
    if "/archive/" in path:
        yield fail(PROBLEM, f"{CACHE} is {path}, on the archive.", values={"path": path})
    else:
        yield ok("JIT cache off the archive")


@recipe(PROBLEM)
def cache_on_archive(here: Situation) -> Iterator[Fix]:
    """Compute nodes can read the archive but not write to it, so ops cannot be compiled there."""
    unset = Command(f"unset {CACHE}", SetVariable(CACHE, None))
    yield Fix(f"Use torch's own cache, not {here['path'] or 'the archive'}", (unset,), Safety.SAFE)
