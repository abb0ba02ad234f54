"""How the tiny job of `dsdoctor smoke` can end badly."""

from collections.abc import Iterator

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.grades import manual


@recipe("smoke.failed")
def smoke_failed(here: Situation) -> Iterator[Fix]:
    """The tiny job of `dsdoctor smoke` stopped with an error, so the real one would."""
    yield manual("Read the ranks' own output", "dsdoctor smoke -v -- COMMAND")


@recipe("smoke.hung")
def smoke_hung(here: Situation) -> Iterator[Fix]:
    """A stage of `dsdoctor smoke` made no progress. Its evidence shows where each rank was waiting."""
    if here.gpus and here["stage"] != "import":
        yield manual(
            "See whether the GPUs' direct links are at fault",
            "NCCL_P2P_DISABLE=1 NCCL_DEBUG=INFO dsdoctor smoke -v -- COMMAND",
        )
    yield manual("On a slow file system, allow longer", "dsdoctor smoke --timeout 600 -v -- COMMAND")


@recipe("smoke.world-size")
def smoke_world_size(here: Situation) -> Iterator[Fix]:
    """The ranks that met are not as many as the job was given, so it would train on part of its machines."""
    yield manual("Compare the launcher's flags with the nodes and devices that it has", "dsdoctor check -v -- COMMAND")
