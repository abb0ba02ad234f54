"""The record of a run, with a copy of all that it replaced. It is written before each change, so any can be undone."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from dsdoctor import locations
from dsdoctor.errors import UsageError
from dsdoctor.repair import installed, trees
from dsdoctor.repair.errors import explained
from dsdoctor.saving import replace_text

FORMAT = 1
# What undo does with a path that has changed since: "own" refuses, "cache" leaves it. A "download" always stays,
# because other projects' dsdoctor.env may name it.
OWN, CACHE, DOWNLOAD = "own", "cache", "download"


@contextlib.contextmanager
def exclusive() -> Iterator[int]:
    """Yields a descriptor for installers to inherit, so that one which outlives us still keeps the next run out."""
    try:
        os.makedirs(locations.data_dir(), 0o700, exist_ok=True)
        descriptor = os.open(os.path.join(locations.data_dir(), "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UsageError(
            f"cannot keep a journal: {explained(error)}. Set DSDOCTOR_DATA_DIR to a folder of yours"
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                "another `dsdoctor fix` or `install`, or an installer that it started, is running"
            ) from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield descriptor
    finally:
        os.close(descriptor)


class Journal:
    def __init__(self, folder: str, steps: list[dict[str, Any]]) -> None:
        self.folder, self.steps = folder, steps

    @staticmethod
    def _runs(python: str) -> tuple[str, list[int]]:
        """An environment's python and python3 are one target."""
        home = os.path.realpath(os.path.dirname(python))
        folder = os.path.join(locations.data_dir(), "journals", hashlib.sha256(os.fsencode(home)).hexdigest()[:16])
        return folder, sorted(
            int(name) for name in (os.listdir(folder) if os.path.isdir(folder) else ()) if name.isdecimal()
        )

    @classmethod
    def new(cls, python: str) -> Journal:
        folder, numbers = cls._runs(python)
        return cls(os.path.join(folder, str(max(numbers, default=0) + 1)), [])

    @classmethod
    def latest(cls, python: str) -> Journal | None:
        folder, numbers = cls._runs(python)
        for path in (os.path.join(folder, str(number), "journal.json") for number in reversed(numbers)):
            try:
                with open(path, encoding="utf-8") as stream:
                    record = json.load(stream)
                if record["format"] > FORMAT:
                    raise UsageError(f"{path} was written by a newer dsdoctor")
                if record["steps"]:
                    return cls(os.path.dirname(path), record["steps"])
            except FileNotFoundError:
                continue
            except (OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError) as error:
                raise UsageError(
                    f"the journal {path} cannot be read ({error}); move its folder away to go on"
                ) from None
        return None

    @property
    def interrupted(self) -> str:
        """The title of a step that was begun and never ended."""
        return str(self.steps[-1]["title"]) if self.steps and not self.steps[-1]["done"] else ""

    def _save(self) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        replace_text(os.path.join(self.folder, "journal.json"), json.dumps({"format": FORMAT, "steps": self.steps}))

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Whatever ends it early rolls it back."""
        step: dict[str, Any] = {"title": title, "done": False, "paths": {}, "installs": []}
        self.steps.append(step)
        try:
            self._save()
            yield
            self._adopt_installed(step)
            for path, entry in list(step["paths"].items()):
                entry["after"] = trees.fingerprint(path) if entry["kind"] != DOWNLOAD else ""
                if entry["kind"] != DOWNLOAD and entry["after"] == trees.fingerprint(self._copy_of(entry)):
                    del step["paths"][path]
            step["done"] = True
            self._save()
        except BaseException:
            step["done"] = False
            self.roll_back()
            raise

    def _copy_of(self, entry: dict[str, Any]) -> str:
        return os.path.join(self.folder, entry["copy"]) if entry["copy"] else ""

    def guard(self, paths: Iterable[str], kind: str = OWN) -> None:
        """Call it before changing, removing or making them."""
        guarded = self.steps[-1]["paths"]
        for path in (path for path in paths if path not in guarded):
            copy = f"kept/{len(self.steps)}/{len(guarded)}" if os.path.lexists(path) else None
            if copy:
                trees.duplicate(path, os.path.join(self.folder, copy))
            guarded[path] = {"copy": copy, "kind": kind}
        self._save()

    def guard_packages(self, environment: installed.Environment, names: list[str]) -> None:
        """Which files the new versions bring is known only afterwards."""
        self.guard(environment.paths_at_stake(names))
        self.steps[-1]["installs"].append(environment.survey(names))
        self._save()

    def _adopt_installed(self, step: dict[str, Any]) -> None:
        for survey in step["installs"]:
            for path in installed.paths_made_since(survey):
                step["paths"].setdefault(path, {"copy": None, "kind": OWN})
        step["installs"] = []

    def changed_since(self) -> list[str]:
        """Paths that undoing would overwrite, although someone has changed them."""
        last = {path: (step, entry) for step in self.steps for path, entry in step["paths"].items()}
        return [
            path
            for path, (step, entry) in last.items()
            if step["done"] and entry["kind"] == OWN and trees.fingerprint(path) != entry["after"]
            # A later step may have changed what is inside, and is undone first.
            if not any(other.startswith(path + os.sep) and last[other][0] is not step for other in last)
        ]

    def roll_back(self) -> None:
        """The last step. Stopped at any point, it can be run again."""
        step = self.steps[-1]
        if step["done"]:
            step["paths"] = {
                path: entry
                for path, entry in step["paths"].items()
                if entry["kind"] == OWN or (entry["kind"] == CACHE and trees.fingerprint(path) == entry["after"])
            }
            step["done"] = False
        self._adopt_installed(step)
        with contextlib.suppress(OSError):  # On a full disk, what follows makes room.
            self._save()
        for path in step["paths"]:
            trees.delete(path)
        for path, entry in step["paths"].items():
            if entry["copy"] and not os.path.lexists(path):
                trees.duplicate(self._copy_of(entry), path)
        self.steps.pop()
        if self.steps:
            self._save()
        else:
            trees.delete(os.path.join(self.folder, "journal.json"))
        trees.delete(os.path.join(self.folder, f"kept/{len(self.steps) + 1}") if self.steps else self.folder)
