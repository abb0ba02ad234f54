"""What goes wrong between nodes."""

from shlex import join, quote

from dsdoctor import actions
from dsdoctor.findings import Proposal, confirm, manual
from dsdoctor.knowledge.launchers import DEFAULT_PORT
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import again, as_manual
from ._fixes.shared import LAUNCH_ON_EACH_NODE


def _without_the_node(situation: Situation) -> Proposal:
    title = "Run without that node. This command writes a hostfile of the healthy nodes"
    return manual(title, again(situation, "--good-hosts", "good-hosts"))


@recipe("launch.ssh-failed")
def ssh_failed(situation: Situation) -> Fixes:
    """ssh cannot log in to a host in the hostfile.

    The deepspeed launcher logs in to every host, including its own. It cannot answer a prompt for a password or a host
    key.
    """
    host = quote(situation.details.host or "HOST")
    title = "Copy your key to the host, accept its host key, and test the login"
    yield manual(title, f"ssh-copy-id -- {host}", f"ssh -o BatchMode=yes -- {host} true")
    yield manual("For a job on a single node, remove this flag from the command", "--hostfile")
    yield LAUNCH_ON_EACH_NODE


@recipe("launch.master-unreachable")
def master_unreachable(situation: Situation) -> Fixes:
    """A node cannot connect to the first node, where the ranks rendezvous.

    The node cannot reach the address in --master_addr, a firewall blocks --master_port, or the first rank has not
    started.
    """
    address, port = situation.details.address or "MASTER_ADDR", situation.details.port or DEFAULT_PORT
    title = f"Ask for port {port} to be opened on the first node. While the job waits, test it from another node"
    yield manual(title, join(["nc", "-zvw5", "--", address, str(port)]))
    title = "Set --master_addr to an address of the first node that the others can reach. To list its addresses"
    yield manual(title, "ip -brief address")


@recipe("launch.node-env-differs")
def node_env_differs(situation: Situation) -> Fixes:
    """A node lacks the job's interpreter or files, or has different versions of them than the other nodes.

    The launcher copies nothing. On every node it uses the same paths for the interpreter and the working folder as on
    the first node.
    """
    host = situation.details.host or "each node"
    if situation.details.path or situation.is_from_log:
        test = join(["ls", "-ld", "--", situation.details.path or situation.python])
        yield manual(f"Put the same files at the same paths on {host}. This command must work there", test)
    else:
        title = f"Install the same versions on {host} as on the other nodes. To see every difference"
        yield manual(title, again(situation, "-v"))
    yield _without_the_node(situation)


@recipe("cluster.node-hangs")
def node_hangs(situation: Situation) -> Fixes:
    """A node accepts the connection, and then does not answer.

    Its home folder or a login script may have stalled, or the host may be unhealthy.
    """
    yield _without_the_node(situation)
    test = join(["timeout", "60", "ssh", "-v", "--", situation.details.host or "HOST", "true"])
    yield manual("Report the node to the administrator. To see where the login stops", test)


@recipe("cluster.srun-failed")
def srun_failed(situation: Situation) -> Fixes:
    """Slurm cannot start a step on one node of the allocation.

    The node is down, or another step holds its resources. srun's own message says which.
    """
    exclude = quote(f"--exclude={situation.details.host or 'HOST'}")
    yield manual(
        "Submit the job again without that node, and report the node to the administrator", f"sbatch {exclude} ..."
    )


@recipe("cluster.env-file-invalid")
def env_file_invalid(situation: Situation) -> Fixes:
    """A line of .deepspeed_env stops the deepspeed launcher.

    That file lists the variables to pass to other nodes. Every line must be NAME=VALUE. Blank lines and comments are
    not allowed.
    """
    file = situation.details.file or ".deepspeed_env"
    yield manual("Remove all other lines", join(["sed", "-i", r"/^\(export \)*[A-Za-z_0-9]* *=/!d", "--", file]))


@recipe("cluster.variables-not-forwarded")
def variables_not_forwarded(situation: Situation) -> Fixes:
    """A variable that is set here will not reach the ranks on other nodes.

    Over ssh, the deepspeed launcher passes on only a few variables, such as those that start with NCCL or PYTHON, and
    those in .deepspeed_env. It does not read dsdoctor.env.
    """
    settings = situation.details.settings or {"NAME": "VALUE"}
    lines = [actions.Forward(name, value) for name, value in settings.items()]
    fix = confirm("Add the variables to .deepspeed_env", *lines)
    yield fix if all(line.stays_text for line in lines) else as_manual(fix)


@recipe("cluster.name-is-loopback")
def name_is_loopback(situation: Situation) -> Fixes:
    """A node's own name resolves to a loopback address, so ranks on other nodes cannot connect to it.

    Debian and Ubuntu map that name to 127.0.1.1 in /etc/hosts, and gloo gives that address to the other nodes.
    """
    interface = "$(ip -o route show default | awk '{print $5; exit}')"
    command = f'echo "GLOO_SOCKET_IFNAME={interface}" >> .deepspeed_env'
    yield manual("Name the interface that reaches the other nodes. Usually it has the default route", command)


@recipe("cluster.node-slow")
def node_slow(situation: Situation) -> Fixes:
    """One node's network links are much slower than the others, and every collective operation waits for that node."""
    exclude = join(["deepspeed", "--exclude", situation.details.host or "HOST"])
    yield manual("Run without that node", f"{exclude} ...")
    yield manual("Report the node to the administrator. Send them the output of", "ip -s link", "ibstat")
