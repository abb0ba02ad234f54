"""The exceptions that dsdoctor's public functions raise."""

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
        with_prefix = [candidate for candidate in known if candidate.partition(".")[2] == wanted]
        nearest = with_prefix or get_close_matches(wanted, known, n=1, cutoff=0.4)
        suggestion = f"Did you mean {nearest[0]!r}? " if nearest else ""
        return cls(f"unknown {kind} {name!r}. {suggestion}`dsdoctor list` shows them all.")


class Changed(RuntimeError):
    """An undo would overwrite `paths`, which someone has changed since."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(paths)
        self.paths = paths

    def __str__(self) -> str:
        return f"{listing(self.paths)} changed or appeared after the fix, so an undo would lose or break that work"
