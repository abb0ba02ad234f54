"""Shared memory, RAM and process limits."""

from collections.abc import Iterator

from dsdoctor._util.phrases import plural, size
from dsdoctor.facts import Facts, Job, Machine
from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import Place
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.cuda import nccl_can_avoid_shm
from dsdoctor.knowledge.places import OCI_CONTAINERS
from dsdoctor.knowledge.ranks import ranks_per_node, used_devices
from dsdoctor.plugins import check

GIB = 1 << 30
TINY_SHM = 80 << 20  # Docker's 64 MiB, and about that.
MEMORY_PER_COMPILER = 2 * GIB
LEAST_MEMORY_TO_COMPILE = GIB
LEAST_OPEN_FILES = 1024


@check("system.place", on_node=True)
def place(machine: Machine) -> Iterator[Finding]:
    """Which container, scheduler or subsystem this is, so that advice fits it."""
    for name in machine.places:
        yield ok("WSL" if name is Place.WSL else name.value.capitalize())


@check("system.shm", "system.shm-too-small", "system.shm-leftovers", on_node=True)
def shared_memory(facts: Facts, machine: Machine) -> Iterator[Finding]:
    """/dev/shm has room, and is not filled by what dead jobs left."""
    shm = machine.shm
    if machine.os != "linux":
        return
    free = shm.free if shm and shm.writable else 0
    left = sum(shm.leftovers.values()) if shm else 0
    unlimited = shm and shm.writable and shm.size == 0
    workers = facts.job.loader_workers
    user = f"the job's {plural(workers, 'DataLoader worker')}" if workers else "NCCL between this machine's GPUs"
    fatal = free < TINY_SHM and not unlimited and (workers or _nccl_ranks_need_shm(facts, machine))
    effect = f"which is too little for {user}" if fatal else "and DataLoader workers or NCCL may need more"
    if shm and left and (left >= GIB or (free < GIB and left >= shm.size // 10)):
        summary = f"/dev/shm holds {size(left)} left by jobs that have ended, and has {size(free)} free."
        details = Details(files=tuple(shm.leftovers))
        yield problem(
            fail_if(fatal and free + left >= TINY_SHM), "system.shm-leftovers", summary, shm.leftovers, details=details
        )
        if free + left >= GIB:
            return
    if unlimited or free >= GIB:
        yield ok("/dev/shm unlimited" if unlimited else f"/dev/shm {size(free)} free")
    elif not shm or not shm.writable:
        hangs = _cpu_ranks_share_memory(facts)
        state = "not writable" if shm else "missing"
        summary = f"/dev/shm is {state}, so the ranks will hang." if hangs else f"/dev/shm is {state}."
        yield problem(fail_if(fatal or hangs), "system.shm-too-small", summary)
    else:
        summary = f"/dev/shm has {size(free)} free of {size(shm.size)}, {effect}."
        yield problem(fail_if(fatal), "system.shm-too-small", summary)


def _cpu_ranks_share_memory(facts: Facts) -> bool:
    """DeepSpeed's op for that waits forever for a file that it could not make."""
    has_the_op = any(op.name == "deepspeed_shm_comm" for op in facts.ops or ())
    return facts.job.trains and has_the_op and (ranks_per_node(facts) or 1) > 1


def _nccl_ranks_need_shm(facts: Facts, machine: Machine) -> bool:
    """With no launch command, a rank runs on each visible GPU."""
    torch, variables = facts.torch, facts.variables
    gpus = len(used_devices(facts))
    if (
        not (facts.job.trains and torch and min(gpus, ranks_per_node(facts) or gpus) > 1)
        or variables.get("NCCL_SHM_DISABLE") == "1"
    ):
        return False
    nccl = (facts.devices and facts.devices.nccl) or torch.nccl
    prefers_host_memory = facts.nvidia and nccl_can_avoid_shm(nccl, torch.cuda, facts.nvidia.cuda)
    # Containers block the NUMA calls that host memory needs, unless they have CAP_SYS_NICE.
    blocked = OCI_CONTAINERS & set(machine.places) and not machine.has_sys_nice
    return bool(not prefers_host_memory or blocked or variables.get("NCCL_CUMEM_HOST_ENABLE") == "0")


@check("system.memory", "system.host-oom", "toolchain.compiler-killed", on_node=True)
def memory(facts: Facts, job: Job, machine: Machine) -> Iterator[Finding]:
    """RAM, within the cgroup's limit, is enough to compile the ops and start a rank."""
    ram = machine.memory
    if ram is None:
        return
    limited = ram.cgroup_limit is not None and ram.cgroup_limit < ram.available
    have = f"The cgroup limits memory to {size(ram.usable)}" if limited else f"{size(ram.usable)} of RAM is available"
    compiled = [op for op in facts.ops or () if op.source is OpSource.JIT and op.sources and not op.proof]
    max_jobs = facts.variables.get("MAX_JOBS", "")
    jobs = min(
        int(max_jobs) if max_jobs.isdecimal() else machine.cores + 2, max((op.sources for op in compiled), default=0)
    )
    details = Details(jobs=max(1, ram.usable // MEMORY_PER_COMPILER))
    if compiled and (ram.cgroup_limit or ram.total) + ram.swap < LEAST_MEMORY_TO_COMPILE:
        summary = f"{have}, less than one compiler needs for torch's headers."
        yield fail("toolchain.compiler-killed", summary, ops=[op.name for op in compiled], details=details)
    elif jobs > 1 and ram.usable < jobs * MEMORY_PER_COMPILER:
        summary = f"{have}, and ninja will run {jobs} compilers of up to {size(MEMORY_PER_COMPILER)} each."
        yield warn("toolchain.compiler-killed", summary, details=details)
    elif job.trains and ram.usable < 2 * GIB:
        yield warn("system.host-oom", f"{have}, which is little more than torch itself needs.")
    else:
        yield ok(f"RAM {size(ram.usable)} {'(cgroup limit)' if limited else 'available'}")


@check("system.limits", "system.open-files-limit", "system.memlock-limit", on_node=True)
def limits(job: Job, machine: Machine) -> Iterator[Finding]:
    """The limits on open files and, with InfiniBand, on locked memory are high enough."""
    files, memlock = machine.open_files, machine.memlock
    if not job.trains:
        return
    if files.soft is not None and files.soft < LEAST_OPEN_FILES:
        summary = (
            f"A process may open only {files.soft} files (ulimit -n). DataLoader workers need one for each tensor."
        )
        yield warn("system.open-files-limit", summary, details=Details(hard_limit=files.hard))
    if machine.has_infiniband and memlock.soft is not None and memlock.soft < GIB:
        summary = (
            f"Locked memory is limited to {size(memlock.soft)} (ulimit -l), too little for InfiniBand between nodes."
        )
        yield warn("system.memlock-limit", summary, details=Details(hard_limit=memlock.hard))
