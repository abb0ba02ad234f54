"""Shared memory, RAM, disk and limits. Each kind of container or scheduler sets them in its own way."""

import math
from shlex import join

from dsdoctor import actions
from dsdoctor._util.phrases import size
from dsdoctor.facts.hardware import Place
from dsdoctor.findings import Proposal, confirm, manual
from dsdoctor.knowledge.places import container_program
from dsdoctor.plugins import Fixes, recipe
from dsdoctor.situation import Situation

from ._fixes.commands import as_root
from ._fixes.shared import another_mode, container_option, move_cache

GIB = 1 << 30
HEADROOM = 1.25  # Above the model's state, for the process itself and its data.


@recipe("system.shm-too-small")
def shm_too_small(situation: Situation) -> Fixes:
    """/dev/shm is too small, full or not writable.

    DataLoader workers and NCCL pass data through it, and crash with a bus error when it is full. Docker gives a
    container only 64 MiB by default.
    """
    places = situation.places
    volume = (
        "volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]",
        "volumeMounts: [{name: shm, mountPath: /dev/shm}]",
    )
    if Place.KUBERNETES in places:
        yield manual("Mount a memory-backed volume at /dev/shm, in the pod's spec and its container", *volume)
    elif Place.APPTAINER in places:
        yield manual("Bind the host's /dev/shm. Add this to `apptainer exec`", "--bind /dev/shm")
    elif program := container_program(places):
        yield container_option(program, "with a larger /dev/shm", "--shm-size=8g")
        yield manual("With compose, add this to the service", "shm_size: 8gb")
    else:
        if situation.is_from_log and Place.SLURM not in places:
            yield manual("If the job runs in Docker, add this to `docker run`", "--shm-size=8g")
            yield manual("If the job runs in Kubernetes, mount a memory-backed volume", *volume)
        who = "Ask the cluster's administrator to enlarge" if Place.SLURM in places else "As root, enlarge"
        yield manual(f"{who} /dev/shm", as_root(situation, "mount -o remount,size=8G /dev/shm"))


@recipe("system.shm-leftovers")
def shm_leftovers(situation: Situation) -> Fixes:
    """Files from jobs that have ended are using /dev/shm, and therefore RAM.

    Killed jobs leave their files there, and DeepSpeed's CPU all-reduce never removes its files.
    """
    files = situation.details.files or ("FILE",)
    yield confirm("Remove your files in /dev/shm that no process has open", actions.RemoveUnused(files))


@recipe("system.host-oom")
def host_oom(situation: Situation) -> Fixes:
    """The job needs more RAM than the machine has, or than its cgroup allows.

    The kernel then kills a rank, which ends with SIGKILL and no traceback. Offloading more to the CPU makes it worse.
    """
    yield another_mode(situation)
    needed = situation.details.needed_bytes
    if situation.is_from_log and not needed:
        yield manual("Offload less. For example, set this in zero_optimization", '"offload_param": {"device": "none"}')
        if Place.SLURM in situation.places:
            yield manual("Request all of the node's memory in the batch script", "#SBATCH --mem=0")
        yield manual(
            "Use a machine with more RAM. To confirm the cause", as_root(situation, "dmesg -T | grep -i killed")
        )
    else:
        yield _more_memory(situation, max(8, math.ceil((needed or 0) * HEADROOM / GIB)))


def _more_memory(situation: Situation, gibibytes: int) -> Proposal:
    if Place.KUBERNETES in situation.places:
        return manual("Raise the container's memory limit", f"resources: {{limits: {{memory: {gibibytes}Gi}}}}")
    if program := container_program(situation.places):
        return container_option(program, f"on a host with {gibibytes} GiB of RAM or more", f"--memory={gibibytes}g")
    if Place.SLURM in situation.places:
        return manual("Request more memory in the batch script", f"#SBATCH --mem={gibibytes}G")
    if Place.WSL in situation.places:
        return manual("Give WSL more memory, in %UserProfile%\\.wslconfig", "[wsl2]", f"memory={gibibytes}GB")
    title = f"Use a machine with {gibibytes} GiB of free RAM, or end other processes. To list the largest"
    return manual(title, "ps -eo pid,user,rss,comm --sort=-rss | head")


@recipe("system.disk-full")
def disk_full(situation: Situation) -> Fixes:
    """There is no space or quota left where ops are built, or where checkpoints are saved."""
    details = situation.details
    if details.variable or (situation.ops and not details.checkpoints):
        yield move_cache(situation)
    folders = [details.folder] if details.folder and not situation.is_from_log else []
    amount = size(details.needed_bytes) if details.needed_bytes else "some space"
    title = f"Free {amount}, or use another disk. To see the space, the inodes and your quota"
    yield manual(title, join(["df", "-h", *folders]), join(["df", "-i", *folders]), "quota -s")


@recipe("system.open-files-limit")
def open_files_limit(situation: Situation) -> Fixes:
    """The limit on open files (ulimit -n) is too low.

    DataLoader workers pass each tensor as a file descriptor, and run out of descriptors.
    """
    hard = situation.details.hard_limit or 65536
    if hard >= 1024:
        yield manual("Raise the limit in the shell that starts the job", f"ulimit -n {min(hard, 65536)}")
    else:
        yield _raise_hard_limit(situation, "nofile", "65536")


@recipe("system.memlock-limit")
def memlock_limit(situation: Situation) -> Fixes:
    """The limit on locked memory (ulimit -l) is too low for InfiniBand.

    InfiniBand locks the memory that it sends from, so NCCL fails between nodes. Containers and Slurm jobs often inherit
    a low limit.
    """
    has_hard_limit = situation.details.hard_limit is not None
    if not has_hard_limit:
        yield manual("Raise the limit in the shell that starts the job", "ulimit -l unlimited")
    if has_hard_limit or situation.is_from_log:
        yield _raise_hard_limit(situation, "memlock", "unlimited")


@recipe("system.address-space-limit")
def address_space_limit(situation: Situation) -> Fixes:
    """The limit on virtual memory (ulimit -v) is too low for CUDA, which then says "out of memory" on an idle GPU.

    CUDA reserves far more address space than it uses. Login nodes and some schedulers set this limit.
    """
    if situation.details.hard_limit is None:
        yield manual("Remove the limit in the shell that starts the job", "ulimit -v unlimited")
    elif container_program(situation.places):
        yield manual("In the container's start-up scripts, change the limit to", "ulimit -v unlimited")
    else:
        yield _raise_hard_limit(situation, "as", "unlimited")


def _raise_hard_limit(situation: Situation, name: str, value: str) -> Proposal:
    if Place.KUBERNETES in situation.places and name == "memlock":
        return manual("Let the container lock memory", "securityContext: {capabilities: {add: [IPC_LOCK]}}")
    if program := container_program(situation.places):
        return container_option(program, "with a higher limit", f"--ulimit {name}={value.replace('unlimited', '-1')}")
    if Place.SLURM in situation.places:
        return manual(
            "Stop Slurm from copying the login node's limits. In the batch script", "#SBATCH --propagate=NONE"
        )
    command = f"echo '* - {name} {value}' | {as_root(situation, f'tee /etc/security/limits.d/{name}.conf')}"
    return manual("As root, raise the hard limit. Then log in again", command)
