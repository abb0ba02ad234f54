"""Copies the script's argparse declarations to a new parser, so that argparse itself says what it rejects."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from dsdoctor._util.unknowns import is_known
from dsdoctor.job.python.values import is_plain

Declared = tuple[list[str], dict[str, Any]]
ACTIONS = ("store", "append", "store_true", "store_false", "count")
MOST_WORDS = 2000  # argparse takes quadratic time.


class _Refused(Exception):
    pass


class _Mirror(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _Refused(message)


def copy_of(flags: list[str], given: dict[str | None, Any]) -> Declared | None:
    options: dict[str, Any] = {name: given[name] for name in ("action", "nargs", "required") if name in given}
    if options.get("action", "store") not in ACTIONS or not all(map(is_plain, options.values())):
        return None
    kind = {"int": int, "float": float}.get(getattr(given.get("type"), "name", ""))
    choices = given.get("choices")
    is_comparable = kind or "type" not in given or getattr(given["type"], "name", "") == "str"
    if kind:
        options["type"] = kind
    if is_comparable and isinstance(choices, list) and all(map(is_plain, choices)):
        options["choices"] = choices
    return flags, options


def refusal_of(declared: Sequence[Declared], words: Sequence[str], abbreviates: bool) -> str:
    """Returns the error of argparse, if any. Unknown flags are reported separately, by their own findings."""
    if len(words) > MOST_WORDS:
        return ""
    are_known = is_known(words)
    mirror = _Mirror(add_help=False, allow_abbrev=abbreviates, conflict_handler="resolve")
    try:
        for flags, options in declared:
            dropped = set()
            if not are_known:
                dropped |= {"type", "choices"}
            if any("rank" in flag for flag in flags):  # The launcher supplies this flag.
                dropped.add("required")
            mirror.add_argument(*flags, **{name: value for name, value in options.items() if name not in dropped})
        extra = mirror.parse_known_args(words)[1]
    except _Refused as refusal:
        return str(refusal).partition(" (choose from")[0]
    except (TypeError, ValueError, argparse.ArgumentError):
        return ""
    return f"unrecognized argument {extra[0]!r}" if extra and are_known else ""
