"""The base of every enum that appears in JSON."""

from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:

    class Kind(Enum):
        """For mypy a kind is not text, so that it rejects `text is Kind.MEMBER`, which is always false."""

else:

    class Kind(str, Enum):
        """It prints as its value, as `enum.StrEnum` does from Python 3.11."""

        def __str__(self) -> str:
            return str(self.value)
