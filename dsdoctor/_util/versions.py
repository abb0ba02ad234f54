"""Release numbers, compared by their leading digits: 2.6.0a0+ecf3bae.nv25.1 counts as 2.6.0."""

import re


def numbers(version: str) -> tuple[int, ...]:
    match = re.match(r"\d+(?:\.\d+)*", version, re.ASCII)
    return tuple(map(int, match[0].split("."))) if match else ()


def major(version: str) -> int:
    return (numbers(version) or (0,))[0]


def major_minor(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def between(version: str, first: str = "0", before: str | None = None) -> bool:
    """first <= version < before. A missing version is in no range."""
    found = numbers(version)
    padded = found + (0,) * (3 - len(found))
    return bool(found) and numbers(first) <= padded and (before is None or padded < numbers(before))
