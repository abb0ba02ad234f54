"""The interpreter, and dsdoctor's own troubles."""

import os
from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import first_to_accept
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation
from dsdoctor.versions import between

from ._commands import conda_prefix, manual, new_venv, python, recheck, safe, unset, upgrade_deepspeed


@recipe("python.broken")
def broken(here: Situation) -> Iterator[Fix]:
    """The interpreter does not start, or lacks part of itself. A venv breaks when the Python behind it is removed."""
    if here.variables.get("PYTHONHOME"):
        yield safe("Let Python find its own standard library", unset("PYTHONHOME"))
    yield new_venv(here, "Make a new environment from a Python that works", "python3")


@recipe("python.hangs")
def hangs(here: Situation) -> Iterator[Fix]:
    """The interpreter hangs as it starts: a stalled file system, or code in sitecustomize or a .pth file."""
    yield manual("See which import it stops at", python(here, "-X", "importtime", "-c", "pass"))


@recipe("python.version-unsupported")
def version_unsupported(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed does not run on this version of Python."""
    if between(version := here.version("python"), "3.8"):
        yield upgrade_deepspeed(here, f"that runs on Python {version}", first_to_accept("python", version))
    prefix, commands = conda_prefix(here, "python-3.11", "python=3.11")
    venv = new_venv(here, "Make a new environment on Python 3.11", join([f"{prefix}/bin/python"]))
    yield manual(venv.title, *commands, *venv.commands)


@recipe("python.module-shadowed")
def module_shadowed(here: Situation) -> Iterator[Fix]:
    """A file or folder of the project has the name of a module, and Python finds it first."""
    folder, name = os.path.split(path := here["path"] or f"{here.word('package')}.py")
    yield manual(
        "Rename it, and its imports in your code", join(["mv", "-n", path, os.path.join(folder, "my_" + name)])
    )


@recipe("install.windows-build")
def windows(here: Situation) -> Iterator[Fix]:
    """On Windows, DeepSpeed builds every op when it is installed, including those that exist only for Linux."""
    yield manual("Run DeepSpeed, and dsdoctor, in WSL 2", "wsl --install")


@recipe("dsdoctor.probe-failed")
def probe_failed(here: Situation) -> Iterator[Fix]:
    """One of dsdoctor's probes broke or ran out of time, so the answer is not known."""
    yield safe("Try again with more time, and show the evidence", recheck(here, "--timeout", "900", "-v"))


@recipe("dsdoctor.plugin-broken")
def plugin_broken(here: Situation) -> Iterator[Fix]:
    """A plugin raised an error. The other checks ran."""
    yield manual(
        f"Show the traceback; then mend or uninstall the package of {here.word('module')}", recheck(here, "-v")
    )


@recipe("python.env-file-not-loaded")
def env_file_not_loaded(here: Situation) -> Iterator[Fix]:
    """`dsdoctor fix` cannot change the shell that it runs in, so it leaves variables in a file."""
    yield safe("Source it, in the shell or script that starts the job", ". ./dsdoctor.env")
    yield safe("Let dsdoctor apply it", "dsdoctor run -- COMMAND")
