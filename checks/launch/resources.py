"""What the launch asks of the machines: GPUs, a port and nodes."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing, plural
from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Elsewhere, HostfileFaultKind, Launch, Launcher, NoteKind, SlotSource
from dsdoctor.facts.training import PortObstacle
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.launchers import COUNTS_VISIBLE_GPUS, MOST_SLOTS, SLOTS_UNCHECKED, uses_pdsh
from dsdoctor.knowledge.ranks import visible_devices
from dsdoctor.plugins import Tag, check

from .._diagnosis.causes import NO_GPU_CAUSES
from .._locations import absence_is_final, with_location


@check(
    "launch.devices",
    "launch.too-many-ranks",
    "launch.include-visible-devices",
    "accelerator.too-few-gpus",
    on_node=True,
)
def devices(facts: Facts, job: Job) -> Iterator[Finding]:
    """Every rank gets a device of its own, and there are as many as --min-gpus."""
    launch, deepspeed, gpus = job.launch, facts.deepspeed, len(visible_devices(facts))
    if deepspeed is None:
        return
    if gpus < job.min_gpus:
        summary = (
            f"--min-gpus asks for {job.min_gpus}, and the job can use {plural(gpus, 'GPU') if gpus else 'no GPUs'}."
        )
        yield fail("accelerator.too-few-gpus", summary, details=Details(ranks=job.min_gpus), follows=NO_GPU_CAUSES)
    if facts.smoke and not launch and not job.hostfile and not facts.cluster and 0 < gpus < (job.ranks or 0):
        summary = f"--ranks asks for {job.ranks}, and this machine has {plural(gpus, 'GPU')} for them."
        yield fail("launch.too-many-ranks", summary, details=Details(flag=f"--ranks {gpus}"))
    if not launch or launch.refusals:
        return
    physical = len(facts.nvidia.gpus) if facts.nvidia and deepspeed.accelerator == "cuda" else 0
    counted = deepspeed.slots if deepspeed.accelerator == "cpu" else physical
    is_named = launch.slots_from in (SlotSource.INCLUDE, SlotSource.CUDA_VISIBLE_DEVICES)
    is_checked = not between(deepspeed.version, *SLOTS_UNCHECKED) and not launch.hosts
    ranks = (launch.ranks_per_node or 0) if launch.launcher is not Launcher.PYTHON else 0
    if physical and launch.excluded_slots and not gpus and set(range(physical)) <= set(launch.excluded_slots):
        summary = with_location(launch.location, f"--exclude leaves none of this machine's {physical} GPU slots.")
        yield fail("launch.include-visible-devices", summary, at=launch.location)
    elif is_checked and counted and max(launch.excluded_slots, default=0) >= counted:
        summary = (
            f"--exclude names slot {max(launch.excluded_slots)}, but the launcher counts {counted}, numbered from 0."
        )
        yield fail("launch.include-visible-devices", with_location(launch.location, summary), at=launch.location)
    elif is_named and counted and max(launch.slots) >= counted and (is_checked or physical):
        has = plural(counted, "GPU") if physical else f"{plural(counted, 'slot')} on the CPU"
        summary = f"{launch.slots_from} names slot {max(launch.slots)}, but the launcher counts {has}, numbered from 0."
        details = Details(ranks=min(len(launch.slots), physical or len(launch.slots)))
        yield fail(
            "launch.include-visible-devices",
            with_location(launch.location, summary),
            details=details,
            at=launch.location,
        )
    elif is_named and gpus and max(launch.slots) >= _counted_under_the_variable(launch, deepspeed.version):
        summary = (
            f"DeepSpeed {deepspeed.version} counts only the GPUs that CUDA_VISIBLE_DEVICES shows, "
            f"and so its launcher finds no slot {max(launch.slots)}."
        )
        details = Details(visible=",".join(map(str, launch.slots)))
        yield fail(
            "launch.include-visible-devices",
            with_location(launch.location, summary),
            details=details,
            at=launch.location,
        )
    elif gpus and ranks > gpus:
        summary = f"{launch.launcher} starts {ranks} ranks on this node, which has {plural(gpus, 'GPU')} for them."
        details = Details(launcher=launch.launcher, ranks=gpus)
        yield fail(
            "launch.too-many-ranks", with_location(launch.location, summary), details=details, at=launch.location
        )


def _counted_under_the_variable(launch: Launch, version: str) -> int:
    if launch.hosts or not between(version, *COUNTS_VISIBLE_GPUS):
        return MOST_SLOTS
    if launch.discards_visible_devices:
        return len(launch.discards_visible_devices.split(","))
    return len(launch.slots) if launch.slots_from is SlotSource.CUDA_VISIBLE_DEVICES else MOST_SLOTS


@check("launch.selection", "launch.include-visible-devices", tags=[Tag.AFTER_SMOKE])
def selection(job: Job) -> Iterator[Finding]:
    """The deepspeed launcher uses the devices that CUDA_VISIBLE_DEVICES names."""
    launch = job.launch
    if not launch or not launch.discards_visible_devices or launch.refusals:
        return
    given, used = launch.discards_visible_devices, ",".join(map(str, launch.slots))
    if set(used.split(",")) <= set(given.split(",")):
        return
    flag = next(
        (f"--{name}" for name in ("include", "exclude", "num_gpus") if name in launch.flags), "--num_accelerators"
    )
    summary = f"with {flag}, deepspeed ignores CUDA_VISIBLE_DEVICES={given}" + (
        f" and uses devices {used}." if used else "."
    )
    yield warn(
        "launch.include-visible-devices",
        with_location(launch.location, summary),
        details=Details(visible=given),
        at=launch.location,
    )


@check("launch.port", "launch.port-in-use", on_node=True)
def port(facts: Facts, job: Job) -> Iterator[Finding]:
    """The rendezvous port is free."""
    launch, found = job.launch, facts.launch_resources and facts.launch_resources.port
    if not launch or not found:
        return
    if _finds_its_own_port(facts, launch, found.obstacle):
        yield ok("finds a free port")
    elif found.is_the_jobs_own:
        yield ok(f"port {found.number} is this job's own")
    elif not found.obstacle:
        yield ok(f"port {found.number} free")
    else:
        holder = f" by process {found.holder} ({found.program})" if found.holder else ""
        why = {
            PortObstacle.BUSY: f"is in use{holder}",
            PortObstacle.PRIVILEGED: "needs root",
            PortObstacle.INVALID: "is not a valid port",
        }[found.obstacle]
        summary = with_location(launch.location, f"the rendezvous port {found.number} {why}.")
        details = Details(launcher=launch.launcher, port=found.number, free_port=found.free)
        status = fail_if(found.obstacle is not PortObstacle.BUSY or not job.has_note(NoteKind.KILLS))
        yield problem(status, "launch.port-in-use", summary, details=details, at=launch.location)


def _finds_its_own_port(facts: Facts, launch: Launch, obstacle: PortObstacle | None) -> bool:
    if not (facts.launch_resources and facts.launch_resources.finds_a_port and launch.nodes == 1):
        return False
    if launch.launcher is Launcher.ACCELERATE:
        return obstacle is PortObstacle.BUSY
    return not {"master_port", "rdzv_endpoint"} & launch.flags.keys()


@check("launch.hosts", "launch.hostfile-invalid", "launch.fewer-nodes", "launch.pdsh-missing", tags=[Tag.AFTER_SMOKE])
def hosts(facts: Facts, job: Job) -> Iterator[Finding]:
    """The hostfile can be read, and the job uses all the nodes that it was given."""
    hostfile, launch = job.hostfile, job.launch
    if hostfile and hostfile.fault:
        at = hostfile.fault.location
        has_mark = hostfile.fault.kind is HostfileFaultKind.BYTE_ORDER_MARK
        details = Details(file=hostfile.location.file, has_byte_order_mark=has_mark)
        yield fail(
            "launch.hostfile-invalid",
            with_location(at, f"deepspeed will reject this hostfile: {hostfile.fault.text}."),
            details=details,
            at=at,
        )
    elif hostfile and hostfile.hosts:
        yield ok(f"hostfile with {plural(len(hostfile.hosts), 'host')}", [listing(hostfile.hosts, 16)])
    if not launch or launch.refusals:
        return
    at, given = launch.location, launch.allocated_nodes or 1
    listed_in = Details(file=hostfile.location.file if hostfile else "")
    if hostfile and not hostfile.exists:
        if absence_is_final(job, hostfile.location.file) or job.is_static:
            summary = (
                f"the hostfile {hostfile.location.file} does not exist, so deepspeed only warns and uses one node."
            )
            yield warn("launch.fewer-nodes", with_location(at, summary), details=listed_in, at=at)
    elif launch.nodes and launch.nodes < given and launch.launcher is not Launcher.PYTHON:
        effect = "each node trains by itself" if launch.wrappers else "the other nodes stay idle"
        summary = (
            f"Slurm gives the job {given} nodes, but {launch.launcher} is told to use {launch.nodes}, so {effect}."
        )
        yield warn(
            "launch.fewer-nodes",
            with_location(at, summary),
            details=Details(nodes=given),
            at=at,
        )
    elif launch.hosts and (asked := launch.flags.get("num_nodes", "")).isdecimal() and int(asked) > len(launch.hosts):
        summary = (
            f"--num_nodes is {asked}, but the hostfile lists {len(launch.hosts)}, and deepspeed silently uses those."
        )
        yield warn("launch.fewer-nodes", with_location(at, summary), details=listed_in, at=at)
    needs_pdsh = len(launch.hosts) > 1 and uses_pdsh(launch.flags)
    if needs_pdsh and facts.launch_resources and not facts.launch_resources.has_pdsh and not job.is_static:
        summary = with_location(at, f"deepspeed starts its {len(launch.hosts)} nodes with pdsh, which is not on PATH.")
        yield problem(
            fail_if(job.elsewhere is not Elsewhere.SLURM), "launch.pdsh-missing", summary, at=at, needs_environment=True
        )
