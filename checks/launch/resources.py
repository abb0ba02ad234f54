"""What the launch asks of the machines: GPUs, a port and nodes."""

from collections.abc import Iterator

from dsdoctor._util.phrases import listing
from dsdoctor._util.versions import between
from dsdoctor.facts import Facts, Job
from dsdoctor.facts.job import Launch
from dsdoctor.findings import Finding, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.launchers import COUNTS_VISIBLE_GPUS, MOST_SLOTS, SLOTS_UNCHECKED, uses_pdsh
from dsdoctor.knowledge.ranks import visible_devices
from dsdoctor.plugins import check

from .._diagnosis.causes import NO_GPU_CAUSES
from .._locations import absence_is_final, led_by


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
        summary = f"--min-gpus asks for {job.min_gpus}, and the job can use {gpus or 'no'} GPU{'s' * (gpus != 1)}."
        yield fail("accelerator.too-few-gpus", summary, follows=NO_GPU_CAUSES)
    if facts.smoke and not launch and not job.hostfile and not facts.cluster and 0 < gpus < (job.ranks or 0):
        summary = f"--ranks asks for {job.ranks}, and this machine has {gpus} GPU{'s' * (gpus > 1)} for them."
        yield fail("launch.too-many-ranks", summary, values={"launcher": "dsdoctor smoke", "ranks": str(gpus)})
    if not launch or launch.refusals:
        return
    physical = len(facts.nvidia.gpus) if facts.nvidia and deepspeed.accelerator == "cuda" else 0
    counted = deepspeed.slots if deepspeed.accelerator == "cpu" else physical
    is_named = launch.slots_from in ("--include", "CUDA_VISIBLE_DEVICES")
    is_checked = not between(deepspeed.version, *SLOTS_UNCHECKED) and not launch.hosts
    ranks = (launch.ranks_per_node or 0) if launch.launcher != "python" else 0
    if physical and launch.excluded_slots and not gpus and set(range(physical)) <= set(launch.excluded_slots):
        summary = led_by(launch.location, f"--exclude leaves none of this machine's {physical} GPU slots.")
        yield fail("launch.include-visible-devices", summary, at=launch.location)
    elif is_checked and counted and max(launch.excluded_slots, default=0) >= counted:
        summary = f"--exclude names slot {max(launch.excluded_slots)}, but the launcher counts {counted}, from 0."
        yield fail("launch.include-visible-devices", led_by(launch.location, summary), at=launch.location)
    elif is_named and counted and max(launch.slots) >= counted and (is_checked or physical):
        has = f"{counted} GPU{'s' * (counted > 1)}" if physical else f"{counted} slot{'s' * (counted > 1)} on the CPU"
        summary = f"{launch.slots_from} names slot {max(launch.slots)}, but the launcher counts {has}, from 0."
        values = {"launcher": "deepspeed", "ranks": str(min(len(launch.slots), physical or len(launch.slots)))}
        yield fail(
            "launch.include-visible-devices", led_by(launch.location, summary), values=values, at=launch.location
        )
    elif is_named and gpus and max(launch.slots) >= _counted_under_the_variable(launch, deepspeed.version):
        summary = (
            f"DeepSpeed {deepspeed.version} counts only the GPUs that CUDA_VISIBLE_DEVICES shows, "
            f"and so its launcher finds no slot {max(launch.slots)}."
        )
        values = {"visible": ",".join(map(str, launch.slots))}
        yield fail(
            "launch.include-visible-devices", led_by(launch.location, summary), values=values, at=launch.location
        )
    elif gpus and ranks > gpus:
        summary = (
            f"{launch.launcher} starts {ranks} ranks on this node, which has {gpus} GPU{'s' * (gpus > 1)} for them."
        )
        values = {"launcher": launch.launcher, "ranks": str(gpus)}
        yield fail("launch.too-many-ranks", led_by(launch.location, summary), values=values, at=launch.location)


def _counted_under_the_variable(launch: Launch, version: str) -> int:
    if launch.hosts or not between(version, *COUNTS_VISIBLE_GPUS):
        return MOST_SLOTS
    if launch.discards_visible_devices:
        return len(launch.discards_visible_devices.split(","))
    return len(launch.slots) if launch.slots_from == "CUDA_VISIBLE_DEVICES" else MOST_SLOTS


