import errno


class Obstacle(Exception):
    """Why a step cannot be taken, or did not work. It reads as the end of a sentence."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output  # Of the program that failed.


class IndexUnreachable(Obstacle):
    """The package index did not answer."""


def explained(error: OSError | Obstacle) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return "the disk is full" + (f" at {error.filename}" if error.filename else "")
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)
