"""What was observed about the job's config, launch and model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.hardware import Folder
from dsdoctor.facts.outcomes import Failure, Recognised


class RejectionKind(Kind):
    EXTRA_KEY = "extra"
    REMOVED_KEY = "removed"
    BAD_VALUE = "value"  # The value is wrong whatever the other keys are.
    OTHER = "other"


class ConfigStep(Kind):
    CONFIG = "config"
    ENGINE = "engine"
    OPTIMIZER = "optimizer"
    SCHEDULER = "scheduler"


@dataclass(frozen=True)
class Rejection:
    setting: str  # A dotted key. Empty if no one key is to blame.
    kind: RejectionKind
    step: ConfigStep
    message: str
    known: tuple[str, ...] = ()  # The keys that an extra one's block takes.
    output: str = ""
    causes: tuple[Recognised, ...] = ()  # As in `Failure`.

    def shows(self, id: str) -> bool:
        return any(each.id == id for each in self.causes)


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


class PortObstacle(Kind):
    BUSY = "busy"
    PRIVILEGED = "privileged"
    INVALID = "invalid"


@dataclass(frozen=True)
class Port:
    number: int
    obstacle: PortObstacle | None = None
    holder: int | None = None
    program: str = ""
    free: int | None = None  # Another one.
    is_the_jobs_own: bool = False  # dsdoctor runs inside the job that listens there.


@dataclass(frozen=True)
class LaunchResources:
    port: Port | None = None
    finds_a_port: bool = False  # This release of the launcher does, at least when it is given none.
    launcher_flags: tuple[str, ...] = ()  # Empty if its source was not found.
    folders: Mapping[str, Folder] = field(default_factory=dict)
    missing_data: tuple[str, ...] = ()
    has_pdsh: bool = True


class WeightFault(Kind):
    MISSING = "missing"
    TRUNCATED = "truncated"
    POINTER = "pointer"  # A Git LFS pointer.
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Model:
    name: str
    place: str = ""  # Empty if it is neither a path nor in the Hugging Face cache.
    is_local: bool = False
    is_offline: bool = False
    files: int = 0  # Of weights.
    faults: Mapping[str, WeightFault] = field(default_factory=dict)  # By file.
    lacks_index: bool = False
    parameters: int = 0
    is_counted: bool = True  # From headers; else worked out from sizes.
    largest_tensor: int = 0
    is_quantized: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float  # Of the slowest rank.


class SmokeOutcome(Kind):
    PASSED = "passed"
    FAILED = "failed"
    HUNG = "hung"
    WRONG_WORLD_SIZE = "world-size"


@dataclass(frozen=True)
class SmokeRun:
    command: str
    stages: tuple[Stage, ...] = ()  # That every rank finished.
    expected_ranks: int | None = None
    ranks: int | None = None  # The world size that they found.
    backend: str = ""
    bandwidth: float | None = None  # Of all-reduce, in bytes a second over the bus.
    left_out: tuple[str, ...] = ()  # Blocks of the config that need the real model, or write logs.
    outcome: SmokeOutcome = SmokeOutcome.PASSED
    stage: str = ""  # In which it failed or hung.
    culprits: tuple[int, ...] = ()  # The ranks that failed, or are furthest behind.
    hosts: tuple[str, ...] = ()  # Theirs, or the one that it was narrowed down to.
    slow_hosts: tuple[str, ...] = ()
    links: tuple[float, ...] = ()  # Bytes a second from each node to the next, round the ring.
    message: str = ""
    output: str = ""
