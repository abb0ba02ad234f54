"""The job model: all that was learnt by reading a job, and none of it by running the job.

A value that cannot be known is None, or text with a mark from `dsdoctor.unknowns`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsdoctor._util.kinds import Kind

ANY_PACKAGE = "*"


@dataclass(frozen=True)
class Location:
    file: str  # Relative to where dsdoctor runs, if it is under there.
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class NoteKind(Kind):
    ENVIRONMENT = "environment"  # A change of the Python environment or the toolchain that was not followed.
    FILES = "files"  # A command that may create files.
    FOLDER = "folder"  # A change of folder that was not followed.
    VALUE = "value"  # A value that only running the script would give.
    BRANCH = "branch"  # A condition whose result is not known.
    SYNTAX = "syntax"  # Shell syntax that dsdoctor does not follow.
    LAUNCHES = "launches"  # More launch commands than dsdoctor judges.
    INSTALLS = "installs"  # A command that installs packages.
    KILLS = "kills"  # A command that ends processes.
    LIMITS = "limits"  # A ulimit command.
    REMOVES = "removes"  # The script removes this path.
    EXIT = "exit"  # The script exits before the launch.
    STOPS = "stops"  # bash stops with an error.
    UNSET = "unset"  # bash stops at a variable that is not set.
    FAILS = "fails"  # A command fails, and bash continues.
    LINE_ENDS = "line-ends"  # CR LF line ends.
    FATAL_LINE_ENDS = "fatal-line-ends"  # CR LF line ends that stop the job.


@dataclass(frozen=True)
class ScriptNote:
    """Something that the launch script does before the launch, or that could not be followed."""

    kind: NoteKind
    text: str
    location: Location | None = None
    about: tuple[str, ...] = ()  # The requirements that a command installs, or ANY_PACKAGE.


class HostfileFaultKind(Kind):
    UNREADABLE = "unreadable"
    BYTE_ORDER_MARK = "bom"
    BAD_ENTRY = "entry"
    EMPTY = "empty"


@dataclass(frozen=True)
class HostfileFault:
    """Why the deepspeed launcher rejects a hostfile."""

    kind: HostfileFaultKind
    text: str
    location: Location | None = None


@dataclass(frozen=True)
class Hostfile:
    path: str
    location: Location
    exists: bool = True
    hosts: Mapping[str, int] = field(default_factory=dict)  # With their slots.
    fault: HostfileFault | None = None


class Launcher(Kind):
    DEEPSPEED = "deepspeed"
    TORCHRUN = "torchrun"
    TORCH_LAUNCH = "torch.distributed.launch"
    ACCELERATE = "accelerate"
    PYTHON = "python"
    OTHER = "other"


class SlotSource(Kind):
    """What decides the GPUs that the deepspeed launcher uses."""

    INCLUDE = "--include"
    NUM_GPUS = "--num_gpus"
    CUDA_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
    HOSTFILE = "hostfile"


class RefusalKind(Kind):
    ARGUMENTS = "arguments"
    FILTER = "filter"  # --include or --exclude.
    ACCELERATE_CONFIG = "accelerate"
    ACCELERATE_CONFIG_MISSING = "accelerate-missing"


@dataclass(frozen=True)
class Refusal:
    """Why the launcher stops at once."""

    kind: RefusalKind
    text: str
    location: Location | None = None


@dataclass(frozen=True)
class Launch:
    launcher: Launcher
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
    slots_from: SlotSource | None = None
    discards_visible_devices: str = ""  # The value of CUDA_VISIBLE_DEVICES that the launcher overrules.
    port: int | None = None  # That it listens on here.
    rank_flag: bool = False  # It adds one to the script's arguments.
    sets_rank_variables: bool = True
    wrappers: tuple[str, ...] = ()  # "srun", "mpirun".
    tasks: int | None = 1  # Copies of the launcher that those start.
    allocated_nodes: int | None = None  # By Slurm.
    refusals: tuple[Refusal, ...] = ()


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


class ParserKind(Kind):
    ARGPARSE = "argparse"  # Only if `Entry.accepts` is certain to be complete.
    HYDRA = "hydra"
    CLICK = "click"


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
    parser_kind: ParserKind | None = None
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


class ConfigReader(Kind):
    HJSON = "deepspeed"  # DeepSpeed's own reader.
    STRICT_JSON = "json"
    PYTHON = "python"  # The config is a dict in the script.


class ConfigFaultKind(Kind):
    MISSING = "missing"
    UNREADABLE = "unreadable"
    SYNTAX = "syntax"  # No reader accepts it.
    NOT_JSON = "not-json"  # Only hjson accepts it.
    DUPLICATE_KEY = "duplicate"
    AUTO_NOT_FILLED = "not-filled"
    NOT_GIVEN = "absent"
    GIVEN_TWICE = "twice"  # Both in the call of deepspeed.initialize and in the arguments.


@dataclass(frozen=True)
class ConfigFault:
    """A fault that was found while the config was read."""

    kind: ConfigFaultKind
    text: str
    location: Location | None = None
    has_byte_order_mark: bool = False


@dataclass(frozen=True)
class Config:
    location: Location
    reader: ConfigReader | None = None
    faults: tuple[ConfigFault, ...] = ()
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
class Framework:
    """What calls deepspeed.initialize. Each is declared in dsdoctor/job/frameworks. The defaults mean unknown."""

    name: str = ""
    title: str = ""  # As it is named in a sentence.
    packages: tuple[str, ...] = ()  # That it needs, beside DeepSpeed.
    config_reader: ConfigReader | None = None
    script_initializes: bool = False  # The script calls deepspeed.initialize itself, so nothing fills in "auto".
    uses_accelerate: bool = False  # accelerate starts the process group, and completes the config.
    has_trainer_arguments: bool = False  # The config must agree with the TrainingArguments.
    cannot_fill: tuple[str, ...] = ()  # Keys whose "auto" other frameworks fill in, and this one does not.
    wraps_the_scripts_optimizer: bool = False  # With offload, it replaces that optimizer with DeepSpeed's.
    has_own_precision: bool = False  # The config must agree with accelerate's mixed_precision.

    @property
    def is_known(self) -> bool:
        return bool(self.name)


class Elsewhere(Kind):
    """Where a job runs, if not on this machine."""

    SLURM = "slurm"
    CONTAINER_OR_HOST = "container"
    HOSTFILE = "hostfile"
    GPU_MACHINE = "gpu-machine"

    @property
    def phrase(self) -> str:
        return {
            Elsewhere.SLURM: "on Slurm's nodes",
            Elsewhere.CONTAINER_OR_HOST: "in a container or on another host",
            Elsewhere.HOSTFILE: "on the hosts in the hostfile",
            Elsewhere.GPU_MACHINE: "on a machine with GPUs",
        }[self]


@dataclass(frozen=True)
class Job:
    """What is to be judged. With nothing given, the question is "can I train here"."""

    ops: tuple[str, ...] = ()  # Named by the user.
    all_ops: bool = False
    is_described: bool = False  # By a config, a launch command, a model or a hostfile.
    is_static: bool = False
    options: tuple[str, ...] = ()  # That give this same job to another dsdoctor command.
    min_gpus: int = 0
    ranks: int | None = None  # Given by the user.
    launch: Launch | None = None
    hostfile: Hostfile | None = None
    debugging: Debugging | None = None
    entry: Entry | None = None
    framework: Framework = Framework()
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
    elsewhere: Elsewhere | None = None
    lacks_env_file: bool = False  # There is a dsdoctor.env, and the job would not get its variables.
    wants_gpus: bool = False  # Of its scheduler.
    script_notes: tuple[ScriptNote, ...] = ()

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
    def unseen_changes(self) -> list[ScriptNote]:
        """To its environment."""
        return [note for note in self.script_notes if note.kind in (NoteKind.ENVIRONMENT, NoteKind.INSTALLS)]

    def removes(self, path: str) -> bool:
        """The script does, before the launch."""
        return any(
            f"{path}/".startswith(f"{note.text}/") for note in self.script_notes if note.kind is NoteKind.REMOVES
        )

    def has_note(self, *kinds: NoteKind) -> bool:
        return bool(self.notes_of(*kinds))

    def notes_of(self, *kinds: NoteKind) -> list[ScriptNote]:
        return [note for note in self.script_notes if note.kind in kinds]
