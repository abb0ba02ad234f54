"""The interpreter, and where it looks for modules."""

import os
from shlex import join

from dsdoctor._util.versions import between
from dsdoctor.findings import manual, safe
from dsdoctor.knowledge.deepspeed import first_to_accept
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import python, unset
from .._fixes.packages import new_venv, upgrade_deepspeed
from .._fixes.system_packages import conda_prefix


@recipe("python.broken")
def broken(situation: Situation) -> Fixes:
    """The job's Python does not start, or lacks part of its standard library.

    A venv breaks when its base Python is removed, and a wrong PYTHONHOME hides the library. A Python that was built
    from source lacks modules such as _lzma if their system headers were missing.
    """
    if situation.variables.get("PYTHONHOME"):
        yield safe("Unset PYTHONHOME, so that Python finds its own standard library", *unset("PYTHONHOME"))
    yield new_venv(situation, "Create a new environment from a Python that works", "python3")


@recipe("python.hangs")
def hangs(situation: Situation) -> Fixes:
    """The interpreter hangs when it starts. A file system has stalled, or sitecustomize or a .pth file hangs."""
    trace = python(situation, "-X", "importtime", "-c", "pass")
    yield manual("Remove or repair the module that hangs. It comes after the last line of", trace)


@recipe("python.version-unsupported")
def version_unsupported(situation: Situation) -> Fixes:
    """This DeepSpeed does not run on this version of Python.

    New releases use syntax that an old Python lacks, and old releases break on the newest Python.
    """
    if between(version := situation.version("python"), "3.8"):
        yield upgrade_deepspeed(situation, f"that runs on Python {version}", first_to_accept("python", version))
    download = conda_prefix(situation, "python-3.11", "python=3.11")
    venv = new_venv(situation, "Create a new environment with Python 3.11", f"{download.prefix}/bin/python")
    yield manual(venv.title, download, *venv.steps)


@recipe("python.module-shadowed")
def module_shadowed(situation: Situation) -> Fixes:
    """A file or folder in the project hides torch, DeepSpeed or a module that they import.

    Python looks in the script's folder, or in the working folder, before anywhere else. So a deepspeed.py there is
    imported instead of the real package.
    """
    path = situation.details.path or f"{situation.details.package or 'deepspeed'}.py"
    folder, name = os.path.split(path)
    command = join(["mv", "-n", path, os.path.join(folder, "my_" + name)])
    yield manual("Rename it, and update the imports in your code", command)
