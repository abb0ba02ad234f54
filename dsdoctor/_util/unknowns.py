"""A value that is only known at run time is written ⟪like this⟫, so it shows in any text that is built from it."""

import re
from typing import Any

OPEN, CLOSE = "⟪", "⟫"
MARK = re.compile(rf"{OPEN}(?P<label>[^{OPEN}{CLOSE}·]*)(?:·\d+)?{CLOSE}")


def unknown(label: str, number: int = 1) -> str:
    """Returns one word with no special shell characters. `number` tells apart values that share a label."""
    name = re.sub(r"[^\w.-]", "", label)[:40]
    suffix = f"·{number}" if number > 1 else ""
    return OPEN + name + suffix + CLOSE


def is_known(value: Any) -> bool:
    if isinstance(value, str):
        return OPEN not in value
    if isinstance(value, dict):
        return all(map(is_known, value)) and all(map(is_known, value.values()))
    return not isinstance(value, list | tuple) or all(map(is_known, value))


def whole_number(value: Any) -> int | None:
    """Returns None unless the value is an integer, or the text of one."""
    text = str(value).strip()
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() and len(text) < 19 else None
