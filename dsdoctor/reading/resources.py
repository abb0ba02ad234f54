"""The ranks, devices and port that each launcher makes of its flags."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from dsdoctor.job import Hostfile, Launch, Remark
from dsdoctor.knowledge.launchers import DEFAULT_PORT, NUMBERS
from dsdoctor.reading.hostfile import is_this_machine
from dsdoctor.unknowns import is_known, whole_number

MOST_SLOTS = 4096
EMPTY_VARIABLE = " (was a variable, or an argument of the script, empty?)"
Slots = dict[str, list[int] | None]  # By host. None is all that it has.


def refused(launch: Launch, kind: str, text: str) -> Launch:
    return replace(launch, refusals=(*launch.refusals, Remark(kind, text, launch.location)))


def with_valid_numbers(launch: Launch) -> Launch:
    for name in NUMBERS:
        value = launch.flags.get(name, "0")
        if is_known(value) and whole_number(value) is None:
            return refused(launch, "arguments", f"--{name} is {value!r}, not a number{EMPTY_VARIABLE}")
    return launch


def of_deepspeed(launch: Launch, hostfile: Hostfile | None, visible: str) -> Launch:
    """`hostfile` is None also where it cannot be known."""
    flags = launch.flags
    include, exclude = flags.get("include", ""), flags.get("exclude", "")
    gpus, nodes = flags.get("num_gpus", flags.get("num_accelerators")), flags.get("num_nodes")
    count, node_count = whole_number(gpus), whole_number(nodes)
    pool = hostfile.hosts if hostfile else {}
    launch = replace(launch, rank_flag="no_local_rank" not in flags, nodes=None)
    if len(pool) <= 1 or flags.get("node_rank", "0") == "0":
        launch = replace(launch, port=whole_number(flags.get("master_port", DEFAULT_PORT)))
    if (hostfile and hostfile.fault) or (hostfile is None and "hostfile" in flags):
        return replace(launch, ranks_per_node=count, port=None)
    source = "--include"
    if visible and not pool:
        if include or exclude or gpus or (node_count or 0) > 1:
            launch = replace(launch, discards_visible_devices=visible)
        else:
            include, source = f"localhost:{visible}", "CUDA_VISIBLE_DEVICES"
    if include and exclude:
        return refused(launch, "filter", "--include and --exclude cannot be used together")
    if (include or exclude) and any(each is not None and not each.startswith("-") for each in (gpus, nodes)):
        counted = "--num_gpus" if gpus else "--num_nodes"
        return refused(launch, "filter", f"{counted} cannot be used with {'--exclude' if exclude else source}")
    if (node_count or 0) > 1 and not pool:
        return refused(launch, "arguments", f"--num_nodes is {node_count}, but there is no hostfile to name them")
    if not is_known([include, exclude, nodes]):
        return replace(launch, nodes=None if pool else 1)
    try:
        slots = _filtered(pool, _parse_filter(include), _parse_filter(exclude))
    except ValueError as error:
        return refused(launch, "filter", f"{'--exclude' if exclude else source if include else 'the hostfile'} {error}")
    if node_count and node_count > 0:
        slots = dict(list(slots.items())[:node_count])
    if count and count > 0:
        slots, source = {host: list(range(min(count, MOST_SLOTS))) for host in slots}, "--num_gpus"
    elif not include:
        source = "hostfile"
    launch = replace(launch, nodes=len(slots), hosts=tuple(slots) if pool else ())
    if pool and not is_this_machine(next(iter(slots))) and "no_ssh" not in flags:
        launch = replace(launch, port=None)
    if gpus and count is None:
        return launch
    if None in slots.values():
        return replace(launch, one_per_device=True, excluded=len(_parse_filter(exclude).get("localhost") or ()))
    sizes = [len(each or ()) for each in slots.values()]
    here = next((each for host, each in slots.items() if is_this_machine(host)), None) or min(
        filter(None, slots.values()), key=len
    )
    return replace(launch, ranks=sum(sizes), ranks_per_node=len(here), slots=tuple(here), slots_from=source)


def _parse_filter(text: str) -> Slots:
    slots: Slots = {}
    for part in filter(None, text.split("@")):
        host, colon, listed = part.partition(":")
        numbers = [whole_number(each) for each in listed.split(",")] if colon else []
        if None in numbers:
            raise ValueError(f"gives {listed!r}, and the launcher takes only slot numbers with commas between them")
        slots[host] = sorted({*(slots.get(host) or ()), *(each or 0 for each in numbers)}) or None
    return slots


def _filtered(pool: Mapping[str, int], include: Slots, exclude: Slots) -> Slots:
    slots: Slots = {host: list(range(min(count, MOST_SLOTS))) for host, count in pool.items()} or {"localhost": None}
    for host, named in (include or exclude).items():
        if host not in slots:
            raise ValueError(
                f"names {host!r}, " + ("which the hostfile lacks" if pool else "but the only host is localhost")
            )
        beyond = [slot for slot in named or () if pool and not 0 <= slot < pool[host]]
        if beyond:
            raise ValueError(f"names slot {beyond[0]} of {host}, which has slots={pool[host]}")
    if include:
        return {host: include[host] or own for host, own in slots.items() if host in include and own != []}
    for host, named in exclude.items():
        slots[host] = [] if named is None else slots[host] and [each for each in slots[host] or () if each not in named]
    if left := {host: own for host, own in slots.items() if own != []}:
        return left
    raise ValueError("leaves no slot")


def of_torchrun(launch: Launch, env: Mapping[str, str]) -> Launch:
    flags = {**{name[4:].lower(): value for name, value in env.items() if name.startswith("PET_")}, **launch.flags}
    fewest, _, most = flags.get("nnodes", "1").partition(":")
    nodes = whole_number(fewest) if most in ("", fewest) else None
    asked = flags.get("nproc_per_node", "1")
    per_node = whole_number(asked)
    if per_node is None and is_known(asked) and asked not in ("auto", "cpu", "gpu", "xpu", "npu"):
        launch = refused(launch, "arguments", f"--nproc_per_node is {asked!r}, not a number")
    if is_known(fewest) and whole_number(fewest) is None:
        launch = refused(launch, "arguments", f"--nnodes is {fewest!r}, not a number")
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
        rank_flag=launch.launcher == "torch.distributed.launch" and "use_env" not in flags,
    )
