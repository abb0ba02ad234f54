"""The launch script, and what could not be determined by reading it."""

from shlex import join

from dsdoctor.findings import Proposal, manual
from dsdoctor.knowledge.deepspeed import USUAL_OPTIMIZER_OPS
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import again


def _from_inside(situation: Situation) -> Proposal:
    # The user's own line, whose variables and quotes mean the same again in the same place.
    command = situation.details.command or "deepspeed train.py ..."
    return manual("Add this line to the script, just before the launch", f"dsdoctor check -- {command} || exit")


@recipe("job.not-judged")
def not_judged(situation: Situation) -> Fixes:
    """Part of the job's environment cannot be checked from here.

    The job runs on another machine or in a container, or its script first loads modules or activates an environment.
    dsdoctor reads a script, and never runs it.
    """
    if situation.details.flag:
        yield manual("Add this option, followed by the path of the job's config", situation.details.flag)
    else:
        yield _from_inside(situation)


@recipe("job.value-unknown")
def value_unknown(situation: Situation) -> Fixes:
    """Part of the launch command cannot be determined by reading the script, so what depends on it is not checked.

    That part comes from a program's output, or from shell syntax that dsdoctor does not follow.
    """
    yield _from_inside(situation)


@recipe("job.script-exits")
def script_exits(situation: Situation) -> Fixes:
    """The launch script exits before it reaches its launch command.

    With the arguments and variables that dsdoctor was given, the script takes a branch that ends it. Often that branch
    prints the script's usage.
    """
    command = join(["dsdoctor", "check", "--script", situation.details.file or "train.sh", "--"])
    yield manual("Give the script the arguments that it expects, after the two dashes", f"{command} ...")


@recipe("job.script-stops")
def script_stops(situation: Situation) -> Fixes:
    """The shell stops before the script reaches its launch command.

    The script has a syntax error, or uses an unset variable under `set -u`, or a command fails under `set -e`. `sh` is
    often not bash, and rejects arrays and other bash syntax.
    """
    yield manual("Correct that line, and check the script again", again(situation))


@recipe("job.command-fails")
def command_fails(situation: Situation) -> Fixes:
    """A `cd` or a `source` in the launch script names a path that does not exist.

    The shell continues in the same folder and environment, and dsdoctor checks the job there.
    """
    command = situation.details.command or "cd ..."
    yield manual("Correct the path in this command, or start from the folder that the script expects", command)


@recipe("job.script-line-ends")
def script_line_ends(situation: Situation) -> Fixes:
    """The lines of the launch script end in CR LF, for example because it was saved on Windows.

    bash keeps each CR as part of a word, a backslash no longer continues a line, and sbatch rejects the file.
    """
    command = join(["sed", "-i", r"s/\r$//", "--", situation.details.file or "train.sh"])
    yield manual("Change the line ends to LF", command)


@recipe("job.optimizer-unknown")
def optimizer_unknown(situation: Situation) -> Fixes:
    """dsdoctor could not determine the job's optimizer from its config or its entry script.

    The optimizer decides which ops a job compiles. So a fault in cpu_adam or fused_adam is then only a warning.
    """
    title = "To make a fault in either op block the job, name the ops"
    yield manual(title, again(situation, "--ops", ",".join(USUAL_OPTIMIZER_OPS)))
