"""What was observed about the job's config, launch and model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.hardware import Folder
from dsdoctor.facts.outcomes import Failure, Recognised


class RejectionKind(Kind):
    """Why DeepSpeed rejects a part of the config."""

    EXTRA_KEY = "extra"
    REMOVED_KEY = "removed"
    BAD_VALUE = "value"  # The value is wrong whatever the other keys are.
    OTHER = "other"


class ConfigStep(Kind):
    """What DeepSpeed was creating when it rejected the config."""

    CONFIG = "config"
    ENGINE = "engine"
    OPTIMIZER = "optimizer"
    SCHEDULER = "scheduler"


@dataclass(frozen=True)
class Rejection:
    """An error that DeepSpeed raised for the config."""

    setting: str  # A dotted key. Empty if no single key causes the error.
    kind: RejectionKind
    step: ConfigStep
    message: str
    known: tuple[str, ...] = ()  # For an extra key, the keys that its block accepts.
    output: str = ""
    causes: tuple[Recognised, ...] = ()  # As in `Failure`.

    def shows(self, id: str) -> bool:
        return any(each.id == id for each in self.causes)


@dataclass(frozen=True)
class ConfigTrial:
    """The result of giving the config, without its batch keys, to the installed DeepSpeed's own classes."""

    rejections: tuple[Rejection, ...] = ()
    deprecated: Mapping[str, str] = field(default_factory=dict)  # Each deprecated key, with its replacement.
    asked: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The keys looked for in each hand-read block.
    clipping: float | None = None
    uses_fp16: bool = False  # Up to DeepSpeed 0.17.0, any text turns fp16 on.
    unexpected_keywords: tuple[tuple[str, ...], ...] = ()  # For each of the entry script's optimizers.
    failure: Failure | None = None  # Set if the trial itself failed.


@dataclass(frozen=True)
class SyntaxFault:
    """Why the target's Python does not compile the entry script."""

    message: str
    line: int = 0
    is_in_any_python: bool = False


class PortObstacle(Kind):
    """Why the launcher cannot listen on a port."""

    BUSY = "busy"
    PRIVILEGED = "privileged"
    INVALID = "invalid"


@dataclass(frozen=True)
class Port:
    """The port that the launcher would listen on."""

    number: int
    obstacle: PortObstacle | None = None
    holder: int | None = None
    program: str = ""
    free: int | None = None  # Another port, which is free.
    is_the_jobs_own: bool = False  # dsdoctor runs inside the job that listens there.


@dataclass(frozen=True)
class LaunchResources:
    """What the launch needs from this machine."""

    port: Port | None = None
    finds_a_port: bool = False  # This release of the launcher finds a free port, at least if none is given.
    launcher_flags: tuple[str, ...] = ()  # The flags that the launcher accepts. Empty if its source was not found.
    folders: Mapping[str, Folder] = field(default_factory=dict)
    missing_data: tuple[str, ...] = ()
    has_pdsh: bool = True


class WeightFault(Kind):
    """What is wrong with a weight file."""

    MISSING = "missing"
    TRUNCATED = "truncated"
    POINTER = "pointer"  # A Git LFS pointer.
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Model:
    """The job's model, read from its files without loading it."""

    name: str
    place: str = ""  # Its folder. Empty if the name is neither a path nor in the Hugging Face cache.
    is_local: bool = False
    is_offline: bool = False
    files: int = 0  # The number of weight files.
    faults: Mapping[str, WeightFault] = field(default_factory=dict)  # By file.
    lacks_index: bool = False
    parameters: int = 0
    is_counted: bool = True  # `parameters` comes from the files' headers. If False, it is estimated from their sizes.
    largest_tensor: int = 0
    is_quantized: bool = False


@dataclass(frozen=True)
class Stage:
    """One stage of the tiny job that `smoke` runs."""

    name: str
    seconds: float  # The time of the slowest rank.


class SmokeOutcome(Kind):
    """How the tiny job ended."""

    PASSED = "passed"
    FAILED = "failed"
    HUNG = "hung"
    WRONG_WORLD_SIZE = "world-size"


@dataclass(frozen=True)
class SmokeRun:
    """The tiny job that `smoke` ran."""

    command: str
    stages: tuple[Stage, ...] = ()  # The stages that every rank finished.
    expected_ranks: int | None = None
    ranks: int | None = None  # The world size that the ranks found.
    backend: str = ""
    bandwidth: float | None = None  # The bus bandwidth of all-reduce, in bytes per second.
    left_out: tuple[str, ...] = ()  # Blocks of the config that need the real model, or write logs.
    outcome: SmokeOutcome = SmokeOutcome.PASSED
    stage: str = ""  # The stage in which the job failed or hung.
    culprits: tuple[int, ...] = ()  # The ranks that failed, or are furthest behind.
    hosts: tuple[str, ...] = ()  # The hosts of those ranks, or the one host that was found to be the cause.
    slow_hosts: tuple[str, ...] = ()
    links: tuple[float, ...] = ()  # Bytes per second from each node to the next, in a ring.
    message: str = ""
    output: str = ""
