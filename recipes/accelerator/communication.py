"""What goes wrong when ranks communicate through NCCL."""

from dsdoctor.actions import SetVariable
from dsdoctor.findings import manual, safe
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from .._fixes.commands import again, unset


@recipe("nccl.socket-interface")
def socket_interface(situation: Situation) -> Fixes:
    """NCCL or gloo uses a network interface that does not exist here, or that does not reach the other ranks.

    NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME was copied from a machine whose interfaces have other names. If neither is
    set, the library chose the wrong one of several interfaces.
    """
    details = situation.details
    variable = details.variable or "NCCL_SOCKET_IFNAME"
    if not details.address:
        title = f"On a single node, unset {variable}, so that the interface is chosen automatically"
        yield manual(title, *unset(variable)) if details.several_nodes else safe(title, *unset(variable))
    title = f"With several nodes, set {variable} to the interface that reaches the others. To list the interfaces"
    yield manual(title, "ip -brief address")


@recipe("nccl.timeout")
def timeout(situation: Situation) -> Fixes:
    """The ranks waited in a collective operation until it timed out.

    One rank never reached the operation. It spent too long preparing data or saving, had fewer batches, or crashed.
    """
    title = "Prepare the data before the job. If one rank really needs that long, give the Trainer more seconds"
    yield manual(title, "--ddp_timeout 7200")
    yield manual("While the job hangs, find the slow rank by running this for each rank", "py-spy dump --pid PID")
    yield manual("Test the network between the ranks", again(situation, command="smoke"))


@recipe("nccl.p2p-broken")
def p2p_broken(situation: Situation) -> Fixes:
    """NCCL hangs or fails when it sends data directly from one GPU to another.

    GeForce 40 cards, and machines with PCI ACS or an IOMMU, can report direct links that do not work.
    """
    if names := situation.details.variables:
        title = "Send data through the host's memory, as accelerate requires"
        yield safe(title, *(SetVariable(name, "1") for name in names))
        return
    title = "If the GPUs have no NVLink, send data through the host's memory"
    yield manual(title, SetVariable("NCCL_P2P_DISABLE", "1"))
    title = "Ask the administrator to turn PCI ACS off. Send them the output of"
    yield manual(title, "nvidia-smi topo -m", "lspci -vv | grep ACSCtl")


@recipe("nccl.duplicate-gpu")
def duplicate_gpu(situation: Situation) -> Fixes:
    """Two ranks use the same GPU, which NCCL rejects.

    The script uses a fixed device, such as cuda:0, or there are more ranks than GPUs.
    """
    yield manual("Let each rank select its own GPU", 'torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))')
    search = "grep -rnE 'CUDA_VISIBLE_DEVICES|cuda:0' --include='*.py' ."
    yield manual("Remove any fixed device from the code. To find them", search)
