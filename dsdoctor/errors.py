from __future__ import annotations

from collections.abc import Iterable

from dsdoctor._util.phrases import listing


class UsageError(ValueError):
    """A wrong argument, or an input that cannot be opened."""

    @classmethod
    def unknown(cls, kind: str, name: str, known: Iterable[str]) -> UsageError:
        from difflib import get_close_matches

        known = sorted(known)
        # People write an id without its prefix, and an op as its class or flag.
        wanted = name.lower().replace(" ", "")
        nearest = [each for each in known if each.partition(".")[2] == wanted] or get_close_matches(
            wanted, known, 1, 0.4
        )
        suggestion = f"Did you mean {nearest[0]!r}? " if nearest else ""
        return cls(f"unknown {kind} {name!r}. {suggestion}`dsdoctor list` shows them all.")


class Changed(RuntimeError):
    """An undo would overwrite `paths`, which someone has changed since."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(paths)
        self.paths = paths

    def __str__(self) -> str:
        return f"{listing(self.paths)} changed or came since, and undoing would lose or break that"
