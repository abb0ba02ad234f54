"""The interpreter, and where it looks for modules."""

import os
from collections.abc import Iterator
from shlex import join

from dsdoctor._util.versions import between
from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import first_to_accept
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import python, unset
from .._fixes.grades import manual, safe
from .._fixes.packages import new_venv, upgrade_deepspeed
from .._fixes.system_packages import conda_prefix


@recipe("python.broken")
def broken(here: Situation) -> Iterator[Fix]:
    """The job's Python does not start, or lacks part of its standard library.

    A venv breaks when the Python behind it is removed, and a wrong PYTHONHOME hides the library. A Python built from
    source lacks each module, such as _lzma, whose system headers were absent.
    """
    if here.variables.get("PYTHONHOME"):
        yield safe("Let Python find its own standard library", unset("PYTHONHOME"))
    yield new_venv(here, "Make a new environment from a Python that works", "python3")


@recipe("python.hangs")
def hangs(here: Situation) -> Iterator[Fix]:
    """The interpreter hangs as it starts: a stalled file system, or code in sitecustomize or a .pth file."""
    yield manual("See which import it stops at", python(here, "-X", "importtime", "-c", "pass"))


@recipe("python.version-unsupported")
def version_unsupported(here: Situation) -> Iterator[Fix]:
    """This DeepSpeed does not run on this version of Python.

    New releases use syntax that an old Python lacks, and old releases break on the newest Python.
    """
    if between(version := here.version("python"), "3.8"):
        yield upgrade_deepspeed(here, f"that runs on Python {version}", first_to_accept("python", version))
    prefix, commands = conda_prefix(here, "python-3.11", "python=3.11")
    venv = new_venv(here, "Make a new environment on Python 3.11", join([f"{prefix}/bin/python"]))
    yield manual(venv.title, *commands, *venv.commands)


@recipe("python.module-shadowed")
def module_shadowed(here: Situation) -> Iterator[Fix]:
    """A file or folder of the project hides torch, DeepSpeed or a module that they import.

    Python looks beside the script, or in the working folder, before anywhere else, so a deepspeed.py there is imported
    in place of the real one.
    """
    folder, name = os.path.split(path := here["path"] or f"{here.word('package')}.py")
    yield manual(
        "Rename it, and its imports in your code", join(["mv", "-n", path, os.path.join(folder, "my_" + name)])
    )
