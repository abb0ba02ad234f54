"""The job, as dsdoctor read it without running it.

A value that cannot be known is None, or text with a mark from dsdoctor/_util/unknowns.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dsdoctor._util.kinds import Kind

ANY_PACKAGE = "*"


@dataclass(frozen=True)
class Location:
    """A line in one of the user's files."""

    file: str  # Relative to dsdoctor's working folder, if the file is inside that folder.
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class NoteKind(Kind):
    """What a `ScriptNote` is about."""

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
    """Something that the launch script does before the launch, or that dsdoctor could not follow."""

    kind: NoteKind
    text: str
    location: Location | None = None
    about: tuple[str, ...] = ()  # The requirements that a command installs, or ANY_PACKAGE.


class HostfileFaultKind(Kind):
    """What is wrong with a hostfile."""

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
    """The hostfile of the deepspeed launcher."""

    path: str
    location: Location
    exists: bool = True
    hosts: Mapping[str, int] = field(default_factory=dict)  # Each host, with its number of slots.
    fault: HostfileFault | None = None


class Launcher(Kind):
    """The program that starts the ranks."""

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
    """Which part of its input the launcher rejects."""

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
    """The launch command."""

    launcher: Launcher
    program: str = ""
    found: bool | None = True  # Whether the shell finds `program`.
    written: str = ""  # The command as the user wrote it.
    location: Location | None = None
    flags: Mapping[str, str] = field(default_factory=dict)  # The launcher's flags, by full name with underscores.
    spellings: tuple[str, ...] = ()  # The same flags, as the user wrote them.
    script: str = ""
    is_module: bool = False
    arguments: tuple[str, ...] = ()  # The script's arguments.
    nodes: int | None = 1
    ranks_per_node: int | None = None  # On the node with the most ranks.
    ranks: int | None = None
    one_per_device: bool = False  # The launcher starts a rank on each device, except `excluded_slots`.
    excluded_slots: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()  # The hosts of the hostfile that the launcher uses.
    slots: tuple[int, ...] = ()  # The devices that the deepspeed launcher gives this node's ranks.
    named_slots: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # By host, where a filter picks them.
    slots_from: SlotSource | None = None
    discards_visible_devices: str = ""  # The value of CUDA_VISIBLE_DEVICES that the launcher overrules.
    port: int | None = None  # The port that the launcher listens on, on this machine.
    rank_flag: bool = False  # The launcher adds a rank flag to the script's arguments.
    sets_rank_variables: bool = True
    wrappers: tuple[str, ...] = ()  # For example, "srun" or "mpirun".
    tasks: int | None = 1  # How many copies of the launcher the wrappers start.
    allocated_nodes: int | None = None  # The number of nodes that Slurm gives.
    refusals: tuple[Refusal, ...] = ()


def slots_on(launch: Launch | None, host: str, count: int) -> str:
    """The devices that the deepspeed launcher gives that host's `count` ranks, as CUDA_VISIBLE_DEVICES lists them."""
    named = launch.named_slots.get(host) if launch else None
    return ",".join(map(str, named or range(count)))


@dataclass(frozen=True)
class Optimizer:
    """An optimizer that the entry script creates."""

    name: str  # As imported: "deepspeed.ops.adam.FusedAdam".
    location: Location
    keywords: tuple[str, ...] = ()
    is_certain: bool = False  # The job certainly uses this optimizer.


class ParserKind(Kind):
    """The library with which the entry script parses its arguments."""

    ARGPARSE = "argparse"  # Only if `Entry.accepts` is certain to be complete.
    HYDRA = "hydra"
    CLICK = "click"


@dataclass(frozen=True)
class Entry:
    """The entry script, with the project's modules that it imports."""

    path: str
    found: bool | None = True
    unread: str = ""  # Why dsdoctor could not read the script.
    is_rewritten: bool = False  # The launch script changes this file.
    sets_variables: tuple[str, ...] = ()  # The names that the script sets in os.environ.
    chooses_a_cache: bool = False  # The script chooses its own cache folder for models.
    parser: Location | None = None  # Where the script parses its arguments.
    parser_kind: ParserKind | None = None
    accepts: tuple[str, ...] = ()  # The flags that the parser accepts.
    abbreviates: bool = True
    refusal: str = ""  # The parser's error for the value of a flag.
    optimizers: tuple[Optimizer, ...] = ()
    passes_optimizer: bool | None = None  # The script passes an optimizer to deepspeed.initialize or the Trainer.
    passes_scheduler: bool | None = None
    starts_own_ranks: bool = False  # The script starts ranks, or sets up its own process group.
    may_spawn: bool = False  # The script may start more ranks than its launcher does.
    may_do_without: bool = False  # The script calls DeepSpeed under a condition that is not known.


