"""dsdoctor's own probes, plugins and files."""

from dsdoctor.findings import manual
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again


@recipe("dsdoctor.probe-failed")
def probe_failed(situation: Situation) -> Fixes:
    """One of dsdoctor's probes failed or timed out, so the result is unknown."""
    yield manual("Try again with more time, and show the evidence", again(situation, "--timeout", "900", "-v"))


@recipe("dsdoctor.plugin-broken")
def plugin_broken(situation: Situation) -> Fixes:
    """One of dsdoctor's plugins, checks or recipes raised an error. The others still ran."""
    module = situation.details.module or "the plugin"
    yield manual(f"Fix or uninstall the package of {module}. To show the traceback", again(situation, "-v"))


@recipe("python.env-file-not-loaded")
def env_file_not_loaded(situation: Situation) -> Fixes:
    """This folder has a dsdoctor.env, and the job would not get its variables.

    `dsdoctor fix` and `dsdoctor install` cannot change the shell that started them, so they write variables to that
    file.
    """
    yield manual("Source the file in the shell or script that starts the job", ". ./dsdoctor.env")
    yield manual("Put this before the launch command, so that dsdoctor applies the file", "dsdoctor run --")
