"""How a step of a probe went wrong."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    """Something of the target's raised, crashed or exited non-zero."""

    step: str
    message: str
    output: str = ""
    command: str = ""
    origin: str = ""  # The file in which an exception was raised.
    signal: str = ""

    @property
    def text(self) -> str:
        return f"{self.message}\n{self.output}"

    @property
    def evidence(self) -> list[str]:
        return [self.command, self.output.strip() or self.message]


@dataclass(frozen=True)
class Interruption:
    """A probe did not reach its end."""

    probe: str
    cause: str  # "timeout", "crash", "start" (the interpreter did not run it) or "broke" (an error of ours).
    stage: str = ""
    op: str = ""
    detail: str = ""  # The deadline, the signal or the error.
    output: str = ""
    running: tuple[str, ...] = ()  # The programs that it was waiting for.
    on_gpu: bool = False  # The stage is a call into the GPU driver.
