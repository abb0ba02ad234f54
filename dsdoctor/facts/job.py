"""The job model: all that was learnt by reading a job, and none of it by running the job.

A value that cannot be known is None, or text with a mark from `dsdoctor.unknowns`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ANY_PACKAGE = "*"


@dataclass(frozen=True)
class Location:
    file: str  # Relative to where dsdoctor runs, if it is under there.
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Remark:
    """Something that a reader met. Its holder lists the kinds."""

    kind: str
    text: str
    location: Location | None = None
    about: tuple[str, ...] = ()  # The requirements that a command installs, or ANY_PACKAGE.


@dataclass(frozen=True)
class Hostfile:
    path: str
    location: Location
    exists: bool = True
    hosts: Mapping[str, int] = field(default_factory=dict)  # With their slots.
    fault: Remark | None = None


@dataclass(frozen=True)
class Launch:
    launcher: str  # "deepspeed", "torchrun", "torch.distributed.launch", "accelerate", "python" or "other".
    program: str = ""
    found: bool | None = True  # Whether the shell finds `program`.
    written: str = ""  # The command as the user wrote it.
    location: Location | None = None
    flags: Mapping[str, str] = field(default_factory=dict)  # The launcher's, by full name with underscores.
    spellings: tuple[str, ...] = ()  # The same, as written.
    script: str = ""
    is_module: bool = False
    arguments: tuple[str, ...] = ()  # The script's.
    nodes: int | None = 1
    ranks_per_node: int | None = None  # On the fullest node.
    ranks: int | None = None
    one_per_device: bool = False  # The launcher counts the devices, less `excluded_slots`.
    excluded_slots: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()  # Those of a hostfile that it uses.
    slots: tuple[int, ...] = ()  # The devices that the deepspeed launcher gives this node's ranks.
    named_slots: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # By host, where a filter picks them.
    slots_from: str = ""  # "--include", "--num_gpus", "CUDA_VISIBLE_DEVICES" or "hostfile".
    discards_visible_devices: str = ""  # The value of CUDA_VISIBLE_DEVICES that the launcher overrules.
    port: int | None = None  # That it listens on here.
    rank_flag: bool = False  # It adds one to the script's arguments.
    sets_rank_variables: bool = True
    wrappers: tuple[str, ...] = ()  # "srun", "mpirun".
    tasks: int | None = 1  # Copies of the launcher that those start.
    allocated_nodes: int | None = None  # By Slurm.
    # Why the launcher stops at once: its "arguments", its "filter", or its YAML: "accelerate", "accelerate-missing".
    refusals: tuple[Remark, ...] = ()


def slots_on(launch: Launch | None, host: str, count: int) -> str:
    """The devices that the deepspeed launcher gives that host's `count` ranks, as CUDA_VISIBLE_DEVICES lists them."""
    named = launch.named_slots.get(host) if launch else None
    return ",".join(map(str, named or range(count)))


@dataclass(frozen=True)
class Optimizer:
    """One that the entry script makes."""

    name: str  # As imported: "deepspeed.ops.adam.FusedAdam".
    location: Location
    keywords: tuple[str, ...] = ()
    is_certain: bool = False  # It is the one that the job uses.


@dataclass(frozen=True)
class Entry:
    """The entry script, with the project's modules that it imports."""

    path: str
    found: bool | None = True
    unread: str = ""  # Why its source says nothing.
    is_rewritten: bool = False  # By the launch script.
    sets_variables: tuple[str, ...] = ()  # In os.environ.
    chooses_a_cache: bool = False  # Of models.
    parser: Location | None = None  # Where it parses its arguments.
    parser_kind: str = ""  # "argparse" only if `accepts` is surely all; else "hydra", "click" or none.
    accepts: tuple[str, ...] = ()
    abbreviates: bool = True
    refusal: str = ""  # What that parser says of the values of the flags that it takes.
    optimizers: tuple[Optimizer, ...] = ()
    passes_optimizer: bool | None = None  # To deepspeed.initialize or the Trainer.
    passes_scheduler: bool | None = None
    starts_own_ranks: bool = False  # Or sets up its own process group.
    may_spawn: bool = False  # More ranks than its launcher starts.
    may_do_without: bool = False  # It calls DeepSpeed under a condition that is not known.


@dataclass(frozen=True)
class Argument:
    """A value of the Trainer's or accelerate's that a key of the config must agree with."""

    name: str
    value: Any
    is_certain: bool = True


