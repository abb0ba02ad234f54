"""What a finding tells its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from types import UnionType
from typing import Any, get_args, get_origin

from dsdoctor.facts.job import Launcher
from dsdoctor.facts.kinds import OpSource


@dataclass(frozen=True)
class Details:
    """A check sets the fields that its recipe reads. A symptom sets one by capturing a value of the same name."""

    # Files and folders.
    file: str = ""
    line: int | None = None
    path: str = ""
    folder: str = ""
    files: tuple[str, ...] = ()
    has_byte_order_mark: bool = False

    # A correction to the config, or to launch.json.
    key: str = ""  # A dotted key, such as zero_optimization.stage.
    current: str = ""  # The key's present value, as JSON.
    value: str = ""  # The correct value, as JSON.
    rename: str = ""  # The correct name of the key.
    block: str | None = None  # The block that the key belongs in. "" is the top level.
    remove: bool = False
    flag: str = ""  # A flag to add to the script's arguments.

    # Environment variables.
    variable: str = ""
    variables: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # Variables, with the values that they need.
    drop_folders: tuple[str, ...] = ()  # Folders to remove from `variable`.
    add_folder: str = ""

    # Python packages.
    package: str = ""
    requirement: str = ""
    required_by: str = ""
    floor: str = ""  # The oldest version of DeepSpeed that would work.
    module: str = ""
    name: str = ""  # The name that Python could not find or load.
    moved: bool = False  # The module is now somewhere else in its package.
    too_new: bool = False
    asks_torch: bool = False  # DeepSpeed asked torch for a GPU, before triton did.
    killed: bool = False  # The process got SIGKILL.

    # Ops, and the tools that build them.
    source: OpSource | None = None
    root: str = ""  # The top folder of the JIT cache.
    lock: str = ""
    holder: int | None = None  # The process that holds the lock.
    in_doubt: bool = False  # A process that dsdoctor cannot see may hold the lock.
    library: str = ""
    header: str = ""
    at_load: bool = False  # The library is needed to load the op, not to link it.
    at_import: bool = False  # The fault stops `import deepspeed`.
    of_an_op: bool = False  # An op needs the GPU, whether or not the job trains.
    nodes_differ: bool = False  # The nodes have different CPU features.
    tool: str = ""
    home: str = ""  # The folder of the CUDA toolkit.
    oldest: int | None = None  # The oldest gcc version that works.
    newest: int | None = None  # The newest gcc version that works.
    jobs: int | None = None  # How many compilers fit in memory.
    architecture: int | None = None  # A compute capability, times ten.
    garbled: bool = False  # DeepSpeed misread the architecture.
    listed: bool = False  # TORCH_CUDA_ARCH_LIST names the architecture.

    # GPUs.
    working: str = ""  # The GPUs that are left, as CUDA_VISIBLE_DEVICES lists them.
    visible: str = ""  # The GPUs that the user meant, in the same form.
    chosen_by_flags: bool = False  # The deepspeed launcher would ignore CUDA_VISIBLE_DEVICES.
    torch_works: bool = False
    service: str = ""  # A service of the driver that is not running.
    kernel_module: str = ""  # A module of the driver that must be loaded again.

    # The launch.
    launcher: Launcher | None = None
    program: str = ""
    script: str = ""
    command: str = ""  # The command as the user wrote it.
    words: tuple[str, ...] = ()  # The flags or arguments at fault.
    ranks: int | None = None
    nodes: int | None = None
    several_nodes: bool = False
    uses_mpi: bool = False
    host: str = ""
    address: str = ""
    port: int | None = None
    free_port: int | None = None

    # The model, memory and limits.
    model: str = ""
    is_on_hub: bool = False
    pointers: bool = False  # Git LFS pointers are in place of the weights.
    saved: int | None = None  # The number of ranks that saved a checkpoint.
    stage: int | None = None  # The ZeRO stage with which the model would fit.
    offload: tuple[str, ...] = ()  # The offload blocks with which the model would fit.
    needed_bytes: int | None = None
    checkpoints: bool = False  # Checkpoints are what fills the disk.
    hard_limit: int | None = None  # None is unlimited.

    @classmethod
    def from_text(cls, values: Mapping[str, str]) -> "Details":
        """From what a symptom captured, or a plugin's check gave as `values`. Other names are left out."""
        kinds = {each.name: each.type for each in fields(cls)}
        return cls(**{name: _parsed(kinds[name], text) for name, text in values.items() if name in kinds})


def _parsed(kind: Any, text: str) -> Any:
    if get_origin(kind) is UnionType:
        kind = get_args(kind)[0]
    if kind is bool:
        return bool(text)
    if kind is int:
        return int(text[:18]) if text.isdecimal() else None
    if get_origin(kind) is tuple:
        return tuple(text.split())
    if get_origin(kind) is Mapping:
        return {}
    if issubclass(kind, Enum):
        return next((member for member in kind if member.value == text), None)
    return text
