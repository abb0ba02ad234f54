"""Finds the entry script, and the project's own modules that it imports."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence

from dsdoctor.reading.entry.module import Module
from dsdoctor.reading.files import Files, TooLarge, why_unreadable

DEEPEST_IMPORT = 3
MOST_IMPORTED_BYTES = 600 << 10
BEARS_ON_THE_JOB = re.compile(r"deepspeed|Train|Accelerator|DataLoader|Adam|(?i:peft|lora)|requires_grad|environ")


class Unread(Exception):
    """Says why."""


def find_module(name: str, roots: Sequence[str], leaf: str = "__init__") -> str | None:
    stems = (os.path.join(root, *name.split(".")) for root in roots)
    return next((path for stem in stems for path in (f"{stem}.py", f"{stem}/{leaf}.py") if os.path.isfile(path)), None)


def _parse(path: str, files: Files) -> tuple[str, ast.Module]:
    try:
        source = files.read(path, "Python file").removeprefix("\ufeff")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return source, ast.parse(source)
    except (OSError, UnicodeError) as error:
        raise Unread(why_unreadable(error)) from None
    except TooLarge:
        raise Unread("it is over 2 MiB") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Unread(f"dsdoctor's Python cannot parse it: {error}") from None


def modules_by_distance(entry: str, roots: Sequence[str], files: Files) -> Iterator[list[Module]]:
    """First the entry script, then what it imports, and so on. Raises `Unread` if the entry script is."""
    level, seen, room = [entry], {entry}, MOST_IMPORTED_BYTES
    for distance in range(DEEPEST_IMPORT + 1):
        modules, following = [], []
        for path in level:
            try:
                source, tree = _parse(path, files)
                if not distance or BEARS_ON_THE_JOB.search(source):
                    modules.append(Module(path, files.location(path).file, source, tree))
            except (Unread, RecursionError) as error:
                if distance:
                    continue
                raise Unread(str(error)) from None
            for found in _imported_files(tree, path, roots):
                if found not in seen and (room := room - os.path.getsize(found)) > 0:
                    seen.add(found)
                    following.append(found)
        yield modules
        level = following


def _imported_files(tree: ast.Module, path: str, roots: Sequence[str]) -> Iterator[str]:
    statements: list[ast.AST] = list(tree.body)
    for node in statements:
        names, places = [], roots
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)]
            places = [os.path.normpath(os.path.join(path, *[".."] * node.level))] if node.level else roots
        else:
            statements += getattr(node, "body", [])
        for name in names:
            if name and name.partition(".")[0] not in ("deepspeed", "torch", "transformers", "accelerate"):
                yield from filter(None, [find_module(name, places)])
