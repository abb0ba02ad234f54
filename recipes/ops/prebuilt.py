"""What can stop `build-ops` from installing ops into DeepSpeed."""

from dataclasses import replace

from dsdoctor.engine import shell
from dsdoctor.findings import manual
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.packages import reinstall
from .._fixes.precompiling import build_ops, precompile, reinstall_with_ops


@recipe("ops.install-not-writable")
def install_not_writable(situation: Situation) -> Fixes:
    """`dsdoctor build-ops` cannot put the ops into the installed DeepSpeed.

    The environment is read-only, or DeepSpeed runs from a source checkout, which build-ops does not change.
    """
    command = shell.build_ops(build_ops(situation), situation, "--wheel", "dist")
    yield manual("Build a wheel with the ops, and install it in an environment of your own", command)


@recipe("ops.install-changed")
def install_changed(situation: Situation) -> Fixes:
    """`dsdoctor build-ops` will not change this DeepSpeed, because someone changed a file that build-ops wrote there.

    Restoring the original file could destroy that person's work.
    """
    yield reinstall(situation, "deepspeed")


@recipe("ops.install-failed")
def install_failed(situation: Situation) -> Fixes:
    """`dsdoctor build-ops` could not write to DeepSpeed's folder or to the wheel, often because the disk is full.

    DeepSpeed works as before, and the built ops are in dsdoctor's cache.
    """
    command = shell.build_ops(build_ops(situation), situation)
    yield manual("Free some disk space, or fix the error in the message. Then run build-ops again", command)


@recipe("ops.prebuilt-dropped")
def prebuilt_dropped(situation: Situation) -> Fixes:
    """An op is no longer prebuilt, and will be compiled when a job first uses it.

    DeepSpeed keeps one record of the torch version and the accelerator for all its prebuilt ops. `dsdoctor build-ops`
    changed that record, and this op does not match the new record.
    """
    yield precompile(situation, "Rebuild these ops on a machine that can build them")


@recipe("ops.prebuild-unsupported")
def prebuild_unsupported(situation: Situation) -> Fixes:
    """`dsdoctor build-ops` cannot build this op's device code.

    It builds C++ and CUDA ops. The ops of ROCm and other accelerators need DeepSpeed's own setup.py.
    """
    situation = replace(situation, ops=situation.ops or ("fused_adam",))
    yield reinstall_with_ops(situation, "Reinstall DeepSpeed with its own precompile flags")
