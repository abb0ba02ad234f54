"""Taking back a step that never ended, in files that the user may have worked on since.

Nothing says what such a step left, so each file is judged by itself. One that is provably ours is deleted, one of
another package stays, and any other that is in the way is moved aside.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from dsdoctor.changes import installed, trees


class Sorter:
    def __init__(self, surveys: Sequence[Mapping[str, Any]], copies: Sequence[str], aside: str, was_watched: bool):
        """If the step `was_watched`, it has only just been stopped, and what is half written is an installer's."""
        self.moved: list[str] = []
        self._aside, self._was_watched, self._copies = aside, was_watched, copies
        self._digests: dict[str, str] = {}
        self._others: set[str] = set()
        for survey in surveys:
            ours, others = installed.recorded_files(survey)
            self._digests.update(ours)
            self._others.update(others)
        self._kept_states: set[object] | None = None

    def is_claimed(self, path: str) -> bool:
        """By one of the step's packages."""
        return path in self._digests

    def restore(self, path: str, copy: str) -> None:
        """Makes it like its copy, or absent if there is none, but for other packages' files."""
        for file in list(trees.files_in(path)):
            is_as_kept = copy and trees.state(file) == trees.state(copy + file[len(path) :])
            if is_as_kept or (file in self._others and file not in self._digests):
                continue
            if self._is_ours(file) or (self._was_watched and (file != path or file in self._digests)):
                os.unlink(file)
            else:
                self.move_aside(file)
        trees.delete_empty_folders(path)
        if copy:
            trees.duplicate(copy, path)

    def move_aside(self, path: str) -> None:
        place = os.path.join(self._aside, path.lstrip(os.sep))
        while os.path.lexists(place):
            place += "~"
        os.makedirs(self._aside, 0o700, exist_ok=True)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        shutil.move(path, place)
        self.moved.append(place)

    def _is_ours(self, file: str) -> bool:
        if file.endswith((".pyc", ".dsdoctor-partial")) or ".dist-info/" in file:
            return True
        if installed.has_digest(file, self._digests.get(file, "")):
            return True
        if self._kept_states is None:  # pip renames what it replaces, and those files are the ones that we keep.
            self._kept_states = {_identity(each) for copy in self._copies for each in trees.files_in(copy)}
        return _identity(file) in self._kept_states


def _identity(file: str) -> tuple[object, ...]:
    return os.path.basename(file), trees.state(file)


def remove_environment(path: str, made: Sequence[str] | None, sorter: Sorter) -> None:
    """A venv that the step began, after its packages. `made` are the files that it had once it was whole."""
    files = [file for file in trees.files_in(path) if not file.endswith(".pyc")]
    if made is None:
        if files and not any(".dist-info/" in file for file in files):
            sorter.move_aside(path)
    elif all(file in made or (os.path.basename(file) == ".lock" and not os.path.getsize(file)) for file in files):
        trees.delete(path)
    if not files:
        trees.delete(path)
