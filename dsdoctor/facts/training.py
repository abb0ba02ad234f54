"""What was observed about the job's config, launch and model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor.facts.hardware import Folder
from dsdoctor.facts.outcomes import Failure


@dataclass(frozen=True)
class Rejection:
    setting: str  # A dotted key. Empty if no one key is to blame.
    kind: str  # The key is "extra" or "removed", its "value" is wrong in itself, or "other".
    step: str  # "config", "engine", "optimizer" or "scheduler".
    message: str
    known: tuple[str, ...] = ()  # The keys that an extra one's block takes.
    output: str = ""


@dataclass(frozen=True)
class ConfigTrial:
    """The config, but for its batch keys, through the installed DeepSpeed's own classes."""

    rejections: tuple[Rejection, ...] = ()
    deprecated: Mapping[str, str] = field(default_factory=dict)  # With what replaces each.
    asked: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The keys looked for in each hand-read block.
    clipping: float | None = None
    uses_fp16: bool = False  # Up to 0.17.0, any text turns it on.
    unexpected_keywords: tuple[tuple[str, ...], ...] = ()  # For each of the entry script's optimizers.
    failure: Failure | None = None  # Of the trial itself.


@dataclass(frozen=True)
class SyntaxFault:
    """Why the target's Python does not compile the entry script."""

    message: str
    line: int = 0
    is_in_any_python: bool = False


@dataclass(frozen=True)
class Port:
    number: int
    obstacle: str = ""  # "busy", "privileged" or "invalid".
    holder: int | None = None
    program: str = ""
    free: int | None = None  # Another one.
    is_the_jobs_own: bool = False  # dsdoctor runs inside the job that listens there.


@dataclass(frozen=True)
class Premises:
    port: Port | None = None
    finds_a_port: bool = False  # This release of the launcher does, at least when it is given none.
    launcher_flags: tuple[str, ...] = ()  # Empty if its source was not found.
    folders: Mapping[str, Folder] = field(default_factory=dict)
    missing_data: tuple[str, ...] = ()
    has_pdsh: bool = True


@dataclass(frozen=True)
class Model:
    name: str
    place: str = ""  # Empty if it is neither a path nor in the Hugging Face cache.
    is_local: bool = False
    is_offline: bool = False
    files: int = 0  # Of weights.
    # By file: "missing", "truncated", "pointer", "damaged" or "unreadable".
    faults: Mapping[str, str] = field(default_factory=dict)
    lacks_index: bool = False
    parameters: int = 0
    is_counted: bool = True  # From headers; else worked out from sizes.
    largest_tensor: int = 0
    is_quantized: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float  # Of the slowest rank.


@dataclass(frozen=True)
class SmokeRun:
    command: str
    stages: tuple[Stage, ...] = ()  # That every rank finished.
    expected_ranks: int | None = None
    ranks: int | None = None  # The world size that they found.
    backend: str = ""
    bandwidth: float | None = None  # Of all-reduce, in bytes a second over the bus.
    left_out: tuple[str, ...] = ()  # Blocks of the config that need the real model, or write logs.
    outcome: str = "passed"  # Or "failed", "hung" or "world-size".
    stage: str = ""  # In which it failed or hung.
    culprits: tuple[int, ...] = ()  # The ranks that failed, or are furthest behind.
    hosts: tuple[str, ...] = ()  # Theirs, or the one that it was narrowed down to.
    slow_hosts: tuple[str, ...] = ()
    links: tuple[float, ...] = ()  # Bytes a second from each node to the next, round the ring.
    message: str = ""
    output: str = ""