@dataclass(frozen=True)
class Config:
    location: Location
    reader: str = ""  # "deepspeed" (hjson), "json" (strict), "python" (a dict), or not known.
    # "missing", "unreadable", "syntax" (for any reader), "not-json" (but hjson), "duplicate", "not-filled", "absent",
    # and "twice": the script gives deepspeed.initialize one config, and its arguments another.
    remarks: tuple[Remark, ...] = ()
    written: Mapping[str, Any] | None = None
    filled: Mapping[str, Any] | None = None  # As DeepSpeed gets it. Where "auto" is not known, a stand-in.
    lines: Mapping[str, int] = field(default_factory=dict)  # By dotted key.
    arguments: Mapping[str, Argument] = field(default_factory=dict)  # By dotted key.
    doubt: str = ""  # Why DeepSpeed may get another config.
    assumed: tuple[str, ...] = ()  # Dotted keys and blocks that `filled` has a stand-in for, or lacks. "" is any key.

    @property
    def is_read(self) -> bool:
        return self.filled is not None and not self.doubt and "" not in self.assumed

    def knows(self, *keys: str) -> bool:
        return not any(not each or f"{key}.".startswith(f"{each}.") for key in keys for each in self.assumed)

    def at(self, key: str) -> Location:
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return Location(self.location.file, self.lines.get(key, self.location.line))

    def get(self, key: str, default: Any = None) -> Any:
        return lookup(self.filled, key, default)


def lookup(data: Any, key: str, default: Any = None) -> Any:
    for name in key.split("."):
        if not isinstance(data, Mapping) or name not in data:
            return default
        data = data[name]
    return data


@dataclass(frozen=True)
class Debugging:
    """The debugger configuration that a job came from."""

    name: str
    location: Location
    lines: Mapping[str, int]  # By key.
    type: str
    module: str
    program: str
    python: str
    names_python: bool
    programs_python: str  # Of the environment that `program` is in.
    missing: Mapping[str, str]  # By key, the paths that do not exist.
    tildes: Mapping[str, str]  # By key.
    joined: tuple[tuple[str, ...], ...]  # Each was written as one argument.
    follows_children: bool
    shares_port_with: str = ""


@dataclass(frozen=True)
class Reference:
    """A path, or a name on the Hugging Face Hub, among the job's arguments."""

    option: str
    value: str


@dataclass(frozen=True)
class Job:
    """What is to be judged. With nothing given, the question is "can I train here"."""

    ops: tuple[str, ...] = ()  # Named by the user.
    all_ops: bool = False
    is_described: bool = False  # By a config, a launch command, a model or a hostfile.
    is_static: bool = False
    min_gpus: int = 0
    ranks: int | None = None  # Given by the user.
    launch: Launch | None = None
    hostfile: Hostfile | None = None
    debugging: Debugging | None = None
    entry: Entry | None = None
    framework: str = ""  # What calls deepspeed.initialize: the "script", the "trainer" or "accelerate".
    config: Config | None = None
    needed_ops: tuple[str, ...] = ()
    possible_ops: tuple[str, ...] = ()
    splits_model: bool = False  # Fewer ranks than all may be data-parallel.
    trains_part: bool = False  # There are signs of LoRA, or of frozen weights.
    quantizes: bool = False
    loader_workers: int = 0
    trainer_uses_cpu: bool | None = None
    asks_for_tf32: bool = False
    warmup_steps: int | None = None  # Of the Trainer's arguments.
    model: Reference | None = None
    data: tuple[Reference, ...] = ()
    output: Reference | None = None
    elsewhere: str = ""  # Where it runs, if not on this machine.
    lacks_env_file: bool = False  # There is a dsdoctor.env, and the job would not get its variables.
    wants_gpus: bool = False  # Of its scheduler.
    # What was not followed: a change of the "environment", of "files" or of the "folder", a "value", a "branch", an
    # "exit", "syntax", DOS "line-ends", "launches" past the limit, or a command that "installs" packages, "kills"
    # processes or sets "limits". And what happens: bash "stops", at an "unset" variable or for its
    # "fatal-line-ends", a command "fails" and bash goes on, or the script "removes" a path.
    gaps: tuple[Remark, ...] = ()

    @property
    def trains(self) -> bool:
        return self.is_described or not (self.ops or self.all_ops)

    @property
    def settings(self) -> Mapping[str, Any] | None:
        """The config as DeepSpeed gets it."""
        return self.config.filled if self.config else None

    @property
    def location(self) -> Location | None:
        """Of the launch command."""
        return self.launch.location if self.launch else None

    @property
    def unseen_changes(self) -> list[Remark]:
        """To its environment."""
        return [gap for gap in self.gaps if gap.kind in ("environment", "installs")]

    def removes(self, path: str) -> bool:
        """The script does, before the launch."""
        return any(f"{path}/".startswith(f"{gap.text}/") for gap in self.gaps if gap.kind == "removes")

    def has_gap(self, *kinds: str) -> bool:
        return any(gap.kind in kinds for gap in self.gaps)
