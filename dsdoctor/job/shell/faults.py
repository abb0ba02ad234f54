"""Syntax errors, as the real shell finds them. With -n it reads a script and runs none of it."""

from __future__ import annotations

import bisect
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

# A script may turn extglob on, which -n would not see.
OPTIONS = {"bash": ("-n", "-O", "extglob"), "sh": ("-n",), "dash": ("-n",)}
_COMPLAINT = re.compile(r"^[^:\n]*: (?:line )?(\d+): (?!warning)(.*)", re.M)


class Fault(NamedTuple):
    line: int
    message: str


@functools.lru_cache(64)
def fault_in(text: str, shell: str) -> Fault | None:
    # Outside Linux the shell is not the one that the job uses. For example, macOS has a bash from 2007.
    program = shutil.which(shell, path=os.defpath) if shell in OPTIONS and sys.platform == "linux" else None
    if not program:
        return None
    source = text.encode(errors="surrogateescape")
    result = subprocess.run([program, *OPTIONS[shell]], input=source, env={}, capture_output=True, check=False)
    found = _COMPLAINT.search(result.stderr.decode(errors="replace"))
    return Fault(min(int(found[1]), len(text.splitlines())), found[2]) if found else None


def commands_before_the_fault(text: str, shell: str, last_lines: Sequence[int]) -> int:
    """The shell runs each whole command as it reads it. `last_lines` are where they end, counted from 0."""
    lines = text.split("\n")
    return bisect.bisect_left(last_lines, True, key=lambda last: bool(fault_in("\n".join(lines[: last + 1]), shell)))
