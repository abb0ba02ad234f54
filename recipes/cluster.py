"""What goes wrong between ranks and between nodes."""

from collections.abc import Iterator
from shlex import join, quote

from dsdoctor.actions import forwarding
from dsdoctor.findings import Fix
from dsdoctor.knowledge.launchers import BEAR_ON_RANKS, DEFAULT_PORT
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.commands import export
from ._fixes.grades import confirm, manual, safe
from ._fixes.shared import LAUNCH_ON_EACH_NODE


@recipe("nccl.timeout")
def timeout(here: Situation) -> Iterator[Fix]:
    """The ranks waited in a collective operation until its time ran out.

    One of them never reached it: it prepared data or saved for too long, had fewer batches, or died.
    """
    yield manual("While it hangs, see where each rank is; prepare data before the job", "py-spy dump --pid PID")
    yield manual("If one rank's work really takes that long, give the Trainer more seconds", "--ddp_timeout 7200")
    yield manual("Rule out the network", "dsdoctor smoke -- COMMAND")


@recipe("nccl.p2p-broken")
def p2p_broken(here: Situation) -> Iterator[Fix]:
    """NCCL hangs or fails when it sends directly from one GPU to another.

    GeForce 40 cards, and machines with PCI ACS or an IOMMU, can claim direct links that do not work.
    """
    if names := here["variables"].split():
        yield safe("Send through the host's memory, as accelerate demands", *(export(name, "1") for name in names))
        return
    yield manual("Unless the GPUs have NVLink, send through the host's memory", "export NCCL_P2P_DISABLE=1")
    yield manual(
        "Show the administrator the links, and whether ACS is on", "nvidia-smi topo -m", "lspci -vv | grep ACSCtl"
    )


@recipe("nccl.duplicate-gpu")
def duplicate_gpu(here: Situation) -> Iterator[Fix]:
    """Two ranks use the same GPU, which NCCL refuses.

    The script fixes its device, as with cuda:0, or there are more ranks than GPUs.
    """
    yield manual("Let each rank choose its own", 'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))')
    yield manual("Find where a device is fixed", "grep -rnE 'CUDA_VISIBLE_DEVICES|cuda:0' --include='*.py' .")


@recipe("launch.ssh-failed")
def ssh_failed(here: Situation) -> Iterator[Fix]:
    """A host of the hostfile cannot be logged in to over ssh.

    The deepspeed launcher logs in to every one, its own included, and cannot answer a prompt for a password or a host
    key.
    """
    host = quote(here["host"] or "HOST")
    yield manual(
        "Give it your key, accept its host key, and try it",
        f"ssh-copy-id -- {host}",
        f"ssh -o BatchMode=yes -- {host} true",
    )
    yield manual("On one node, leave the hostfile out", "deepspeed --num_gpus N ...")
    yield LAUNCH_ON_EACH_NODE


@recipe("launch.master-unreachable")
def master_unreachable(here: Situation) -> Iterator[Fix]:
    """A node cannot connect to the first node, where the ranks meet.

    --master_addr is an address that it cannot reach, a firewall blocks --master_port, or the first rank has not
    started.
    """
    target = (here["address"] or "MASTER", here["port"] or str(DEFAULT_PORT))
    yield manual(
        "While the job waits, try it from another node; have that port opened", join(["nc", "-zvw5", "--", *target])
    )
    yield manual("Name an address of the first node that the others reach, as --master_addr", "ip -brief address")


@recipe("launch.node-env-differs")
def node_env_differs(here: Situation) -> Iterator[Fix]:
    """A node lacks the job's interpreter or files, or has other versions of them than the rest.

    The launcher copies nothing: it runs the first node's interpreter, in the first node's folder, by the same paths on
    every node.
    """
    host = here["host"] or "each node"
    if here["path"] or here.is_from_log:
        yield manual(
            f"Use the same paths on {host}, until this works there",
            join(["ls", "-ld", "--", here["path"] or here.python]),
        )
    else:
        yield manual(
            f"Make {host} the same as the others; for all that differs, save a report on each",
            "dsdoctor diff A.json B.json",
        )
    yield manual("Run without it", "dsdoctor check --hostfile FILE --good-hosts good-hosts")


@recipe("cluster.node-hangs")
def node_hangs(here: Situation) -> Iterator[Fix]:
    """A node accepts the connection and then does not answer: a stalled home folder or login script, or a sick host."""
    yield manual("Run without it", "dsdoctor check --hostfile FILE --good-hosts good-hosts")
    yield manual("See where it stops", join(["timeout", "60", "ssh", "-v", "--", here.word("host"), "true"]))


@recipe("cluster.srun-failed")
def srun_failed(here: Situation) -> Iterator[Fix]:
    """Slurm cannot start a step on a node of the allocation.

    The node is down, or another step holds its resources. srun's own message says which.
    """
    host = here.word("host")
    yield manual(
        "Ask for nodes again without it, and show the administrator",
        join(["sbatch", f"--exclude={host}", "..."]),
        join(["scontrol", "show", "node", host]),
    )


@recipe("cluster.env-file-invalid")
def env_file_invalid(here: Situation) -> Iterator[Fix]:
    """A line of .deepspeed_env stops the deepspeed launcher.

    That file lists the variables to pass to other nodes. Every line must be NAME=VALUE, with no blank line and no
    comment.
    """
    yield manual(
        "Remove the others", join(["sed", "-i", r"/^\(export \)*[A-Za-z_0-9]* *=/!d", "--", here.word("file")])
    )


@recipe("cluster.variables-not-forwarded")
def variables_not_forwarded(here: Situation) -> Iterator[Fix]:
    """A variable that is set here will not reach the ranks on other nodes.

    Over ssh, the deepspeed launcher passes on only a few kinds, such as NCCL_ and PYTHON variables, and those in
    .deepspeed_env. It does not read dsdoctor.env.
    """
    variables = {name: value for name, value in here.values.items() if name in BEAR_ON_RANKS} or {"NAME": "VALUE"}
    yield confirm("Pass them on", *(forwarding(name, value) for name, value in variables.items()))


@recipe("cluster.name-is-loopback")
def name_is_loopback(here: Situation) -> Iterator[Fix]:
    """A node's own name resolves to a loopback address, so ranks on other nodes cannot connect to it.

    Debian and Ubuntu map that name to 127.0.1.1 in /etc/hosts, and gloo offers the others whatever it resolves to.
    """
    yield manual(
        "Name the interface that reaches the others", "ip -brief address", forwarding("GLOO_SOCKET_IFNAME", "INTERFACE")
    )


@recipe("cluster.node-slow")
def node_slow(here: Situation) -> Iterator[Fix]:
    """One node's links are much slower than the others', and every collective waits for it."""
    yield manual("Leave it out", join(["deepspeed", "--exclude", here.word("host"), "..."]))
    yield manual("Show the administrator its link's speed and errors", "ip -s link", "ibstat")
