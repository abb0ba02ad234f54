"""What cannot be known without running something is written ⟪like this⟫, and so shows in any text made of it."""

from typing import Any

OPEN, CLOSE = "⟪", "⟫"


def unknown(source: str) -> str:
    """One word, in which nothing is special to a shell that reads it again."""
    return OPEN + "".join(each for each in source if each.isalnum() or each in "_.-")[:40] + CLOSE


def is_known(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_known, value)) and all(map(is_known, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    return not (isinstance(value, str) and OPEN in value)


def whole_number(value: Any) -> int | None:
    """None unless the text, or the value, is one."""
    text = str(value).strip()
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() and len(text) < 19 else None
