"""The launch command. These are changes to the user's own command and scripts, so they are only shown."""

import os
from collections.abc import Iterator
from shlex import join, quote

from dsdoctor.findings import Fix
from dsdoctor.knowledge.launchers import (
    DEFAULT_PORT,
    package_of,
    port_flag,
    ranks_flag,
    variables_of_a_lone_rank,
)
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from .._fixes.commands import prepend
from .._fixes.grades import manual, safe
from .._fixes.packages import install
from .._fixes.shared import LAUNCH_ON_EACH_NODE, remove_byte_order_mark
from .._fixes.system_packages import system_packages

SPELT = {
    "torch.distributed.launch": "python -m torch.distributed.launch",
    "accelerate": "accelerate launch",
    "": "deepspeed",
}


def _launcher(here: Situation) -> str:
    return SPELT.get(here["launcher"], here["launcher"])


def _with_flag(here: Situation, *flag: str) -> str:
    return f"{_launcher(here)} {join(flag)} ..."


@recipe("launch.command-not-found")
def command_not_found(here: Situation) -> Iterator[Fix]:
    """The shell will not find the launcher, usually because its environment is not activated."""
    package = package_of(here["program"])
    if here.is_from_log:
        yield manual("Activate the job's environment in the script that starts it", ". ENVIRONMENT/bin/activate")
    elif package and here.versions and not here.version(package):
        yield install(here, f"Install {package}", package)
    elif package or here["program"].startswith("python"):
        yield safe("Put the environment's programs on PATH", prepend("PATH", os.path.dirname(here.python) or "."))
    yield manual("See what the shell finds", join(["type", "-a", "--", here.word("program")]))


@recipe("launch.script-not-found")
def script_not_found(here: Situation) -> Iterator[Fix]:
    """The training script that the command names does not exist.

    A relative path is taken from the job's working folder, which need not be that of the launch script.
    """
    yield manual(
        "Find it, and start the job from that folder", join(["find", ".", "-name", os.path.basename(here.word("path"))])
    )


@recipe("launch.script-syntax")
def script_syntax(here: Situation) -> Iterator[Fix]:
    """The training script has a syntax error, or uses syntax of a later Python than the job's."""
    yield manual("See the line, and correct it", join([here.python, "-m", "py_compile", here.word("path")]))


@recipe("launch.bad-arguments")
def bad_arguments(here: Situation) -> Iterator[Fix]:
    """The launcher refuses its own flags. An empty variable often leaves a flag without its value."""
    yield manual("Compare them with the flags that it takes", f"{_launcher(here)} --help")


@recipe("launch.accelerate-config")
def accelerate_config(here: Situation) -> Iterator[Fix]:
    """accelerate cannot use its YAML config: the file is missing or malformed, or its settings conflict.

    With deepspeed_config_file, the precision and ZeRO settings belong in that file and are refused in the YAML.
    """
    place = f"line {here['line']} of " if here["line"] not in ("", "0") else ""
    yield manual(
        f"Correct {place}the YAML, or write a new one",
        join(["accelerate", "config", "--config_file", here.word("file")]),
    )


@recipe("launch.include-visible-devices")
def include_visible_devices(here: Situation) -> Iterator[Fix]:
    """The deepspeed launcher refuses the choice of devices, or uses others than were meant.

    --include counts all of the machine's devices from 0. With it, --exclude or --num_gpus, the launcher discards
    CUDA_VISIBLE_DEVICES and sets its own.
    """
    if here["visible"]:
        yield manual(
            "Name the devices with this flag, and leave CUDA_VISIBLE_DEVICES unset",
            _with_flag(here, "--include", f"localhost:{here['visible']}"),
        )
    elif here["ranks"]:
        yield manual("Ask for a number of ranks instead", _with_flag(here, "--num_gpus", here["ranks"]))
    else:
        yield manual(
            "Use one way to choose devices, with slots that the host has",
            _with_flag(here, "--include", "localhost:0,1"),
        )


@recipe("launch.too-many-ranks")
def too_many_ranks(here: Situation) -> Iterator[Fix]:
    """The launcher starts more ranks on a node than the node has GPUs for the job.

    Each rank takes the GPU of its own number, so the last ones ask for a device that does not exist.
    """
    flag = ranks_flag(here["launcher"] or "deepspeed")
    yield manual("Start one rank for each GPU", _with_flag(here, flag, here["ranks"] or "N"))


