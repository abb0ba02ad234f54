"""What stops DeepSpeed from being installed."""

from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.grades import manual
from .._fixes.packages import pip
from .._fixes.precompiling import build_ops


@recipe("install.torch-not-visible")
def torch_not_visible(here: Situation) -> Iterator[Fix | None]:
    """`pip install deepspeed` with a DS_BUILD_ variable fails for want of torch, even if torch is installed.

    To build ops, DeepSpeed's setup.py imports torch, and pip runs it in an isolated environment that has none.
    """
    requirement = f"deepspeed=={version}" if (version := here.version("deepspeed")) else "deepspeed"
    yield manual(
        "Install torch first; then, with the same DS_BUILD_ variables, build beside it",
        pip(here, "install", "torch", "setuptools", "wheel"),
        pip(here, "install", "--no-build-isolation", "--no-cache-dir", requirement),
    )
    yield manual(
        "Install without those variables, and build afterwards", pip(here, "install", requirement), build_ops(here)
    )


@recipe("install.not-done")
def not_done(here: Situation) -> Iterator[Fix]:
    """`dsdoctor install` stopped, and left the environment as it was.

    Its message names the step that failed, such as a download or the choice of versions.
    """
    yield manual("Mend what the message names and run it again, or write the plan out", "dsdoctor install --emit sh")


@recipe("install.windows-build")
def windows(here: Situation) -> Iterator[Fix]:
    """DeepSpeed does not build on Windows as it does on Linux, and dsdoctor does not judge its ops there.

    On Windows it compiles its ops when it is installed, including those that exist only for Linux.
    """
    yield manual("Run DeepSpeed, and dsdoctor, in WSL 2", "wsl --install")
