"""The interpreter that is examined."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The interpreter that the job would run in."""

    python: str
    chosen_by: str  # For the report, such as "--python" or "the active venv".
    workdir: str