@check("launch.selection", "launch.include-visible-devices")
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
    summary = f"with {flag}, deepspeed discards CUDA_VISIBLE_DEVICES={given}" + (
        f" and uses devices {used}." if used else "."
    )
    yield warn(
        "launch.include-visible-devices",
        led_by(launch.location, summary),
        values={"visible": given},
        at=launch.location,
    )


@check("launch.port", "launch.port-in-use", on_node=True)
def port(facts: Facts, job: Job) -> Iterator[Finding]:
    """The port on which the ranks meet is free."""
    launch, found = job.launch, facts.premises and facts.premises.port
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
        why = {"busy": f"is in use{holder}", "privileged": "needs root", "invalid": "is not one"}[found.obstacle]
        summary = led_by(launch.location, f"Port {found.number}, on which the ranks meet, {why}.")
        values = {"launcher": launch.launcher, "port": str(found.number), "free": str(found.free or "")}
        status = fail_if(found.obstacle != "busy" or not job.has_gap("kills"))
        yield problem(status, "launch.port-in-use", summary, values=values, at=launch.location)


def _finds_its_own_port(facts: Facts, launch: Launch, obstacle: str) -> bool:
    if not (facts.premises and facts.premises.finds_a_port and launch.nodes == 1):
        return False
    if launch.launcher == "accelerate":
        return obstacle == "busy"
    return not {"master_port", "rdzv_endpoint"} & launch.flags.keys()


@check("launch.hosts", "launch.hostfile-invalid", "launch.fewer-nodes", "launch.pdsh-missing")
def hosts(facts: Facts, job: Job) -> Iterator[Finding]:
    """The hostfile can be read, and the job uses all the nodes that it was given."""
    hostfile, launch = job.hostfile, job.launch
    if hostfile and hostfile.fault:
        at = hostfile.fault.location
        values = {"file": hostfile.location.file, "kind": hostfile.fault.kind}
        yield fail(
            "launch.hostfile-invalid",
            led_by(at, f"deepspeed will refuse this hostfile: {hostfile.fault.text}."),
            values=values,
            at=at,
        )
    elif hostfile and hostfile.hosts:
        yield ok(
            f"hostfile with {len(hostfile.hosts)} host{'s' * (len(hostfile.hosts) > 1)}", [listing(hostfile.hosts, 16)]
        )
    if not launch or launch.refusals:
        return
    at, given = launch.location, launch.allocated_nodes or 1
    if hostfile and not hostfile.exists:
        if absence_is_final(job, hostfile.location.file) or job.is_static:
            summary = (
                f"the hostfile {hostfile.location.file} does not exist, so deepspeed only warns and uses one node."
            )
            yield warn("launch.fewer-nodes", led_by(at, summary), at=at)
    elif launch.nodes and launch.nodes < given and launch.launcher != "python":
        effect = (
            f"each of its {given} nodes trains by itself"
            if launch.wrappers
            else f"it silently uses {launch.nodes} of its {given} nodes"
        )
        yield warn(
            "launch.fewer-nodes",
            led_by(at, f"{launch.launcher} is told of no more nodes, so {effect}."),
            values={"nodes": str(given)},
            at=at,
        )
    elif launch.hosts and (asked := launch.flags.get("num_nodes", "")).isdecimal() and int(asked) > len(launch.hosts):
        summary = (
            f"--num_nodes is {asked}, but the hostfile lists {len(launch.hosts)}, and deepspeed silently uses those."
        )
        yield warn("launch.fewer-nodes", led_by(at, summary), at=at)
    needs_pdsh = len(launch.hosts) > 1 and uses_pdsh(launch.flags)
    if needs_pdsh and facts.premises and not facts.premises.has_pdsh and not job.is_static:
        summary = led_by(at, f"deepspeed starts its {len(launch.hosts)} nodes with pdsh, which is not on PATH.")
        yield problem(
            fail_if("Slurm" not in job.elsewhere), "launch.pdsh-missing", summary, at=at, needs_environment=True
        )
