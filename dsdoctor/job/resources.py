"""Works out the ranks, devices and port from the flags of each launcher."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from dsdoctor._util.unknowns import is_known, whole_number
from dsdoctor.facts.job import Hostfile, Launch, Launcher, Refusal, RefusalKind, SlotSource
from dsdoctor.job.accelerate import AccelerateSettings
from dsdoctor.job.hostfile import is_this_machine
from dsdoctor.knowledge.launchers import DEFAULT_PORT, MOST_SLOTS, NUMBERS, RANK_VARIABLES, port_flag

HIGHEST_PORT = 65535
EMPTY_VARIABLE = " (a variable or an argument of the script may be empty)"
Slots = dict[str, Sequence[int] | None]  # The slots of each host. None means all of its slots.


def refused(launch: Launch, kind: RefusalKind, text: str) -> Launch:
    return replace(launch, refusals=(*launch.refusals, Refusal(kind, text, launch.location)))


def wrong_number(launch: Launch) -> str:
    """Describes the first flag that needs a number and has no valid one. Returns "" if there is none."""
    for name in NUMBERS:
        value = launch.flags.get(name, "0")
        if is_known(value) and whole_number(value) is None:
            return f"--{name} is {value!r}, not a number{EMPTY_VARIABLE}"
    flag = port_flag(launch.launcher)
    port = whole_number(launch.flags.get(flag[2:])) or 0
    is_used = "standalone" not in launch.flags and "rdzv_endpoint" not in launch.flags
    return f"{flag} is {port}, and ports end at {HIGHEST_PORT}" if is_used and port > HIGHEST_PORT else ""


def of_deepspeed(launch: Launch, hostfile: Hostfile | None, visible: str) -> Launch:
    """`hostfile` is None if there is no hostfile, or if its content cannot be determined."""
    flags, pool = launch.flags, hostfile.hosts if hostfile else {}
    include, exclude = flags.get("include", ""), flags.get("exclude", "")
    gpus, nodes = flags.get("num_gpus", flags.get("num_accelerators")), flags.get("num_nodes")
    count, node_count = whole_number(gpus), whole_number(nodes) or 0
    launch = replace(launch, rank_flag="no_local_rank" not in flags, nodes=None)
    if (hostfile and hostfile.fault) or (hostfile is None and "hostfile" in flags):
        return replace(launch, ranks_per_node=count)
    if len(pool) <= 1 or flags.get("node_rank", "0") == "0":
        launch = replace(launch, port=whole_number(flags.get("master_port", DEFAULT_PORT)))
    source = SlotSource.INCLUDE if include else SlotSource.HOSTFILE
    if visible and not pool:
        if include or exclude or gpus or node_count > 1:
            launch = replace(launch, discards_visible_devices=visible)
        else:
            include, source = f"localhost:{visible}", SlotSource.CUDA_VISIBLE_DEVICES
    chooser = source.value if include else "the hostfile"
    if exclude:
        chooser = "--exclude"
    if include and exclude:
        return refused(launch, RefusalKind.FILTER, "--include and --exclude cannot be used together")
    if (include or exclude) and any(value is not None and not value.startswith("-") for value in (gpus, nodes)):
        return refused(
            launch, RefusalKind.FILTER, f"{'--num_gpus' if gpus else '--num_nodes'} cannot be used with {chooser}"
        )
    if node_count > 1 and not pool:
        return refused(
            launch, RefusalKind.ARGUMENTS, f"--num_nodes is {node_count}, but there is no hostfile that lists the nodes"
        )
    if not is_known([include, exclude, nodes]):
        return replace(launch, nodes=None if pool else 1)
    try:
        excluded = _parse_filter(exclude)
        slots = _filtered(pool, _parse_filter(include), excluded)
    except ValueError as error:
        return refused(launch, RefusalKind.FILTER, f"{chooser} {error}")
    if node_count > 0:
        slots = dict(islice(slots.items(), node_count))
    if count and count > 0:
        slots, source = dict.fromkeys(slots, range(min(count, MOST_SLOTS))), SlotSource.NUM_GPUS
    launch = replace(launch, nodes=len(slots), hosts=tuple(slots) if pool else ())
    if pool and not is_this_machine(next(iter(slots))) and "no_ssh" not in flags:
        launch = replace(launch, port=None)
    return launch if gpus and count is None else _with_slots(launch, slots, source, excluded)


def _with_slots(launch: Launch, slots: Slots, source: SlotSource, excluded: Slots) -> Launch:
    counted = {host: host_slots for host, host_slots in slots.items() if host_slots}
    if len(counted) < len(slots):
        return replace(launch, one_per_device=True, excluded_slots=tuple(excluded.get("localhost") or ()))
    local_slots = next((host_slots for host, host_slots in counted.items() if is_this_machine(host)), None)
    if local_slots is None:
        local_slots = min(counted.values(), key=len)
    ranks = sum(map(len, counted.values()))
    named = {host: tuple(host_slots) for host, host_slots in counted.items() if not isinstance(host_slots, range)}
    return replace(
        launch,
        ranks=ranks,
        ranks_per_node=len(local_slots),
        slots=tuple(local_slots),
        named_slots=named,
        slots_from=source,
    )


def _parse_filter(text: str) -> Slots:
    slots: Slots = {}
    for part in filter(None, text.split("@")):
        host, colon, listed = part.partition(":")
        numbers = [whole_number(number) for number in listed.split(",")] if colon else []
        if None in numbers:
            raise ValueError(
                f"gives {listed!r}, but the launcher accepts only slot numbers separated by commas, such as 0,1"
            )
        slots[host] = sorted({*(slots.get(host) or ()), *(number or 0 for number in numbers)}) or None
    return slots


def _filtered(pool: Mapping[str, int], include: Slots, exclude: Slots) -> Slots:
    slots: Slots = {host: range(min(count, MOST_SLOTS)) for host, count in pool.items()} or {"localhost": None}
    for host, named in (include or exclude).items():
        if host not in slots:
            why = "which is not in the hostfile" if pool else "but the only host is localhost"
            raise ValueError(f"names {host!r}, {why}")
        if beyond := [slot for slot in named or () if pool and not 0 <= slot < pool[host]]:
            raise ValueError(f"names slot {beyond[0]} of {host}, which has slots={pool[host]}")
    if include:
        slots = {host: include[host] or host_slots for host, host_slots in slots.items() if host in include}
    for host, named in exclude.items():
        slots[host] = [] if named is None else slots[host] and sorted(set(slots[host] or ()).difference(named))
    if left := {host: host_slots for host, host_slots in slots.items() if host_slots is None or host_slots}:
        return left
    raise ValueError("leaves no slot")


def of_torchrun(launch: Launch, env: Mapping[str, str]) -> Launch:
    flags = {**{name[4:].lower(): value for name, value in env.items() if name.startswith("PET_")}, **launch.flags}
    fewest, _, most = flags.get("nnodes", "1").partition(":")
    nodes = whole_number(fewest) if most in ("", fewest) else None
    asked = flags.get("nproc_per_node", "1")
    per_node = whole_number(asked)
    if per_node is None and is_known(asked) and asked not in ("auto", "cpu", "gpu", "xpu", "npu"):
        launch = refused(launch, RefusalKind.ARGUMENTS, f"--nproc_per_node is {asked!r}, not a number")
    if per_node is not None and per_node < 1:
        launch = refused(launch, RefusalKind.ARGUMENTS, f"--nproc_per_node is {asked}, but must be 1 or more")
        per_node = None
    if is_known(fewest) and whole_number(fewest) is None:
        launch = refused(launch, RefusalKind.ARGUMENTS, f"--nnodes is {fewest!r}, not a number")
    endpoint, is_static = flags.get("rdzv_endpoint", ""), flags.get("rdzv_backend", "static") == "static"
    # Another backend joins a store that is already there, and only the first node listens.
    listens = is_static and "standalone" not in flags and flags.get("node_rank", "0") == "0"
    port = endpoint.rpartition(":")[2] if endpoint else flags.get("master_port", DEFAULT_PORT)
    return replace(
        launch,
        nodes=nodes,
        ranks_per_node=per_node,
        ranks=nodes and per_node and nodes * per_node,
        one_per_device=asked in ("auto", "gpu"),
        port=(whole_number(port) or None) if listens else None,
        rank_flag=launch.launcher is Launcher.TORCH_LAUNCH and "use_env" not in flags,
    )


def of_python(launch: Launch, env: Mapping[str, str]) -> Launch:
    if not all(name in env for name in RANK_VARIABLES):
        return replace(launch, sets_rank_variables=False, ranks=launch.tasks)
    port = whole_number(env["MASTER_PORT"]) if env["RANK"] == "0" else None
    return replace(launch, ranks=whole_number(env["WORLD_SIZE"]), port=port)


def of_accelerate(launch: Launch, settings: AccelerateSettings) -> Launch:
    values = settings.values
    launch = replace(launch, refusals=(*launch.refusals, *settings.faults))
    if not settings.is_complete:
        return replace(launch, nodes=None)
    nodes, ranks = whole_number(values.get("num_machines", 1)), whole_number(values.get("num_processes"))
    kind = values.get("distributed_type")
    if kind in ("NO", "MULTI_CPU") or (kind is None and ranks == 1):
        return replace(launch, ranks=1, ranks_per_node=1, sets_rank_variables=kind == "MULTI_CPU")
    listens = str(values.get("machine_rank", 0)) == "0"
    port = values.get("main_process_port")
    if port is None:
        port = DEFAULT_PORT
    return replace(
        launch,
        nodes=nodes,
        ranks=ranks,
        ranks_per_node=nodes and ranks and ranks // nodes,
        one_per_device="num_processes" not in values,
        port=(whole_number(port) or None) if listens else None,
    )
