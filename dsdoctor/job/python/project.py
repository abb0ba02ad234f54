"""Finds the entry script, and the project's own modules that it imports."""

from __future__ import annotations

import ast
import functools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dsdoctor._util.phrases import size
from dsdoctor.job.files import FORMATS, FileKind, Files, TooLarge, why_unreadable
from dsdoctor.job.python.module import Module

DEEPEST_IMPORT = 3
MOST_IMPORTED_BYTES = 600 << 10
BEARS_ON_THE_JOB = re.compile(r"deepspeed|Train|Accelerator|DataLoader|Adam|(?i:peft|lora)|requires_grad|environ")


class UnreadableSource(Exception):
    """A Python file could not be read. The message says why."""


def find_module(name: str, roots: Sequence[str], leaf: str = "__init__") -> str | None:
    stems = (os.path.join(root, *name.split(".")) for root in roots)
    return next((path for stem in stems for path in (f"{stem}.py", f"{stem}/{leaf}.py") if os.path.isfile(path)), None)


def _parse(path: str, files: Files) -> tuple[str, ast.Module]:
    try:
        source = files.read(path, FileKind.PYTHON)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return source, ast.parse(source)
    except (OSError, UnicodeError) as error:
        raise UnreadableSource(why_unreadable(error)) from None
    except TooLarge:
        raise UnreadableSource(f"it is over {size(FORMATS[FileKind.PYTHON].most_bytes)}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UnreadableSource(f"dsdoctor's Python cannot parse it: {error}") from None


class Project:
    """The project's modules in levels: the entry script, then its imports, and so on. Levels are read lazily."""

    def __init__(self, entry: str, roots: Sequence[str], start: str, written: tuple[tuple[str, str], ...]) -> None:
        """Raises `UnreadableSource` if the entry script cannot be read."""
        self._roots, self._files = roots, Files(start, start, dict(written))
        source, tree = _parse(entry, self._files)
        self._levels = [[self._module(entry, source, tree)]]
        self._further = self._imported_levels(entry, tree)

    def __iter__(self) -> Iterator[list[Module]]:
        yield from self._levels
        for level in self._further:
            self._levels.append(level)
            yield level

    def _module(self, path: str, source: str, tree: ast.Module) -> Module:
        try:
            return Module(path, self._files.location(path).file, source, tree)
        except RecursionError:
            raise UnreadableSource("it is nested too deeply") from None

    def _imported_levels(self, entry: str, tree: ast.Module) -> Iterator[list[Module]]:
        trees, seen, room = {entry: tree}, {entry}, MOST_IMPORTED_BYTES
        for _ in range(DEEPEST_IMPORT):
            paths = [found for path, tree in trees.items() for found in _imported_files(tree, path, self._roots)]
            trees, modules = {}, []
            for path in paths:
                if path not in seen and (room := room - os.path.getsize(path)) > 0:
                    seen.add(path)
                    with suppress(UnreadableSource):
                        source, trees[path] = _parse(path, self._files)
                        if BEARS_ON_THE_JOB.search(source):
                            modules.append(self._module(path, source, trees[path]))
            yield modules


class Projects:
    """Caches the last few projects, because the launches of a script or a launch.json usually share one."""

    def __init__(self) -> None:
        self._read = functools.lru_cache(4)(Project)

    def of(self, entry: str, roots: Sequence[str], files: Files) -> Project:
        written = tuple((path, text) for path, text in files.written.items() if path == entry or path.endswith(".py"))
        return self._read(entry, tuple(roots), files.start, written)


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
