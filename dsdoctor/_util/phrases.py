"""Values as they read in a sentence."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby


def size(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{round(count, 1 if count < 10 else None):g} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:g} s"


def plural(count: int, noun: str) -> str:
    """For example "1 rank" or "2 ranks"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listing(items: Iterable[str], most: int = 4) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_line(text: str, most: int = 300) -> str:
    line = text.strip().partition("\n")[0].rstrip(". ")
    return shortened(line, most)


def shortened(text: str, most: int) -> str:
    """By whole words, so that no secret is cut into a piece that masking would not know."""
    return text if len(text) <= most else text[: most - 3].rpartition(" ")[0] + "..."


def host_list(hosts: Iterable[str], most: int = 8) -> str:
    """As Slurm writes it: node[01-04,07]."""
    families: dict[tuple[str, str], list[str]] = {}
    for host in dict.fromkeys(hosts):
        start, number, end = re.fullmatch(r"(.*?)([0-9]{0,9})([^0-9]*)", host, re.S).groups()  # type: ignore[union-attr]
        families.setdefault((start, end), []).append(number)
    names = []
    for (start, end), numbers in families.items():
        names += [start + end] * ("" in numbers)
        ordered = enumerate(sorted(filter(None, numbers), key=lambda each: (len(each), each)))
        runs = [[number for _, number in run] for _, run in groupby(ordered, lambda pair: int(pair[1]) - pair[0])]
        ranges = ["-".join(dict.fromkeys([run[0], run[-1]])) for run in runs]
        inside = ",".join([*ranges[:most], *["..."] * (len(ranges) > most)])
        names += [start + (inside if inside.isdigit() else f"[{inside}]") + end] * bool(ranges)
    return listing(names, most)
