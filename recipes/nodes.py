"""What goes wrong between ranks and between nodes."""

from collections.abc import Iterator
from shlex import join, quote

from dsdoctor.findings import Fix
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._commands import manual


@recipe("nccl.timeout")
def timeout(here: Situation) -> Iterator[Fix]:
    """One rank never reached a collective: it prepared data or saved for too long, had fewer batches, or died."""
    yield manual("While it hangs, see where each rank is; prepare data before the job", "py-spy dump --pid PID")
    yield manual("If one rank's work really takes that long, give the Trainer more seconds", "--ddp_timeout 7200")
    yield manual("Rule out the network", "dsdoctor smoke -- COMMAND")


@recipe("nccl.p2p-broken")
def p2p_broken(here: Situation) -> Iterator[Fix]:
    """GeForce 40 cards, and machines with ACS or an IOMMU, claim direct links between GPUs that do not work."""
    yield manual("Unless the GPUs have NVLink, send through the host's memory", "export NCCL_P2P_DISABLE=1")
    yield manual(
        "Show the administrator the links, and whether ACS is on", "nvidia-smi topo -m", "lspci -vv | grep ACSCtl"
    )


@recipe("nccl.duplicate-gpu")
def duplicate_gpu(here: Situation) -> Iterator[Fix]:
    """Each rank needs a GPU of its own. A fixed device in the script, or too many ranks, puts two on one."""
    yield manual("Let each rank choose its own", 'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))')
    yield manual("Find where a device is fixed", "grep -rnE 'CUDA_VISIBLE_DEVICES|cuda:0' --include='*.py' .")


@recipe("launch.ssh-failed")
def ssh_failed(here: Situation) -> Iterator[Fix]:
    """The deepspeed launcher logs in to every host of the hostfile, its own included, with ssh and no password."""
    host = quote(here["host"] or "HOST")
    yield manual(
        "Give it your key, accept its host key, and try it",
        f"ssh-copy-id -- {host}",
        f"ssh -o BatchMode=yes -- {host} true",
    )
    yield manual("On one node, leave the hostfile out", "deepspeed --num_gpus N ...")
    yield manual(
        "Start the launcher on each node yourself",
        "deepspeed --no_ssh --node_rank N --master_addr HOST --hostfile FILE ...",
    )


@recipe("launch.master-unreachable")
def master_unreachable(here: Situation) -> Iterator[Fix]:
    """Every node must reach the first one at --master_addr and --master_port, and every rank must start."""
    target = (here["address"] or "MASTER", here["port"] or "29500")
    yield manual(
        "While the job waits, try it from another node; have that port opened", join(["nc", "-zvw5", "--", *target])
    )
    yield manual("Name an address of the first node that the others reach, as --master_addr", "ip -brief address")


@recipe("launch.node-env-differs")
def node_env_differs(here: Situation) -> Iterator[Fix]:
    """The launcher starts the first node's interpreter, in the first node's folder, on every node."""
    yield manual(
        f"Use the same paths on {here['host'] or 'each node'}, until this works there",
        join(["ls", "-ld", "--", here["path"] or here.python]),
    )
    yield manual("Workers activate nothing, so pass on the variables", 'echo "PATH=$PATH" >> .deepspeed_env')
