"""Values as they read in a sentence."""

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


def listing(items: Iterable[str], most: int = 4) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_line(text: str, most: int = 300) -> str:
    line = text.strip().partition("\n")[0].rstrip(". ")
    return line if len(line) <= most else line[: most - 3] + "..."
