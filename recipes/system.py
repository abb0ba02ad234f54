"""Shared memory, RAM, disk and limits: each kind of place sets them its own way."""

from collections.abc import Iterator
from shlex import join

from dsdoctor.findings import Fix
from dsdoctor.knowledge.places import container_program
from dsdoctor.plugins import recipe
from dsdoctor.situation import Situation

from ._fixes.commands import as_root
from ._fixes.grades import confirm, manual, safe
from ._fixes.shared import another_mode, move_cache


@recipe("system.shm-too-small")
def shm_too_small(here: Situation) -> Iterator[Fix]:
    """/dev/shm is too small, full or not writable.

    DataLoader workers and NCCL pass data through it, and die with a bus error when there is no room. Docker gives a
    container only 64 MiB unless it is asked for more.
    """
    if "kubernetes" in here.places:
        yield manual(
            "Mount a memory-backed volume there, in the pod's spec and its container",
            "volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]",
            "volumeMounts: [{name: shm, mountPath: /dev/shm}]",
        )
    elif "apptainer" in here.places:
        yield manual("Give the container the host's", "apptainer exec --bind /dev/shm IMAGE COMMAND")
    elif runtime := container_program(here.places):
        yield manual("Create the container again with more", f"{runtime} run --shm-size=8g IMAGE")
        yield manual("With compose, under the service", "shm_size: 8gb")
    else:
        if here.is_from_log and "slurm" not in here.places:
            yield manual("In Docker, create the container again with more", "docker run --shm-size=8g IMAGE")
            yield manual("In Kubernetes, mount this at /dev/shm", "volumes: [{name: shm, emptyDir: {medium: Memory}}]")
        who = "Have the cluster's administrator enlarge it" if "slurm" in here.places else "As root, enlarge it"
        yield manual(who, as_root(here, "mount -o remount,size=8G /dev/shm"))
    yield manual("See what fills it", "ls -lhS /dev/shm")


@recipe("system.shm-leftovers")
def shm_leftovers(here: Situation) -> Iterator[Fix]:
    """Files of jobs that have ended take up /dev/shm, and with it RAM.

    Killed jobs leave theirs there, and DeepSpeed's CPU all-reduce never removes its own.
    """
    yield confirm("Remove your files that no process holds", join(["rm", "--", *here.word("files").split("\0")]))


@recipe("system.host-oom")
def host_oom(here: Situation) -> Iterator[Fix | None]:
    """The job needs more RAM than the machine has, or than its cgroup allows.

    The kernel then kills a rank, which ends with SIGKILL and no traceback. Offloading more to the CPU makes it worse.
    """
    yield another_mode(here)
    if "kubernetes" in here.places:
        yield manual("Raise the container's limit", "resources: {limits: {memory: 32Gi}}")
    elif runtime := container_program(here.places):
        yield manual("Create the container again with more", f"{runtime} run --memory=32g IMAGE")
    elif "slurm" in here.places:
        yield manual("Ask Slurm for more, in the batch script", "#SBATCH --mem=32G")
    elif "wsl" in here.places:
        yield manual("Give WSL more, in Windows' %UserProfile%\\.wslconfig", "[wsl2]", "memory=32GB")
    if here.is_from_log:
        yield manual("Offload less, or to NVMe; see which ZeRO mode fits", "dsdoctor check --model DIR --config FILE")
        yield manual("Confirm it in the kernel's log", as_root(here, "dmesg -T") + " | grep -i 'killed process'")
    yield manual("See what holds memory", "ps -eo pid,user,rss,comm --sort=-rss | head")


@recipe("system.disk-full")
def disk_full(here: Situation) -> Iterator[Fix]:
    """There is no space or quota left where ops are built, or where checkpoints go."""
    if here["variable"] or (here.ops and not here["checkpoints"]):
        yield move_cache(here)
    folders = [here["folder"]] if here["folder"] and not here.is_from_log else []
    yield manual("See what is full", join(["df", "-h", *folders]), join(["df", "-i", *folders]), "quota -s")


@recipe("system.open-files-limit")
def open_files_limit(here: Situation) -> Iterator[Fix]:
    """The limit on open files (ulimit -n) is too low.

    DataLoader workers pass each tensor as a file descriptor, and run out of them.
    """
    hard = int(here["hard"] or 65536)
    if hard >= 1024:
        yield safe("Raise the limit in the shell that starts the job", f"ulimit -n {min(hard, 65536)}")
    else:
        yield from _raise_hard_limit(here, "nofile", "65536")


@recipe("system.memlock-limit")
def memlock_limit(here: Situation) -> Iterator[Fix]:
    """The limit on locked memory (ulimit -l) is too low for InfiniBand.

    InfiniBand locks the memory that it sends from, so NCCL fails between nodes. Containers and Slurm jobs often inherit
    a low limit.
    """
    if not here["hard"]:
        yield safe("Raise the limit in the shell that starts the job", "ulimit -l unlimited")
    if here["hard"] or here.is_from_log:
        yield from _raise_hard_limit(here, "memlock", "unlimited")


@recipe("system.address-space-limit")
def address_space_limit(here: Situation) -> Iterator[Fix]:
    """The limit on virtual memory (ulimit -v) is too low for CUDA, which then says "out of memory" on an idle GPU.

    CUDA reserves far more address space than it uses. Login nodes and some schedulers set this limit.
    """
    if not here["hard"]:
        yield manual("Lift the limit in the shell that starts the job", "ulimit -v unlimited")
    elif container_program(here.places):
        yield manual("Take that limit out of the container's start-up scripts, then confirm it", "ulimit -v")
    else:
        yield from _raise_hard_limit(here, "as", "unlimited")


def _raise_hard_limit(here: Situation, name: str, value: str) -> Iterator[Fix]:
    if "kubernetes" in here.places and name == "memlock":
        yield manual("Let the container lock memory", "securityContext: {capabilities: {add: [IPC_LOCK]}}")
    elif runtime := container_program(here.places):
        yield manual(
            "Create the container again with a higher limit",
            f"{runtime} run --ulimit {name}={value.replace('unlimited', '-1')} IMAGE",
        )
    elif "slurm" in here.places:
        yield manual("Stop Slurm from copying the login node's limits, in the batch script", "#SBATCH --propagate=NONE")
    else:
        command = f"echo '* - {name} {value}' | {as_root(here, f'tee /etc/security/limits.d/{name}.conf')}"
        yield manual("As root, raise the hard limit; then log in again", command)
