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

from ._commands import prepend
from ._fixes import manual, safe
from ._pip import install
from ._shared import LAUNCH_ON_EACH_NODE, remove_byte_order_mark
from ._system_packages import system_packages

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
    """The entry script is not there, seen from the job's working folder."""
    yield manual(
        "Find it, and start the job from that folder", join(["find", ".", "-name", os.path.basename(here.word("path"))])
    )


@recipe("launch.bad-arguments")
def bad_arguments(here: Situation) -> Iterator[Fix]:
    """The launcher refuses its own flags. An empty variable often leaves a flag without its value."""
    yield manual("Compare them with the flags that it takes", f"{_launcher(here)} --help")


@recipe("launch.accelerate-config")
def accelerate_config(here: Situation) -> Iterator[Fix]:
    """accelerate cannot use its YAML. With deepspeed_config_file, precision and ZeRO settings belong in that file."""
    place = f"line {here['line']} of " if here["line"] not in ("", "0") else ""
    yield manual(
        f"Correct {place}the YAML, or write a new one",
        join(["accelerate", "config", "--config_file", here.word("file")]),
    )


@recipe("launch.include-visible-devices")
def include_visible_devices(here: Situation) -> Iterator[Fix]:
    """--include counts the machine's devices from 0, and the launcher then overwrites CUDA_VISIBLE_DEVICES."""
    if here["visible"]:
        yield manual(
            "Name the devices once, in place of both", _with_flag(here, "--include", f"localhost:{here['visible']}")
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
    """Each rank takes the GPU of its own number, so there must be as many GPUs."""
    flag = ranks_flag(here["launcher"] or "deepspeed")
    yield manual("Start one rank for each GPU", _with_flag(here, flag, here["ranks"] or "N"))


@recipe("launch.port-in-use")
def port_in_use(here: Situation) -> Iterator[Fix]:
    """Another job, or a rank left over from one, holds the port. The launcher does not look for another."""
    free = here["free"] or str(DEFAULT_PORT + (2 if here["port"] == str(DEFAULT_PORT + 1) else 1))
    if here["launcher"] == "python":
        yield manual("Choose another", f"export MASTER_PORT={quote(free)}")
    else:
        flag = port_flag(here["launcher"])
        yield manual("Choose another, before the script's name", _with_flag(here, flag, free))
    yield manual("See who holds it", join(["ss", "-ltnp", f"sport = :{here.word('port')}"]))


@recipe("launch.local-rank-arg")
def local_rank_arg(here: Situation) -> Iterator[Fix]:
    """The launcher adds a rank flag to the script's arguments. torch 2 spells it with a dash."""
    flag = "--use_env" if here["launcher"] == "torch.distributed.launch" else "--no_local_rank"
    yield manual("Stop the launcher from adding it; ranks still get LOCAL_RANK", _with_flag(here, flag))
    yield manual("Accept it in the script", 'parser.add_argument("--local_rank", "--local-rank", type=int, default=-1)')


@recipe("launch.flag-after-script")
def flag_after_script(here: Situation) -> Iterator[Fix]:
    """Everything after the script's name belongs to the script."""
    flags = [word for flag in (here["flags"] or "--FLAG").split() for word in (flag, "VALUE")]
    yield manual("Move it before the script", _with_flag(here, *flags, here["script"] or "SCRIPT"))


@recipe("launch.argument-unknown")
def argument_unknown(here: Situation) -> Iterator[Fix]:
    """The script's parser stops at an argument that it does not declare, or at a value that it does not take."""
    yield manual("Compare the arguments with those that it takes", join([here.python, here.word("script"), "--help"]))


@recipe("launch.mpi4py-missing")
def mpi4py_missing(here: Situation) -> Iterator[Fix]:
    """Started without a launcher, DeepSpeed asks MPI for its rank."""
    if here["mpi"]:
        yield install(here, "Install mpi4py, through which it reads mpirun's ranks", "mpi4py")
    yield manual(
        "Start it through a launcher", join(["deepspeed", "--no_local_rank", here["script"] or "SCRIPT", "..."])
    )
    variables = " ".join(f"{name}={value}" for name, value in variables_of_a_lone_rank().items())
    yield manual("For one process, set what a launcher would", f"export {variables}")


@recipe("launch.hostfile-invalid")
def hostfile_invalid(here: Situation) -> Iterator[Fix]:
    """Each line of a hostfile is `name slots=N`, with every name once."""
    if here["kind"] == "bom":
        yield remove_byte_order_mark(here)
    yield manual("Write each host once, in this form", "node1 slots=8")


@recipe("launch.fewer-nodes")
def fewer_nodes(here: Situation) -> Iterator[Fix]:
    """A launcher uses only the nodes that it is told of, and ends without an error."""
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
    """The deepspeed launcher reaches other nodes with pdsh, which pip does not install."""
    yield system_packages(here, "pdsh", "pdsh", "pdsh pdsh-rcmd-ssh")
    yield LAUNCH_ON_EACH_NODE
