"""What stops DeepSpeed from being installed."""

from dsdoctor.actions import Packages
from dsdoctor.engine import shell
from dsdoctor.findings import manual
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.packages import pinned
from .._fixes.precompiling import build_ops


@recipe("install.torch-not-visible")
def torch_not_visible(situation: Situation) -> Fixes:
    """`pip install deepspeed` with a DS_BUILD_ variable fails because it finds no torch, even if torch is installed.

    To build ops, DeepSpeed's setup.py imports torch. pip runs setup.py in an isolated environment that has no torch.
    """
    requirement = pinned(situation, "deepspeed")
    yield manual(
        "Install torch first. Then build without isolation, with the same DS_BUILD_ variables",
        Packages(("torch", "setuptools", "wheel")),
        shell.pip(situation, "install", "--no-build-isolation", "--no-cache-dir", requirement),
    )
    title = "Install DeepSpeed without those variables, and build the ops afterwards"
    yield manual(title, Packages((requirement,)), build_ops(situation))


@recipe("install.not-done")
def not_done(situation: Situation) -> Fixes:
    """`dsdoctor install` stopped, and left the environment as it was.

    Its message names the step that failed, such as a download or the choice of versions.
    """
    title = "Fix the error in the message and try again. To get the plan as a script for another machine"
    yield manual(title, "dsdoctor install --emit sh")


@recipe("install.windows-build")
def windows(situation: Situation) -> Fixes:
    """DeepSpeed does not build on Windows as it does on Linux, and dsdoctor does not check its ops there.

    On Windows, DeepSpeed compiles its ops during installation, including the ops that exist only for Linux.
    """
    yield manual("Run DeepSpeed and dsdoctor in WSL 2", "wsl --install")
