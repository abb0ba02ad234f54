"""How a step of a probe went wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor._util.kinds import Kind
from dsdoctor.facts.details import Details


class Step(Kind):
    """What a probe was doing."""

    IMPORT_TORCH = "import torch"
    IMPORT_DEEPSPEED = "import deepspeed"
    IMPORT_TORCHVISION = "import torchvision"
    IMPORT_TORCHAUDIO = "import torchaudio"
    IMPORT_TRITON = "import triton"
    NUMPY = "numpy"
    CONFIG = "config"
    ASK_NVML = "ask NVML"
    START_CUDA = "start"
    KERNEL = "kernel"
    MATMUL = "matmul"
    NCCL = "nccl"
    COMPATIBLE = "compatible"  # The op's builder is asked whether it can build here.
    NINJA = "ninja"
    BUILDER = "builder"  # The builder runs up to the point where it would compile.
    BUILD_FILE = "build file"  # ninja reads what the builder wrote.
    RELINK = "relink"  # The objects in the JIT cache are linked again.
    PREPROCESS = "preprocess"
    COMPILE = "compile"
    LINK = "link"
    LOAD = "load"  # The tiny trial library is loaded.
    REAL_OP = "real"  # The op itself is built, loaded or stepped.
    UNSUPPORTED_BY_BUILD_OPS = "prebuild"

    @property
    def module(self) -> str:
        """The module that this step imports, if it is an import."""
        return self.name.removeprefix("IMPORT_").lower() if self.name.startswith("IMPORT_") else ""


@dataclass(frozen=True)
class Recognised:
    """A symptom that matches the text of a failure."""

    id: str
    summary: str
    details: Details
    values: Mapping[str, str]  # All values that the symptom captured.


@dataclass(frozen=True)
class Failure:
    """Something in the target raised an exception, crashed, or exited with an error."""

    step: Step
    message: str
    output: str = ""
    command: str = ""
    origin: str = ""  # The file in which an exception was raised.
    signal: str = ""
    module: str = ""  # The module that an ImportError or an AttributeError is about.
    causes: tuple[Recognised, ...] = field(
        default=(), compare=False
    )  # The most likely first. The engine fills them in for the checks.

    @property
    def error_type(self) -> str:
        """The name of the exception, if it is one."""
        return self.message.partition(":")[0]

    def cause(self, *ids: str) -> Recognised | None:
        return next((each for each in self.causes if each.id in ids), None)

    def passed_through(self, *functions: str) -> bool:
        """Whether the traceback has a frame in one of them."""
        return any(f", in {name}\n" in self.output for name in functions)

    @property
    def evidence(self) -> list[str]:
        return [self.command, self.output.strip() or self.message]


class Ending(Kind):
    """Why a probe did not finish."""

    TIMEOUT = "timeout"
    CRASH = "crash"
    NOT_STARTED = "start"  # The interpreter did not run the probe.
    INTERNAL_ERROR = "broke"


@dataclass(frozen=True)
class Interruption:
    """A probe that did not finish."""

    probe: str
    cause: Ending
    stage: str = ""  # What the probe was doing, as text for people.
    module: str = ""  # The module that the probe was importing.
    op: str = ""
    detail: str = ""  # The deadline, the signal or the error.
    output: str = ""
    running: tuple[str, ...] = ()  # The programs that it was waiting for.
    on_gpu: bool = False  # The stage is a call into the GPU driver.
