"""What can stand between `build-ops` and the DeepSpeed that it installs into."""

from collections.abc import Iterator
from dataclasses import replace
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes import manual, safe
from ._pip import reinstall
from ._precompiling import build_ops, precompile, reinstall_with_ops


@recipe("ops.install-not-writable")
def install_not_writable(here: Situation) -> Iterator[Fix]:
    """The environment is read-only, or DeepSpeed runs from a checkout. A wheel takes the ops to where they can go."""
    yield safe(
        "Make a wheel with the ops, to install in an environment of your own", build_ops(here, "--wheel", "dist")
    )


@recipe("ops.install-changed")
def install_changed(here: Situation) -> Iterator[Fix]:
    """A file that build-ops wrote or kept has changed, so restoring the original could lose someone's work."""
    yield reinstall(here, "deepspeed")


@recipe("ops.install-failed")
def install_failed(here: Situation) -> Iterator[Fix]:
    """The ops were built, but could not be written. DeepSpeed works as before, and the builds are in the cache."""
    yield manual(
        "Make room, or mend what the message names", join(["df", "-h", here.site_packages or "SITE_PACKAGES", "."])
    )


@recipe("ops.prebuilt-dropped")
def prebuilt_dropped(here: Situation) -> Iterator[Fix | None]:
    """All prebuilt ops share one record of torch and accelerator. One that no longer fits it goes back to JIT."""
    yield precompile(here, "Where they can be built, build them again")


@recipe("ops.prebuild-unsupported")
def prebuild_unsupported(here: Situation) -> Iterator[Fix | None]:
    """build-ops builds C++ and CUDA ops. Those of ROCm and other accelerators need DeepSpeed's own setup.py."""
    yield reinstall_with_ops(
        replace(here, ops=here.ops or ("fused_adam",)), "Install DeepSpeed again, with its own precompile flags"
    )
