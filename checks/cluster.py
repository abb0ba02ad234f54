"""The nodes of a job: that each can be reached and reaches the first, and that they are alike."""

import collections
import ipaddress
from collections.abc import Callable, Iterator
from dataclasses import replace

from dsdoctor._util.phrases import first_line, host_list, listing, plural
from dsdoctor._util.versions import major_minor
from dsdoctor.facts import Cluster, Job, Node
from dsdoctor.facts.cluster import NodeObstacle, Transport
from dsdoctor.facts.details import Details
from dsdoctor.findings import Finding, Status, fail, fail_if, ok, problem, warn
from dsdoctor.knowledge.traits import CPU_FEATURES, differences
from dsdoctor.plugins import Tag, check

OBSTACLES = {
    NodeObstacle.BAD_NAME: (Status.FAIL, "launch.hostfile-invalid", "was not tried"),
    NodeObstacle.LOGIN: (Status.FAIL, "launch.ssh-failed", "cannot be reached"),
    NodeObstacle.HANG: (Status.FAIL, "cluster.node-hangs", "hangs"),
    NodeObstacle.NO_PYTHON: (
        Status.FAIL,
        "launch.node-env-differs",
        "has neither the job's interpreter nor Python 3.8",
    ),
    NodeObstacle.AGENT_ERROR: (Status.UNKNOWN, "dsdoctor.probe-failed", "could not be examined"),
}
# Ranks that differ in these cannot join one collective. Those of DeepSpeed 0.16 and 0.20 do train together.
MUST_AGREE: dict[str, Callable[[str], str]] = {"NCCL": major_minor, "accelerator": str}
SHOULD_AGREE = ("DeepSpeed", "torch", "torch's CUDA", "config", "script", "driver", "GPUs")


def _on(hosts: list[str] | tuple[str, ...], finding: Finding) -> Finding:
    return replace(finding, hosts=tuple(hosts), details=replace(finding.details or Details(), host=hosts[0]))


def _by(nodes: tuple[Node, ...], key: Callable[[Node], object]) -> Iterator[tuple[Node, list[str]]]:
    """For each true value of the key, the first such node and the names of all."""
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return ((alike[0], [node.name for node in alike]) for value, alike in groups.items() if value)


@check(
    "cluster.nodes",
    *dict.fromkeys(id for _, id, _ in OBSTACLES.values()),
    "cluster.srun-failed",
    tags=[Tag.REACHES_NODES],
)
def nodes(cluster: Cluster) -> Iterator[Finding]:
    """Every node answers, and has the job's interpreter, folder, script and config."""
    for node, hosts in _by(
        cluster.nodes, lambda each: each.obstacle and (each.obstacle, each.said.replace(each.name, ""))
    ):
        assert node.obstacle
        status, id, state = OBSTACLES[node.obstacle]
        id = "cluster.srun-failed" if (id, cluster.by) == ("launch.ssh-failed", Transport.SLURM) else id
        reason = "" if node.obstacle is NodeObstacle.NO_PYTHON else f": {first_line(node.said)}"
        yield _on(hosts, problem(status, id, f"{host_list(hosts)} {state}{reason}.", [node.said]))
    for node, hosts in _by(cluster.nodes, lambda each: each.missing):
        summary = f"On {host_list(hosts)}, there is no {listing(node.missing)}."
        yield _on(hosts, fail("launch.node-env-differs", summary, details=Details(path=node.missing[0])))
    if reached := sum(not node.obstacle for node in cluster.nodes):
        yield ok(f"{plural(reached, 'node')} over {cluster.by}")


@check(
    "cluster.launcher",
    "cluster.env-file-invalid",
    "cluster.variables-not-forwarded",
    "launch.pdsh-missing",
    "launch.too-many-ranks",
)
def launcher(cluster: Cluster, job: Job) -> Iterator[Finding]:
    """The launcher can start the nodes, and passes on the variables that their ranks need."""
    if (at := cluster.bad_line) and len(cluster.nodes) > 1:
        summary = f"{at}: a line that is not NAME=VALUE, even a blank one or a comment, stops the launcher."
        yield fail("cluster.env-file-invalid", summary, details=Details(file=at.file), at=at)
    for node, hosts in _by(cluster.nodes, lambda each: tuple(each.lacks_variables)):
        summary = f"The launcher does not forward {listing(node.lacks_variables, 6)} to {host_list(hosts)}."
        details = Details(settings=node.lacks_variables)
        yield _on(hosts, warn("cluster.variables-not-forwarded", summary, details=details, is_worth_fixing=True))
    if job.launch:
        return  # Its own checks have the rest.
    if cluster.by is Transport.SSH and len(cluster.nodes) > 1 and not cluster.has_pdsh:
        yield warn("launch.pdsh-missing", "deepspeed starts several nodes with pdsh, which is not on PATH.")
    for node, hosts in _by(cluster.nodes, lambda each: 0 < each.gpus < (each.slots or 0) and (each.gpus, each.slots)):
        summary = f"The hostfile gives {host_list(hosts)} {node.slots} slots, for {plural(node.gpus, 'GPU')}."
        yield _on(hosts, fail("launch.too-many-ranks", summary, details=Details(ranks=node.gpus)))


