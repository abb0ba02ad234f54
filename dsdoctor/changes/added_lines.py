"""Lines that we add to a user's file. The file is not backed up, because it may hold secrets and keeps changing."""

from __future__ import annotations

import os
from typing import Any

from dsdoctor._util.saving import replace_text
from dsdoctor.changes import trees


def read(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as stream:
        return stream.read()


def plan(path: str, lines: list[str]) -> tuple[dict[str, Any], str]:
    """Returns the record for the journal, and the file's new text."""
    text, exists = read(path), os.path.exists(path)
    ends_open = text[-1:] not in ("", "\n")
    present = text.splitlines()
    record = {
        "path": path,
        "lines": {line: present.count(line) for line in lines},  # How often each line was there before.
        "ended_open": ends_open,
        "modified": os.stat(path).st_mtime_ns if exists else None,
    }
    return record, text + ("\n" if ends_open else "") + "".join(f"{line}\n" for line in lines)


def take_back(record: dict[str, Any]) -> None:
    path = record["path"]
    is_untouched = trees.fingerprint(path) == record.get("after")
    lines = before = read(path).splitlines(keepends=True)
    for line, count in record["lines"].items():
        places = [number for number, present in enumerate(lines) if present.rstrip("\r\n") == line]
        if len(places) > count:
            lines = lines[: places[-1]] + lines[places[-1] + 1 :]
    if lines == before:
        return
    if not lines and record["modified"] is None:
        os.unlink(path)
        return
    text = "".join(lines)
    replace_text(path, text.removesuffix("\n") if is_untouched and record["ended_open"] else text)
    if is_untouched and record["modified"]:
        os.utime(path, ns=(record["modified"], record["modified"]))
