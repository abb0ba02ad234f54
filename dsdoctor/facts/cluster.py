"""The nodes of a job, side by side."""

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
    name: str
    obstacle: NodeObstacle | None = None
    said: str = ""
    slots: int | None = None
    gpus: int = 0
    missing: tuple[str, ...] = ()  # Of the job's interpreter, folder and files.
    digests: Mapping[str, str] = field(default_factory=dict)  # Of the "script" and the "config".
    resolves_to: str = ""  # Its own name.
    cannot_reach_master: str = ""
    lacks_variables: Mapping[str, str] = field(default_factory=dict)  # That the launcher has, with their values.
    names_gloo_interface: bool = False
    traits: Mapping[str, str] = field(default_factory=dict)  # See `dsdoctor.traits`.
    shared_ops: tuple[str, ...] = ()  # Places of CPU code that other nodes may have built.


class Transport(Kind):
    SSH = "ssh"
    SLURM = "slurm"


@dataclass(frozen=True)
class Cluster:
    by: Transport
    nodes: tuple[Node, ...]  # In the order of the ranks.
    address: str = ""  # Of the first, as the others tried it.
    port: int = 0
    has_pdsh: bool = True
    bad_line: Location | None = None  # In .deepspeed_env.
