"""Formats values for use in a sentence."""

from __future__ import annotations

import re
from collections.abc import Iterable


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
    """Cuts between words, because masking would not recognise half of a secret."""
    return text if len(text) <= most else text[: most - 3].rpartition(" ")[0] + "..."


def host_list(hosts: Iterable[str], most: int = 8) -> str:
    """Writes host names as Slurm does, for example node[01-04,07]."""
    families: dict[tuple[str, str], list[str]] = {}
    for host in dict.fromkeys(hosts):
        start, number, end = re.fullmatch(r"(.*?)([0-9]{0,9})([^0-9]*)", host, re.S).groups()  # type: ignore[union-attr]
        families.setdefault((start, end), []).append(number)
    names = []
    for (start, end), numbers in families.items():
        if "" in numbers:
            names.append(start + end)
        ranges = _ranges(filter(None, numbers))
        if len(ranges) > most:
            ranges[most:] = ["..."]
        inside = ",".join(ranges)
        if inside.isdigit():
            names.append(f"{start}{inside}{end}")
        elif inside:
            names.append(f"{start}[{inside}]{end}")
    return listing(names, most)


def _ranges(numbers: Iterable[str]) -> list[str]:
    """For example ["01-03", "07"]. Leading zeros are kept."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and int(number) == int(runs[-1][-1]) + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs]