@recipe("launch.port-in-use")
def port_in_use(here: Situation) -> Iterator[Fix]:
    """The first rank cannot listen on the port on which the ranks meet.

    Usually another job, or a rank left over from one, holds it: every job takes the same port unless it is given
    another.
    """
    free = here["free"] or str(DEFAULT_PORT + (2 if here["port"] == str(DEFAULT_PORT + 1) else 1))
    if here["launcher"] == "python":
        yield manual("Choose another", f"export MASTER_PORT={quote(free)}")
    else:
        flag = port_flag(here["launcher"])
        yield manual("Choose another, before the script's name", _with_flag(here, flag, free))
    yield manual("See who holds it", join(["ss", "-ltnp", f"sport = :{here.word('port')}"]))


@recipe("launch.local-rank-arg")
def local_rank_arg(here: Situation) -> Iterator[Fix]:
    """The launcher adds a rank flag to the script's arguments, and the script's parser refuses it.

    deepspeed adds --local_rank. From torch 2, torch.distributed.launch spells it --local-rank.
    """
    flag = "--use_env" if here["launcher"] == "torch.distributed.launch" else "--no_local_rank"
    yield manual("Stop the launcher from adding it; ranks still get LOCAL_RANK", _with_flag(here, flag))
    yield manual("Accept it in the script", 'parser.add_argument("--local_rank", "--local-rank", type=int, default=-1)')


@recipe("launch.flag-after-script")
def flag_after_script(here: Situation) -> Iterator[Fix]:
    """A flag of the launcher's, such as --master_port, comes after the script's name.

    Everything there goes to the script, so the launcher never sees the flag, and the script may refuse it.
    """
    flags = [word for flag in (here["flags"] or "--FLAG").split() for word in (flag, "VALUE")]
    yield manual("Move it before the script", _with_flag(here, *flags, here["script"] or "SCRIPT"))


@recipe("launch.argument-unknown")
def argument_unknown(here: Situation) -> Iterator[Fix]:
    """The script's parser stops at an argument that it does not declare, or at a value that it does not take."""
    yield manual("Compare the arguments with those that it takes", join([here.python, here.word("script"), "--help"]))


@recipe("launch.mpi4py-missing")
def mpi4py_missing(here: Situation) -> Iterator[Fix]:
    """DeepSpeed tries to import mpi4py, which is not installed, because nothing told it its rank.

    A launcher sets RANK, WORLD_SIZE and the like. Started without them, as by plain `python`, DeepSpeed asks MPI
    instead.
    """
    if here["mpi"]:
        yield install(here, "Install mpi4py, through which it reads mpirun's ranks", "mpi4py")
    yield manual(
        "Start it through a launcher", join(["deepspeed", "--no_local_rank", here["script"] or "SCRIPT", "..."])
    )
    variables = " ".join(f"{name}={value}" for name, value in variables_of_a_lone_rank().items())
    yield manual("For one process, set what a launcher would", f"export {variables}")


@recipe("launch.hostfile-invalid")
def hostfile_invalid(here: Situation) -> Iterator[Fix]:
    """The deepspeed launcher cannot use the hostfile.

    Each line must be `name slots=N`, with at least one host, every name once, and no byte order mark.
    """
    if here["kind"] == "bom":
        yield remove_byte_order_mark(here)
    yield manual("Write each host once, in this form", "node1 slots=8")


@recipe("launch.fewer-nodes")
def fewer_nodes(here: Situation) -> Iterator[Fix]:
    """The job would run on fewer nodes than it was given, with no error.

    A launcher uses only the nodes that it is told of. It does not read Slurm's allocation, and deepspeed falls back to
    one node when its hostfile is missing.
    """
    if here["nodes"]:
        meet = f'--rdzv_backend c10d --rdzv_endpoint "$(hostname):{DEFAULT_PORT}" --rdzv_id "$SLURM_JOB_ID"'
        yield manual(
            "Start a launcher on each node",
            f"srun --ntasks-per-node 1 torchrun --nnodes {quote(here['nodes'])} --nproc_per_node gpu {meet} ...",
        )
    yield manual(
        "Give deepspeed a hostfile that exists and lists every node", "deepspeed --hostfile /full/path/hostfile ..."
    )


@recipe("launch.pdsh-missing")
def pdsh_missing(here: Situation) -> Iterator[Fix | None]:
    """The deepspeed launcher needs pdsh to start ranks on other nodes, and none is on PATH.

    It is a system package, which pip does not install.
    """
    yield system_packages(here, "pdsh", "pdsh", "pdsh pdsh-rcmd-ssh")
    yield LAUNCH_ON_EACH_NODE
