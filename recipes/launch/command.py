"""The launch command. These fixes change the user's own command and scripts, so they are only shown."""

import os
from shlex import join

from dsdoctor.actions import AddToPath, SetVariable
from dsdoctor.facts.job import Launcher
from dsdoctor.findings import manual, safe
from dsdoctor.knowledge.launchers import (
    DEFAULT_PORT,
    package_of,
    port_flag,
    ranks_flag,
    variables_of_a_lone_rank,
)
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import python
from .._fixes.packages import install
from .._fixes.shared import LAUNCH_ON_EACH_NODE, remove_byte_order_mark
from .._fixes.system_packages import system_packages

AS_TYPED = {Launcher.TORCH_LAUNCH: "python -m torch.distributed.launch", Launcher.ACCELERATE: "accelerate launch"}


def _launcher(situation: Situation) -> Launcher:
    return situation.details.launcher or Launcher.DEEPSPEED


def _as_typed(situation: Situation) -> str:
    return AS_TYPED.get(_launcher(situation), _launcher(situation).value)


def _with_flag(situation: Situation, *flag: str) -> str:
    return f"{_as_typed(situation)} {join(flag)} ..."


@recipe("launch.command-not-found")
def command_not_found(situation: Situation) -> Fixes:
    """The shell will not find the launcher, usually because its environment is not activated."""
    program, folder = situation.details.program, os.path.dirname(situation.python)
    package = package_of(program)
    if package and situation.versions and not situation.version(package) and not situation.is_from_log:
        yield install(situation, f"Install {package}", package)
    elif folder and (package or program.startswith("python")):
        yield safe("Add the environment's bin folder to PATH", AddToPath("PATH", folder))
    else:
        title = "Activate the environment that has the program, or correct its name. This command must find it"
        yield manual(title, join(["command", "-v", "--", program or "deepspeed"]))


@recipe("launch.script-not-found")
def script_not_found(situation: Situation) -> Fixes:
    """The training script that the command names does not exist.

    A relative path starts from the job's working folder, which may not be the folder of the launch script.
    """
    search = join(["find", ".", "-name", os.path.basename(situation.details.path) or "*.py"])
    yield manual("Correct the path, or start the job from the script's folder. To search for the script", search)


@recipe("launch.script-syntax")
def script_syntax(situation: Situation) -> Fixes:
    """The training script has a syntax error, or uses syntax from a later Python than the job's."""
    test = python(situation, "-m", "py_compile", situation.details.path or "SCRIPT")
    yield manual("Correct that line. This command passes when the script compiles", test)


@recipe("launch.bad-arguments")
def bad_arguments(situation: Situation) -> Fixes:
    """The launcher rejects its own flags. Often an empty variable leaves a flag without its value."""
    if situation.details.rename:
        yield manual("Change the flag to", situation.details.rename)
    yield manual("Correct the launcher's flags. To list the flags that it accepts", f"{_as_typed(situation)} --help")


@recipe("launch.accelerate-config")
def accelerate_config(situation: Situation) -> Fixes:
    """accelerate cannot use its YAML config: the file is missing or malformed, or its settings conflict.

    With deepspeed_config_file, the precision and ZeRO settings belong in that file, and accelerate rejects them in the
    YAML.
    """
    details = situation.details
    place = f"line {details.line} of the YAML" if details.line else "the YAML"
    options = ["--config_file", details.file] if details.file else []
    yield manual(f"Correct {place}, or write a new file with", join(["accelerate", "config", *options]))


@recipe("launch.include-visible-devices")
def include_visible_devices(situation: Situation) -> Fixes:
    """The deepspeed launcher rejects the choice of GPUs, or uses other GPUs than you meant.

    --include counts all of the machine's GPUs, starting from 0. With --include, --exclude or --num_gpus, the launcher
    ignores CUDA_VISIBLE_DEVICES and sets its own value.
    """
    details = situation.details
    if details.visible:
        flag = _with_flag(situation, "--include", f"localhost:{details.visible}")
        yield manual("Choose the GPUs with this flag, and leave CUDA_VISIBLE_DEVICES unset", flag)
    elif details.ranks:
        yield manual("Give a number of ranks instead", _with_flag(situation, "--num_gpus", str(details.ranks)))
    else:
        flag = _with_flag(situation, "--include", "localhost:0")
        yield manual("Choose the GPUs in one way only, and use slots that the host has. For example", flag)


@recipe("launch.too-many-ranks")
def too_many_ranks(situation: Situation) -> Fixes:
    """The launcher starts more ranks on a node than the job has GPUs there.

    Each rank uses the GPU with its own number, so the last ranks ask for a GPU that does not exist.
    """
    details = situation.details
    if details.flag:
        yield manual("Start one rank for each GPU, with", details.flag)
    elif details.ranks:
        flag = _with_flag(situation, ranks_flag(_launcher(situation)), str(details.ranks))
        yield manual("Start one rank for each GPU", flag)
    else:
        title = f"Set {ranks_flag(_launcher(situation))} to the number of GPUs that the job has. To count them"
        yield manual(title, python(situation, "-c", "import torch; print(torch.cuda.device_count())"))


