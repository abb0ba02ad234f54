"""What cannot be known without running something is written ⟪like this⟫, and so shows in any text made of it."""

import re
from typing import Any

OPEN, CLOSE = "⟪", "⟫"
MARK = re.compile(rf"{OPEN}(?P<label>[^{OPEN}{CLOSE}·]*)(?:·\d+)?{CLOSE}")


def unknown(label: str, number: int = 1) -> str:
    """One word, with nothing special to a shell that reads it again. `number` tells values of one label apart."""
    return OPEN + re.sub(r"[^\w.-]", "", label)[:40] + f"·{number}" * (number > 1) + CLOSE


def is_known(value: Any) -> bool:
    if isinstance(value, str):
        return OPEN not in value
    if isinstance(value, dict):
        return all(map(is_known, value)) and all(map(is_known, value.values()))
    return not isinstance(value, list | tuple) or all(map(is_known, value))


def whole_number(value: Any) -> int | None:
    """None unless the text, or the value, is one."""
    text = str(value).strip()
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() and len(text) < 19 else None
