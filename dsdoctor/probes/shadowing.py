"""Finds out whether a user's file that hides a module would break the job's imports, without running that file.

The real module is imported in its place, and we note which of its names the importers use.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
import types
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from . import procfs


class CheckoutFinder:
    """Lets a real torch or DeepSpeed checkout, and nothing else, be imported from the job's own folders."""

    def __init__(self, checkouts: list[str]) -> None:
        self._folders = {os.path.basename(path): os.path.dirname(path) for path in checkouts}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folders[name]]) if name in self._folders else None


class ShadowWatch:
    def __init__(self, shadows: list[dict[str, str]]) -> None:
        self._paths = {shadow["name"]: shadow["path"] for shadow in shadows}
        self._used: dict[str, set[str]] = {}
        self._import = builtins.__import__
        if shadows:
            builtins.__import__ = self._watching_import

    def _watching_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        module = self._import(name, globals, locals, fromlist, level)
        top, _, submodule = name.partition(".")
        importer = (globals or {}).get("__name__", "").partition(".")[0]
        if level == 0 and top in self._paths and importer not in (top, __package__):
            used = self._used.setdefault(top, set())
            used.update([submodule.partition(".")[0]] if submodule else fromlist or ())
            if type(sys.modules[top]) is types.ModuleType:
                sys.modules[top].__class__ = _recording_class(top, used)
        return module

    def finish(self) -> list[dict[str, Any]]:
        builtins.__import__ = self._import
        return [
            {"name": name, "path": self._paths[name], "lacks": _lacking(self._paths[name], used)}
            for name, used in self._used.items()
        ]


def _recording_class(module_name: str, used: set[str]) -> type[types.ModuleType]:
    class Recording(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
            if caller not in (module_name, __package__):
                used.add(name)
            return value

    return Recording


def _lacking(path: str, used: set[str]) -> list[str]:
    """The used names that the file, or its package, cannot possibly provide."""
    source = procfs.read(path)
    if re.search(r"import \*|__getattr__|sys\.modules|globals\(\)", source):
        return []
    provided = set(re.findall(r"\w+", source))
    if os.path.basename(path) == "__init__.py":
        provided.update(entry.partition(".")[0] for entry in procfs.listdir(os.path.dirname(path)))
    return sorted(name for name in used - provided if not name.startswith("__") and name != "*")
