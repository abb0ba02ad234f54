"""`test`, `[ ]` and `[[ ]]`."""

from __future__ import annotations

import fnmatch
import operator
import os
from collections.abc import Iterable

from dsdoctor._util.unknowns import is_known, whole_number
from dsdoctor.job.shell.state import State

Truth = bool | None  # None is "cannot be known".
_ORDERS = {"-eq": "eq", "-ne": "ne", "-lt": "lt", "-le": "le", "-gt": "gt", "-ge": "ge"}
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir, "-r": os.path.exists}
EQUALITIES = ("=", "==", "!=")


def negate(truth: Truth) -> Truth:
    return None if truth is None else not truth


def either(truths: Iterable[Truth]) -> Truth:
    seen = set(truths)
    return True if True in seen else None if None in seen else False


def matches(text: str, pattern: str) -> Truth:
    if pattern == "*":
        return True
    return fnmatch.fnmatchcase(text, pattern) if is_known([text, pattern]) and "(" not in pattern else None


def holds(words: list[str], state: State, patterns: bool = False) -> Truth:
    """With `patterns`, as in `[[ ]]`, the right of an equality is one."""
    if len(words) == 3 and words[1] in (*EQUALITIES, *_ORDERS):
        return _compare(words[0], words[1], words[2], patterns)
    for joins, flip in ((("||", "-o"), lambda truth: truth), (("&&", "-a"), negate)):
        if len(parts := _split(words, joins)) > 1:
            return flip(either(flip(holds(part, state, patterns)) for part in parts))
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
            return False if is_known(words) else None  # An empty variable without quotes: bash calls it an error.
    return None


def _test_file(flag: str, name: str, state: State) -> Truth:
    path = state.path(name)
    if name and (_FILE_TESTS[flag](path) or path in (state.folders if flag == "-d" else state.files)):
        return True
    # Another machine, or a command before this one, may have it.
    return None if name and (state.is_open or state.may_have_other_files) else False


def _compare(left: str, sign: str, right: str, patterns: bool) -> Truth:
    if not is_known([left, right]):
        return None
    if sign in EQUALITIES:
        equal = matches(left, right) if patterns else left == right
        return negate(equal) if sign == "!=" else equal
    numbers = [whole_number(each or ("0" if patterns else "")) for each in (left, right)]
    if None in numbers:
        return None if patterns else False
    return bool(getattr(operator, _ORDERS[sign])(*numbers))


def _split(words: list[str], joins: tuple[str, ...]) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word in joins and depth == 0 and parts[-1]:
            parts.append([])
        else:
            parts[-1].append(word)
    return parts
