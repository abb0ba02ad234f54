"""How the tiny job of `dsdoctor smoke` can fail."""

from dsdoctor.findings import manual
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import again


@recipe("smoke.failed")
def smoke_failed(situation: Situation) -> Fixes:
    """The tiny job of `dsdoctor smoke` stopped with an error, so the real job would stop too."""
    yield manual("Fix the first error in the ranks' output. To show it", again(situation, "-v", command="smoke"))


@recipe("smoke.hung")
def smoke_hung(situation: Situation) -> Fixes:
    """A stage of `dsdoctor smoke` made no progress. The evidence shows where each rank was waiting."""
    if situation.gpus and not situation.details.at_import:
        command = f"NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO {again(situation, '-v', command='smoke')}"
        yield manual("Try again without direct links between the GPUs", command)
    yield manual("On a slow file system, allow more time", again(situation, "--timeout", "600", "-v", command="smoke"))


@recipe("smoke.world-size")
def smoke_world_size(situation: Situation) -> Fixes:
    """Fewer or more ranks connected than the job was given, so it would not train on its machines as intended."""
    title = "Make the launcher's flags match the job's nodes and GPUs. To see how they are read"
    yield manual(title, again(situation, "-v"))