@dataclass(frozen=True)
class Argument:
    """An argument of the Trainer or of accelerate. A key of the config must agree with it."""

    name: str
    value: Any
    is_certain: bool = True


class ConfigReader(Kind):
    """How the job reads its config."""

    HJSON = "deepspeed"  # DeepSpeed's own reader.
    STRICT_JSON = "json"
    PYTHON = "python"  # The config is a dict in the script.


class ConfigFaultKind(Kind):
    """What is wrong with a config file, or with the way that it is given."""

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
    """The job's DeepSpeed config."""

    location: Location
    reader: ConfigReader | None = None
    faults: tuple[ConfigFault, ...] = ()
    written: Mapping[str, Any] | None = None  # The config as the user wrote it.
    filled: Mapping[str, Any] | None = None  # As DeepSpeed gets it. An unknown "auto" has an assumed value.
    lines: Mapping[str, int] = field(default_factory=dict)  # By dotted key.
    arguments: Mapping[str, Argument] = field(default_factory=dict)  # By dotted key.
    doubt: str = ""  # Why DeepSpeed may get another config.
    assumed: tuple[str, ...] = ()  # Dotted keys and blocks that are assumed or missing in `filled`. "" is any key.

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
    """The configuration in launch.json that the job came from."""

    name: str
    location: Location
    lines: Mapping[str, int]  # By key.
    type: str
    module: str
    program: str
    python: str
    names_python: bool
    programs_python: str  # The Python of the environment that `program` is in.
    missing: Mapping[str, str]  # By key, the paths that do not exist.
    tildes: Mapping[str, str]  # By key.
    joined: tuple[tuple[str, ...], ...]  # Groups of words that were written as one argument.
    follows_children: bool
    shares_port_with: str = ""


@dataclass(frozen=True)
class Reference:
    """A path, or a name on the Hugging Face Hub, among the job's arguments."""

    option: str
    value: str


@dataclass(frozen=True)
class Framework:
    """What calls deepspeed.initialize. Each one is declared in dsdoctor/job/frameworks. No name means unknown."""

    name: str = ""
    title: str = ""  # Its name in a sentence.
    packages: tuple[str, ...] = ()  # The packages that it needs, besides DeepSpeed.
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
    """The job to judge. If the user gave no job, the question is "can I train here?"."""

    ops: tuple[str, ...] = ()  # The ops that the user named.
    all_ops: bool = False
    is_described: bool = False  # The user gave a config, a launch command, a model or a hostfile.
    is_static: bool = False
    options: tuple[str, ...] = ()  # The options that give the same job to another dsdoctor command.
    min_gpus: int = 0
    ranks: int | None = None  # The number of ranks that the user gave.
    launch: Launch | None = None
    hostfile: Hostfile | None = None
    debugging: Debugging | None = None
    entry: Entry | None = None
    framework: Framework = Framework()
    config: Config | None = None
    needed_ops: tuple[str, ...] = ()
    possible_ops: tuple[str, ...] = ()
    splits_model: bool = False  # The model is split, so not all ranks may be data-parallel.
    trains_part: bool = False  # There are signs of LoRA, or of frozen weights.
    quantizes: bool = False
    loader_workers: int = 0
    trainer_uses_cpu: bool | None = None
    asks_for_tf32: bool = False
    warmup_steps: int | None = None  # From the Trainer's arguments.
    model: Reference | None = None
    data: tuple[Reference, ...] = ()
    output: Reference | None = None
    elsewhere: Elsewhere | None = None
    lacks_env_file: bool = False  # There is a dsdoctor.env, and the job would not get its variables.
    wants_gpus: bool = False  # The job asks its scheduler for GPUs.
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
        """Where the launch command is written."""
        return self.launch.location if self.launch else None

    @property
    def unseen_changes(self) -> list[ScriptNote]:
        """Changes that the script makes to its environment, and that dsdoctor could not follow."""
        return [note for note in self.script_notes if note.kind in (NoteKind.ENVIRONMENT, NoteKind.INSTALLS)]

    def removes(self, path: str) -> bool:
        """Whether the script removes this path before the launch."""
        return any(
            f"{path}/".startswith(f"{note.text}/") for note in self.script_notes if note.kind is NoteKind.REMOVES
        )

    def has_note(self, *kinds: NoteKind) -> bool:
        return bool(self.notes_of(*kinds))

    def notes_of(self, *kinds: NoteKind) -> list[ScriptNote]:
        return [note for note in self.script_notes if note.kind in kinds]
