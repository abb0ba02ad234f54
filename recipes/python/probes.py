"""dsdoctor's own probes, plugins and files."""

from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import recheck
from .._fixes.grades import manual, safe


@recipe("dsdoctor.probe-failed")
def probe_failed(here: Situation) -> Iterator[Fix]:
    """One of dsdoctor's probes broke or ran out of time, so the answer is not known."""
    yield safe("Try again with more time, and show the evidence", recheck(here, "--timeout", "900", "-v"))


@recipe("dsdoctor.plugin-broken")
def plugin_broken(here: Situation) -> Iterator[Fix]:
    """One of dsdoctor's plugins, checks or recipes raised an error. The others still ran."""
    yield manual(
        f"Show the traceback; then mend or uninstall the package of {here.word('module')}", recheck(here, "-v")
    )


@recipe("python.env-file-not-loaded")
def env_file_not_loaded(here: Situation) -> Iterator[Fix]:
    """There is a dsdoctor.env in this folder, and the job would not get its variables.

    `dsdoctor fix` and `dsdoctor install` cannot change the shell that they run in, so they leave variables in that file
    to be sourced.
    """
    yield safe("Source it, in the shell or script that starts the job", ". ./dsdoctor.env")
    yield safe("Let dsdoctor apply it", "dsdoctor run -- COMMAND")
