"""The base of every enum that appears in JSON."""

from enum import Enum


class Kind(str, Enum):
    """It prints as its value, as `enum.StrEnum` does from Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)