@check("cluster.network", "launch.master-unreachable", "cluster.name-is-loopback")
def network(cluster: Cluster) -> Iterator[Finding]:
    """Every node reaches the first on the job's port, and offers an address that the others can use."""
    master, *workers = (cluster.nodes[0], *(node for node in cluster.nodes[1:] if not node.obstacle))
    place, details = f"{cluster.address}:{cluster.port}", Details(address=cluster.address, port=cluster.port)
    cut_off = [node for node in workers if node.cannot_reach_master]
    if cut_off[1:] and cut_off == workers:
        summary = f"No other node reaches {master.name} at {place}: {cut_off[0].cannot_reach_master}."
        yield _on([master.name], fail("launch.master-unreachable", summary, details=details))
    elif cut_off:
        hosts = [node.name for node in cut_off]
        summary = f"{host_list(hosts)} cannot reach {master.name} at {place}: {cut_off[0].cannot_reach_master}."
        yield _on(hosts, fail("launch.master-unreachable", summary, details=details))
    elif workers and cluster.address:
        yield ok(f"all reach {place}")
    elif workers and not master.obstacle:
        summary = (
            f"The connection to {master.name} was not tested: port {cluster.port} is in use, or it has no address."
        )
        yield _on([master.name], warn("launch.master-unreachable", summary, details=details))
    looped = [node for node in cluster.nodes if _is_loopback(node.resolves_to) and not node.names_gloo_interface]
    if looped and workers and _are_several_machines(cluster):
        hosts, uses_gloo = [node.name for node in looped], looped[0].traits.get("accelerator") == "cpu"
        summary = (
            f"On {host_list(hosts)}, the node's name resolves to {looped[0].resolves_to}, so gloo will listen there."
        )
        # One such node may be the end that connects, and then it trains.
        yield _on(hosts, problem(fail_if(uses_gloo and looped[1:]), "cluster.name-is-loopback", summary))


def _is_loopback(address: str) -> bool:
    return bool(address) and ipaddress.ip_address(address.partition("%")[0]).is_loopback


def _are_several_machines(cluster: Cluster) -> bool:
    return not all(node.name == "localhost" or node.name.startswith("127.") for node in cluster.nodes)


@check("cluster.likeness", "launch.node-env-differs", "ops.illegal-instruction")
def likeness(cluster: Cluster) -> Iterator[Finding]:
    """The nodes have the same software and config, and share no op across unlike processors."""
    found = list(differences({node.name: node.traits for node in cluster.nodes}))
    for each in found:
        if each.trait in MUST_AGREE or each.trait in SHOULD_AGREE:
            part = MUST_AGREE.get(each.trait, lambda _: "")
            what = (
                f"the {each.trait} has different contents than"
                if each.trait in ("config", "script")
                else f"{each.trait} is {each.value}, but it is {each.usual}"
            )
            summary = f"On {host_list(each.holders)}, {what} on the other nodes."
            status = fail_if(part(each.value) != part(each.usual))
            yield _on(each.holders, problem(status, "launch.node-env-differs", summary))
    examined = [node for node in cluster.nodes if CPU_FEATURES in node.traits and node.shared_ops]
    features = {feature for node in examined for feature in node.traits[CPU_FEATURES].split()} - {"none"}
    for node, hosts in _by(tuple(examined), lambda each: frozenset(features - set(each.traits[CPU_FEATURES].split()))):
        lacking = listing(sorted(features - set(node.traits[CPU_FEATURES].split())))
        summary = f"Ops in the shared {node.shared_ops[0]} may use {lacking}, which {host_list(hosts)} lacks."
        yield _on(hosts, warn("ops.illegal-instruction", summary, details=Details(nodes_differ=True)))
    if not found and len(cluster.nodes) > 1 and all(node.traits for node in cluster.nodes):
        yield ok("all alike")