@recipe("launch.port-in-use")
def port_in_use(situation: Situation) -> Fixes:
    """The first rank cannot listen on the rendezvous port.

    Usually another job holds the port, or a rank that is left from an earlier job. Every job uses the same port by
    default.
    """
    port = situation.details.port or DEFAULT_PORT
    free = str(situation.details.free_port or DEFAULT_PORT + (2 if port == DEFAULT_PORT + 1 else 1))
    if _launcher(situation) is Launcher.PYTHON:
        yield manual("Use another port", SetVariable("MASTER_PORT", free))
    else:
        flag = _with_flag(situation, port_flag(_launcher(situation)), free)
        yield manual("Use another port. Put the flag before the script's name", flag)
    yield manual("End the process that holds the port, if it is yours. To find it", f"ss -ltnp 'sport = :{port}'")


@recipe("launch.local-rank-arg")
def local_rank_arg(situation: Situation) -> Fixes:
    """The launcher adds a rank flag to the script's arguments, and the script's parser rejects it.

    deepspeed adds --local_rank. From torch 2, torch.distributed.launch spells it --local-rank.
    """
    flag = "--use_env" if _launcher(situation) is Launcher.TORCH_LAUNCH else "--no_local_rank"
    yield manual("Stop the launcher from adding the flag. Ranks still get LOCAL_RANK", _with_flag(situation, flag))
    declaration = 'parser.add_argument("--local_rank", "--local-rank", type=int, default=-1)'
    yield manual("Accept the flag in the script", declaration)


@recipe("launch.flag-after-script")
def flag_after_script(situation: Situation) -> Fixes:
    """One of the launcher's flags, such as --master_port, comes after the script's name.

    Everything after the name goes to the script. The launcher never sees the flag, and the script may reject it.
    """
    words = situation.details.words or ("--master_port", str(DEFAULT_PORT + 1))
    command = _with_flag(situation, *words, situation.details.script or "train.py")
    yield manual("Move the flag before the script's name", command)


@recipe("launch.argument-unknown")
def argument_unknown(situation: Situation) -> Fixes:
    """The script's parser stops at an argument that it does not declare, or at a value that it does not accept."""
    if situation.details.rename:
        yield manual("Change the argument to", situation.details.rename)
    usage = python(situation, situation.details.script or "SCRIPT", "--help")
    yield manual("Correct or remove the argument. To list the arguments that the script accepts", usage)


@recipe("launch.mpi4py-missing")
def mpi4py_missing(situation: Situation) -> Fixes:
    """DeepSpeed tries to import mpi4py, which is not installed, because nothing told it its rank.

    A launcher sets RANK, WORLD_SIZE and similar variables. Without them, as under plain `python`, DeepSpeed asks MPI.
    """
    if situation.details.uses_mpi:
        yield install(situation, "Install mpi4py, so that DeepSpeed can read the ranks from mpirun", "mpi4py")
    command = join(["deepspeed", "--no_local_rank", situation.details.script or "train.py"])
    yield manual("Start the script with a launcher", f"{command} ...")
    variables = " ".join(f"{name}={value}" for name, value in variables_of_a_lone_rank().items())
    yield manual("For a single process, set the variables that a launcher would set", f"export {variables}")


@recipe("launch.hostfile-invalid")
def hostfile_invalid(situation: Situation) -> Fixes:
    """The deepspeed launcher cannot use the hostfile.

    Each line must be `name slots=N`. The file needs at least one host, each name only once, and no byte order mark.
    """
    if situation.details.has_byte_order_mark:
        yield remove_byte_order_mark(situation)
    yield manual("Write each host once, in this form", "node1 slots=8")


@recipe("launch.fewer-nodes")
def fewer_nodes(situation: Situation) -> Fixes:
    """The job would run on fewer nodes than it was given, and no error would appear.

    A launcher uses only the nodes that it is told about. It does not read Slurm's allocation, and deepspeed falls back
    to one node when its hostfile is missing.
    """
    if nodes := situation.details.nodes:
        meet = f'--rdzv_backend c10d --rdzv_endpoint "$(hostname):{DEFAULT_PORT}" --rdzv_id "$SLURM_JOB_ID"'
        command = f"srun --ntasks-per-node 1 torchrun --nnodes {nodes} --nproc_per_node gpu {meet} ..."
        yield manual("Start a launcher on each node", command)
    hostfile = situation.details.file or "the file that --hostfile names"
    yield manual(f"List every node in {hostfile}, in this form", "node1 slots=8")


@recipe("launch.pdsh-missing")
def pdsh_missing(situation: Situation) -> Fixes:
    """The deepspeed launcher needs pdsh to start ranks on other nodes, and pdsh is not on PATH.

    It is a system package, which pip does not install.
    """
    yield system_packages(situation, "pdsh", "pdsh", "pdsh pdsh-rcmd-ssh")
    yield LAUNCH_ON_EACH_NODE
