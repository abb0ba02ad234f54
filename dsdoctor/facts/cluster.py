"""The nodes of a job, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor.facts.job import Location


@dataclass(frozen=True)
class Node:
    name: str
    # Why it was not examined: its "name", the "login", no "python", a "hang", or our agent "broke".
    obstacle: str = ""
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


@dataclass(frozen=True)
class Cluster:
    by: str  # "ssh" or "slurm".
    nodes: tuple[Node, ...]  # In the order of the ranks.
    address: str = ""  # Of the first, as the others tried it.
    port: int = 0
    has_pdsh: bool = True
    bad_line: Location | None = None  # In .deepspeed_env.
