"""An example plugin, for a cluster with two rules.

1. Compute nodes cannot write to folders named archive.
2. If SITE_TRACKING is set, the site's job tracker runs inside the job, and needs Python's sqlite3.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dsdoctor.actions import SetVariable
from dsdoctor.findings import Finding, fail, manual, ok, safe
from dsdoctor.plugins import Fixes, Tag, check, probe, recipe
from dsdoctor.situation import Situation
from dsdoctor.symptoms import symptom

ON_ARCHIVE = "site.cache-on-archive"
NO_SQLITE = "site.sqlite-missing"
CACHE = "TORCH_EXTENSIONS_DIR"

refused = symptom(
    ON_ARCHIVE, "The job tried to write {path}, on the archive.", "archive-guard: refused to write {path}"
)
python_probe = probe("site.python", Path(__file__).with_name("site_probe.py"))


@check("site.archive", ON_ARCHIVE, tags=[Tag.AFTER_SMOKE])
def archive(variables: Mapping[str, str]) -> Iterator[Finding]:
    """The JIT cache is not on the archive."""
    path = variables.get(CACHE, "")
    if "/archive/" in path:
        yield fail(ON_ARCHIVE, f"{CACHE} is {path}, on the archive.", values={"path": path})
    else:
        yield ok("JIT cache not on the archive")


@recipe(ON_ARCHIVE)
def cache_on_archive(situation: Situation) -> Fixes:
    """Compute nodes can read the archive but cannot write to it, so ops cannot be compiled there."""
    yield safe(f"Use torch's default cache, not {situation['path'] or 'the archive'}", SetVariable(CACHE, None))


@check("site.tracker", NO_SQLITE)
def tracker(variables: Mapping[str, str], probes: Mapping[str, Any]) -> Iterator[Finding]:
    """The job tracker can run in the job's Python."""
    result = probes.get("site.python")  # None if the probe did not finish.
    if result is None or not variables.get("SITE_TRACKING"):
        return
    if result["has_sqlite"]:
        yield ok("job tracker can run")
    else:
        yield fail(NO_SQLITE, "SITE_TRACKING is set, but the job's Python has no sqlite3.")


@recipe(NO_SQLITE)
def sqlite_missing(situation: Situation) -> Fixes:
    """The job tracker stores its records with sqlite3, and this Python was built without it."""
    yield manual("If your project does not need tracking, turn it off", SetVariable("SITE_TRACKING", None))
