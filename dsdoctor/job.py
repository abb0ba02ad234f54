from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """What is to be judged. With no ops named, the question is "can I train here"."""

    ops: tuple[str, ...] = ()
    all_ops: bool = False

    @property
    def trains(self) -> bool:
        return not (self.ops or self.all_ops)
