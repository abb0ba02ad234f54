"""The nodes of a job."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.job import Location


class NodeObstacle(Kind):
    """Why a node was not examined."""

    BAD_NAME = "name"
    LOGIN = "login"
    NO_PYTHON = "python"
    HANG = "hang"
    AGENT_ERROR = "broke"


@dataclass(frozen=True)
class Node:
    """One node of the job."""

    name: str
    obstacle: NodeObstacle | None = None
    said: str = ""  # The error text, if there is an obstacle.
    slots: int | None = None
    gpus: int = 0
    missing: tuple[str, ...] = ()  # The job's interpreter, folder or files, if this node does not have them.
    digests: Mapping[str, str] = field(default_factory=dict)  # Hashes of the "script" and the "config".
    resolves_to: str = ""  # The address that the node's own name has on that node.
    cannot_reach_master: str = ""
    lacks_variables: Mapping[str, str] = field(default_factory=dict)  # The launcher has these; the node does not.
    names_gloo_interface: bool = False
    traits: Mapping[str, str] = field(default_factory=dict)  # See dsdoctor/knowledge/traits.py.
    shared_ops: tuple[str, ...] = ()  # Folders with CPU code that other nodes may have built.


class Transport(Kind):
    """How dsdoctor reaches the nodes."""

    SSH = "ssh"
    SLURM = "slurm"


@dataclass(frozen=True)
class Cluster:
    """All nodes of the job."""

    by: Transport
    nodes: tuple[Node, ...]  # In the order of the ranks.
    address: str = ""  # The address of the first node, which the other nodes tried.
    port: int = 0
    has_pdsh: bool = True
    bad_line: Location | None = None  # An invalid line in .deepspeed_env.
