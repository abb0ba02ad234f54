"""What can stand between `build-ops` and the DeepSpeed that it installs into."""

from collections.abc import Iterator
from dataclasses import replace
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.grades import manual, safe
from .._fixes.packages import reinstall
from .._fixes.precompiling import build_ops, precompile, reinstall_with_ops


@recipe("ops.install-not-writable")
def install_not_writable(here: Situation) -> Iterator[Fix]:
    """`dsdoctor build-ops` cannot put the ops into the installed DeepSpeed.

    The environment is read-only, or DeepSpeed runs from a source checkout, which build-ops does not change.
    """
    yield safe(
        "Make a wheel with the ops, to install in an environment of your own", build_ops(here, "--wheel", "dist")
    )


@recipe("ops.install-changed")
def install_changed(here: Situation) -> Iterator[Fix]:
    """`dsdoctor build-ops` will not touch this DeepSpeed, because a file that it wrote or kept there has changed since.

    Restoring the original could lose someone's work.
    """
    yield reinstall(here, "deepspeed")


@recipe("ops.install-failed")
def install_failed(here: Situation) -> Iterator[Fix]:
    """`dsdoctor build-ops` could not write to DeepSpeed's folder or to the wheel, often for want of room.

    DeepSpeed works as before, and what was built is in dsdoctor's cache.
    """
    yield manual(
        "Make room, or mend what the message names", join(["df", "-h", here.site_packages or "SITE_PACKAGES", "."])
    )


@recipe("ops.prebuilt-dropped")
def prebuilt_dropped(here: Situation) -> Iterator[Fix | None]:
    """An op that was prebuilt no longer is, and will be compiled when a job first uses it.

    DeepSpeed keeps one record of the torch and accelerator for all its prebuilt ops. `dsdoctor build-ops` changed that
    record, and this op did not fit the new one.
    """
    yield precompile(here, "Where they can be built, build them again")


@recipe("ops.prebuild-unsupported")
def prebuild_unsupported(here: Situation) -> Iterator[Fix | None]:
    """`dsdoctor build-ops` cannot build this op's device code.

    It builds C++ and CUDA ops. Those of ROCm and other accelerators need DeepSpeed's own setup.py.
    """
    yield reinstall_with_ops(
        replace(here, ops=here.ops or ("fused_adam",)), "Install DeepSpeed again, with its own precompile flags"
    )
