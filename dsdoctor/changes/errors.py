"""Why a change could not be made."""

import errno


class Obstacle(Exception):
    """Why a step cannot be applied, or did not work. The message is written to end a sentence."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output  # The output of the program that failed.


class IndexUnreachable(Obstacle):
    """The package index did not answer."""


def explained(error: OSError | Obstacle) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return f"the disk is full at {error.filename}" if error.filename else "the disk is full"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)
