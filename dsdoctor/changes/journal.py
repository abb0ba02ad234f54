"""The record of a run, with a copy of all that it replaced. It is written before each change, so any can be undone."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dsdoctor._util import locations
from dsdoctor._util.kinds import Kind
from dsdoctor._util.saving import is_root_in_anothers, replace_text
from dsdoctor.changes import added_lines, installed, recovery, signals, trees
from dsdoctor.changes.errors import explained
from dsdoctor.errors import Changed, UsageError

FORMAT = 2


class PathKind(Kind):
    """What an undo does with a path."""

    OWN = "own"  # It is restored. If it has changed since, the undo stops.
    CACHE = "cache"  # It is restored, unless it has changed since.
    DOWNLOAD = "download"  # It stays, because another project's dsdoctor.env may name it.
    BYSTANDER = "bystander"  # It is restored only if one of the step's packages lists it.


# A journal holds their values, so they are compared with ==.
OWN, CACHE, DOWNLOAD, BYSTANDER = PathKind


@contextlib.contextmanager
def exclusive() -> Iterator[int]:
    """Yields a descriptor for installers to inherit, so that one which outlives us still keeps the next run out."""
    try:
        os.makedirs(locations.data_dir(), 0o700, exist_ok=True)
        descriptor = os.open(os.path.join(locations.data_dir(), "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UsageError(
            f"cannot write the undo journal: {explained(error)}. Set DSDOCTOR_DATA_DIR to a folder that you own"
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
    def __init__(self, folder: str, steps: list[dict[str, Any]], python: str) -> None:
        self.folder, self.steps, self._python = folder, steps, python
        self.moved_aside: list[str] = []  # Where each file now is.

    @staticmethod
    def _runs(python: str) -> tuple[str, list[int]]:
        """Of all the interpreters in one folder."""
        home = os.path.realpath(os.path.dirname(python))
        folder = os.path.join(locations.data_dir(), "journals", hashlib.sha256(os.fsencode(home)).hexdigest()[:16])
        return folder, sorted(
            int(name) for name in (os.listdir(folder) if os.path.isdir(folder) else ()) if name.isdecimal()
        )

    @classmethod
    def new(cls, python: str) -> Journal:
        folder, numbers = cls._runs(python)
        return cls(os.path.join(folder, str(max(numbers, default=0) + 1)), [], _identity(python))

    @classmethod
    def latest(cls, python: str) -> Journal | None:
        folder, numbers = cls._runs(python)
        for path in (os.path.join(folder, str(number), "journal.json") for number in reversed(numbers)):
            try:
                with open(path, encoding="utf-8") as stream:
                    record = json.load(stream)
                if record["format"] > FORMAT:
                    raise UsageError(f"{path} was written by a newer dsdoctor")
                owner, asked = record.get("python", ""), _identity(python)
                if record["steps"] and not (owner and asked and owner != asked):
                    return cls(os.path.dirname(path), [{"added": [], **step} for step in record["steps"]], owner)
            except FileNotFoundError:
                continue
            except (OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError) as error:
                raise UsageError(
                    f"the journal {path} cannot be read ({error}). Move its folder away to continue"
                ) from None
        return None

    @property
    def interrupted(self) -> str:
        """The title of a step that was begun, and never ended nor left to stand."""
        step = self.steps[-1] if self.steps else None
        return str(step["title"]) if step and not (step["done"] or step.get("stands")) else ""

    def _save(self) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        record = {"format": FORMAT, "python": self._python, "steps": self.steps}
        replace_text(os.path.join(self.folder, "journal.json"), json.dumps(record))

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Whatever ends it early rolls it back."""
        step: dict[str, Any] = {"title": title, "done": False, "paths": {}, "installs": [], "added": []}
        self.steps.append(step)
        try:
            self._save()
            yield
            self._close(step)
            self._save()
        except BaseException:
            step["done"] = False
            with signals.held_back():
                self.roll_back(was_watched=True)
            raise

    def _close(self, step: dict[str, Any]) -> None:
        claimed = {file for survey in step["installs"] for file in installed.recorded_files(survey)[0]}
        for survey in step["installs"]:
            self._adopt(step, installed.paths_recorded_since(survey))
        for path, entry in list(step["paths"].items()):
            entry["after"] = trees.fingerprint(path) if entry["kind"] != DOWNLOAD else ""
            is_unchanged = entry["kind"] != DOWNLOAD and entry["after"] == trees.fingerprint(self._copy_of(entry))
            if is_unchanged or (entry["kind"] == BYSTANDER and path not in claimed):
                del step["paths"][path]
            elif entry["kind"] in (OWN, BYSTANDER):
                entry["kind"] = OWN
                if os.path.lexists(path) and is_root_in_anothers(os.path.dirname(path)):
                    trees.hand_over(path, os.stat(os.path.dirname(path)))
        step["done"] = True

    @staticmethod
    def _adopt(step: dict[str, Any], paths: Iterable[str]) -> None:
        copied = tuple(path + os.sep for path, entry in step["paths"].items() if entry["copy"])
        for path in (path for path in paths if not path.startswith(copied)):
            step["paths"].setdefault(path, {"copy": None, "kind": OWN})

    def _copy_of(self, entry: dict[str, Any]) -> str:
        return os.path.join(self.folder, entry["copy"]) if entry["copy"] else ""

    def guard(self, paths: Iterable[str], kind: PathKind = OWN) -> None:
        """Call it before changing, removing or making them."""
        guarded = self.steps[-1]["paths"]
        for path in (path for path in paths if path not in guarded):
            copy = f"kept/{len(self.steps)}/{len(guarded)}" if os.path.lexists(path) else None
            if copy:
                trees.duplicate(path, os.path.join(self.folder, copy))
            guarded[path] = {"copy": copy, "kind": kind}
        self._save()

    def guard_packages(self, environment: installed.Environment, versions: Mapping[str, str | None]) -> None:
        """Which files those versions bring is known only afterwards."""
        self.guard(environment.paths_of(list(versions)))
        self.guard(environment.loose_modules(), BYSTANDER)
        self.steps[-1]["installs"].append(environment.survey(versions))
        self._save()

    @contextlib.contextmanager
    def making_environment(self, path: str) -> Iterator[None]:
        self.guard([path])
        entry = self.steps[-1]["paths"][path]
        entry["made"] = None
        self._save()
        yield
        entry["made"] = list(trees.files_in(path))
        self._save()

    def add_lines(self, path: str, lines: list[str]) -> None:
        record, text = added_lines.plan(path, lines)
        self.steps[-1]["added"].append(record)
        self._save()
        replace_text(path, text)
        record["after"] = trees.fingerprint(path)

    def changed_since(self, last_only: bool = False) -> list[str]:
        """Paths that undoing would overwrite or break, although someone has changed or installed them."""
        changed: list[str] = []
        restored: dict[str, str] = {}  # What undoing the later steps would put at these paths.
        ours = {name for step in self.steps for survey in step["installs"] for name in survey["names"]}
        for step in reversed(self.steps[-1:] if last_only else self.steps):
            for path, entry in step["paths"].items() if step["done"] else ():
                if entry["kind"] == OWN and trees.fingerprint(path, restored) != entry["after"]:
                    changed.append(path)
            for survey in step["installs"]:
                changed += installed.built_upon(survey, ours)
                changed += [] if step["done"] else installed.replaced_since(survey)
            paths = {path: self._copy_of(entry) for path, entry in step["paths"].items() if entry["kind"] != BYSTANDER}
            for survey in [] if step["done"] else step["installs"]:
                paths = dict.fromkeys(installed.paths_left_by(survey, was_watched=False), "") | paths
            paths.update((record["path"], "") for record in step["added"] if record["modified"] is None)
            inside = tuple(path + os.sep for path in paths)
            restored = {path: copy for path, copy in restored.items() if not path.startswith(inside)} | paths
        return list(dict.fromkeys(changed))

    @property
    def is_better_left(self) -> bool:
        """Whether the interrupted step's installers all finished, or the user has since built on what they left."""
        is_complete = bool(self.steps[-1]["installs"]) and self.installers_finished
        return is_complete or bool(self.changed_since(last_only=True))

    @property
    def installers_finished(self) -> bool:
        """In the last step."""
        return all(map(installed.is_complete, self.steps[-1]["installs"]))

    def let_stand(self) -> None:
        """The interrupted step. It can still be undone."""
        step = self.steps[-1]
        sorter = self._sorter(step, was_watched=False)
        for path in (path for survey in step["installs"] for path in installed.stashes_since(survey)):
            sorter.restore(path, "")
        self.moved_aside += sorter.moved
        step["stands"] = True
        self._save()

    def roll_back(self, was_watched: bool = False) -> None:
        """The last step. Stopped at any point, it can be run again."""
        step = self.steps[-1]
        for record in reversed(step["added"]):
            added_lines.take_back(record)
        if step["done"]:
            self._undo_finished(step)
        else:
            self._undo_unfinished(step, was_watched)
        self.steps.pop()
        if self.steps:
            self._save()
        else:
            trees.delete(os.path.join(self.folder, "journal.json"))
        trees.delete(os.path.join(self.folder, f"kept/{len(self.steps) + 1}") if self.steps else self.folder)

    def _undo_finished(self, step: dict[str, Any]) -> None:
        if changed := self.changed_since(last_only=True):
            raise Changed(changed)
        step["paths"] = {
            path: entry
            for path, entry in step["paths"].items()
            if entry["kind"] == OWN or (entry["kind"] == CACHE and trees.fingerprint(path) == entry["after"])
        }
        step["done"] = False
        with contextlib.suppress(OSError):  # On a full disk, what follows makes room.
            self._save()
        for path in step["paths"]:
            trees.delete(path)
        for path, entry in step["paths"].items():
            if entry["copy"]:
                trees.duplicate(self._copy_of(entry), path)

    def _undo_unfinished(self, step: dict[str, Any], was_watched: bool) -> None:
        sorter = self._sorter(step, was_watched)
        for survey in step["installs"]:
            self._adopt(step, list(installed.paths_left_by(survey, was_watched)))
        with contextlib.suppress(OSError):
            self._save()
        # The folders that hold others come last. Format 1 does not mark a venv.
        for path, entry in sorted(step["paths"].items(), key=lambda item: -len(item[0])):
            copy = self._copy_of(entry)
            if "made" in entry or os.path.exists(os.path.join(path, "pyvenv.cfg")):
                recovery.remove_environment(path, entry.get("made"), sorter)
            elif entry["kind"] == OWN or (entry["kind"] == BYSTANDER and sorter.is_claimed(path)):
                sorter.restore(path, copy)
            elif entry["kind"] == DOWNLOAD and was_watched:
                trees.delete(path)
            elif entry["kind"] == CACHE and not copy:
                trees.delete_empty_folders(path)
            if entry["kind"] in (CACHE, DOWNLOAD) and copy and not os.path.lexists(path):
                trees.duplicate(copy, path)
        self.moved_aside += sorter.moved

    def _sorter(self, step: dict[str, Any], was_watched: bool) -> recovery.Sorter:
        copies = [self._copy_of(entry) for entry in step["paths"].values() if entry["copy"]]
        return recovery.Sorter(step["installs"], copies, aside_folder(), was_watched)


def aside_folder() -> str:
    """Holds each file under its whole former path."""
    return os.path.join(locations.data_dir(), "moved-aside")


def _identity(python: str) -> str:
    """Tells python3.10 from python3.11 in one folder. Empty in a venv, where they are one, and if it is gone."""
    is_venv = os.path.exists(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg"))
    is_conda = os.path.isdir(os.path.join(os.path.dirname(os.path.dirname(python)), "conda-meta"))
    return "" if is_venv or is_conda or not os.path.exists(python) else os.path.realpath(python)
