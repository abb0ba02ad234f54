"""The launch script, and what could not be learnt by reading it."""

from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import USUAL_OPTIMIZER_OPS
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes import manual


def _from_inside(here: Situation) -> Fix:
    # The user's own line, whose variables and quotes mean the same again in the same place.
    return manual(
        "Put this in the script, just before the launch", f"dsdoctor check -- {here['command'] or 'COMMAND'} || exit"
    )


@recipe("job.not-judged")
def not_judged(here: Situation) -> Iterator[Fix]:
    """The job runs on another machine, or after modules and activations that dsdoctor will not run."""
    yield _from_inside(here)


@recipe("job.value-unknown")
def value_unknown(here: Situation) -> Iterator[Fix]:
    """Part of the launch command comes from a program's output, or from syntax that dsdoctor does not follow."""
    yield _from_inside(here)
    yield manual("Give the number of ranks", "dsdoctor check --ranks N --script FILE")


@recipe("job.script-exits")
def script_exits(here: Situation) -> Iterator[Fix]:
    """With these arguments and variables, the script stops before it launches anything."""
    yield manual("Give the arguments that the script expects", "dsdoctor check --script FILE -- ARGUMENTS")


@recipe("job.script-line-ends")
def script_line_ends(here: Situation) -> Iterator[Fix]:
    """The script was saved on Windows. To bash, a backslash before CR LF does not continue the line."""
    yield manual("Change them to LF", join(["sed", "-i", r"s/\r$//", "--", here.word("file")]))


@recipe("job.optimizer-unknown")
def optimizer_unknown(here: Situation) -> Iterator[Fix]:
    """The ops that a job compiles follow from its optimizer, and neither the config nor the script showed it."""
    ops = ",".join(USUAL_OPTIMIZER_OPS)
    yield manual("Let a fault in either op block the job", f"dsdoctor check --ops {ops} -- COMMAND")
