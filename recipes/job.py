"""The launch script, and what could not be learnt by reading it."""

from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.deepspeed import USUAL_OPTIMIZER_OPS
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.grades import manual


def _from_inside(here: Situation) -> Fix:
    # The user's own line, whose variables and quotes mean the same again in the same place.
    return manual(
        "Put this in the script, just before the launch", f"dsdoctor check -- {here['command'] or 'COMMAND'} || exit"
    )


@recipe("job.not-judged")
def not_judged(here: Situation) -> Iterator[Fix]:
    """Part of the job's environment cannot be judged from here.

    The job runs on another machine or in a container, or its script first loads modules or activates an environment.
    dsdoctor reads a script and never runs it.
    """
    yield _from_inside(here)


@recipe("job.value-unknown")
def value_unknown(here: Situation) -> Iterator[Fix]:
    """Part of the launch command cannot be known by reading the script, so what follows from it is not judged.

    It comes from a program's output, or from syntax that dsdoctor does not follow.
    """
    yield _from_inside(here)
    yield manual("Give the number of ranks", "dsdoctor check --ranks N --script FILE")


@recipe("job.script-exits")
def script_exits(here: Situation) -> Iterator[Fix]:
    """The launch script exits before it reaches its launch command.

    With the arguments and variables that dsdoctor was given, it takes a branch that ends it, often one that prints its
    usage.
    """
    yield manual("Give the arguments that the script expects", "dsdoctor check --script FILE -- ARGUMENTS")


@recipe("job.script-stops")
def script_stops(here: Situation) -> Iterator[Fix]:
    """The shell stops before the script reaches its launch command.

    The script has a syntax error, or uses a variable that is not set under `set -u`, or a command fails under `set -e`.
    `sh` is often not bash, and refuses arrays and other syntax of bash's.
    """
    yield manual(
        "Correct that line, and read the script again", join(["dsdoctor", "check", "--script", here.word("file")])
    )


@recipe("job.command-fails")
def command_fails(here: Situation) -> Iterator[Fix]:
    """A `cd` or a `source` in the launch script names a path that does not exist.

    The shell goes on in the same folder and environment, and the job is judged there.
    """
    yield manual("Correct the path, or start from the folder that the script expects", "cd FOLDER")


@recipe("job.script-line-ends")
def script_line_ends(here: Situation) -> Iterator[Fix]:
    """The launch script's lines end in CR LF, as when it was saved on Windows.

    bash keeps each CR as part of a word, a backslash no longer continues a line, and sbatch refuses the file.
    """
    yield manual("Change them to LF", join(["sed", "-i", r"s/\r$//", "--", here.word("file")]))


@recipe("job.optimizer-unknown")
def optimizer_unknown(here: Situation) -> Iterator[Fix]:
    """dsdoctor could not learn the job's optimizer from its config or its entry script.

    The ops that a job compiles follow from its optimizer, so a fault in cpu_adam or fused_adam is then only a warning.
    """
    ops = ",".join(USUAL_OPTIMIZER_OPS)
    yield manual("Let a fault in either op block the job", f"dsdoctor check --ops {ops} -- COMMAND")
