"""The interpreter that is examined."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The interpreter that the job would run in."""

    python: str
    chosen_by: str  # For the report: "--python", "the active venv" and the like.
    workdir: str
