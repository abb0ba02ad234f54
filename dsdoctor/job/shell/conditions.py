"""`test`, `[ ]` and `[[ ]]`."""

from __future__ import annotations

import fnmatch
import operator
import os
from collections.abc import Iterable

from dsdoctor._util.unknowns import is_known, whole_number
from dsdoctor.job.shell.state import State

Truth = bool | None  # None means that the result cannot be determined.
_ORDERS = {"-eq": "eq", "-ne": "ne", "-lt": "lt", "-le": "le", "-gt": "gt", "-ge": "ge"}
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir, "-r": os.path.exists}
EQUALITIES = ("=", "==", "!=")


def negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def either(truths: Iterable[Truth]) -> Truth:
    seen = set(truths)
    if True in seen:
        return True
    return None if None in seen else False


def matches(text: str, pattern: str) -> Truth:
    if pattern == "*":
        return True
    return fnmatch.fnmatchcase(text, pattern) if is_known([text, pattern]) and "(" not in pattern else None


def holds(words: list[str], state: State, patterns: bool = False) -> Truth:
    """With `patterns`, the right side of an equality is a pattern, as it is in `[[ ]]`."""
    if len(words) == 3 and words[1] in (*EQUALITIES, *_ORDERS):
        return _compare(words[0], words[1], words[2], patterns)
    if len(parts := _split(words, ("||", "-o"))) > 1:
        return either(holds(part, state, patterns) for part in parts)
    if len(parts := _split(words, ("&&", "-a"))) > 1:
        return negate(either(negate(holds(part, state, patterns)) for part in parts))
    match words:
        case []:
            return False
        case [word]:
            return bool(word) if is_known(word) else None
        case ["!", *rest]:
            return negate(holds(rest, state, patterns))
        case ["(", *inner, ")"]:
            return holds(inner, state, patterns)
        case ["-n" | "-z" as flag, word] if is_known(word):
            return bool(word) == (flag == "-n")
        case ["-v", name]:
            return state.values(name) is not None
        case [flag, word] if flag in _FILE_TESTS and is_known(word):
            return _test_file(flag, word, state)
        case [flag, _] if not flag.startswith("-") or flag in _ORDERS:
            return False if is_known(words) else None  # An empty variable without quotes is an error in bash.
    return None


def _test_file(flag: str, name: str, state: State) -> Truth:
    path = state.path(name)
    if name and (_FILE_TESTS[flag](path) or path in (state.folders if flag == "-d" else state.files)):
        return True
    # The file may exist on another machine, or an earlier command may create it.
    return None if name and (state.is_open or state.may_have_other_files) else False


def _compare(left: str, sign: str, right: str, patterns: bool) -> Truth:
    if not is_known([left, right]):
        return None
    if sign in EQUALITIES:
        equal = matches(left, right) if patterns else left == right
        return negate(equal) if sign == "!=" else equal
    numbers = [whole_number(side or ("0" if patterns else "")) for side in (left, right)]
    if None in numbers:
        return None if patterns else False
    return bool(getattr(operator, _ORDERS[sign])(*numbers))


def _split(words: list[str], joins: tuple[str, ...]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += {"(": 1, ")": -1}.get(word, 0)
        if word in joins and depth == 0 and parts[-1]:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts
