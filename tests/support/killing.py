"""Killing a run at a chosen point, and a user who then goes on working in what it left."""

import functools
import itertools
import os
import signal
import subprocess
import tempfile

from lab import DATA, DSDOCTOR

UV = os.path.join(os.path.dirname(DSDOCTOR), "uv")
RECOVERIES = (["fix"], ["undo"], ["fix", "undo"], ["undo", "fix"])


@functools.cache
def _killer():
    folder = tempfile.TemporaryDirectory()
    subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-o", f"{folder.name}/killer.so", DATA / "killer.c"], check=True)
    return folder


def kill_variables(folder, stop_at, number=signal.SIGKILL):
    """Only changes under `folder` count. With `stop_at` 0 nothing is killed, and the changes are just counted."""
    return {
        "LD_PRELOAD": f"{_killer().name}/killer.so",
        "KILL_UNDER": str(folder),
        "KILL_COUNTER": f"{folder}/counter",
        "KILL_AT": str(stop_at),
        "KILL_SIGNAL": str(int(number)),
    }


def choose_point(rng, changes):
    """Each stage of the run is as likely as any other, however few changes it makes."""
    stages = [list(stage) for _, stage in itertools.groupby(range(len(changes)), changes.__getitem__)]
    kind = rng.choice([kind for kind in "ddiiij" if kind in changes])  # Offline, uv changes nothing.
    return rng.choice(rng.choice([stage for stage in stages if changes[stage[0]] == kind])) + 1


class User:
    def __init__(self, prefix, site, project, index, data):
        self.prefix, self.site, self.project, self.index, self.data = prefix, site, project, index, data
        self.python = str(prefix / "bin/python")
        self.packages = []
        self.texts = {}  # Each text that the user wrote, and the path where it must stay, if there is one.

    def uv(self, action, *names):
        if not (self.prefix / "pyvenv.cfg").exists():
            assert not os.path.exists(self.python), "it would install into the base Python"
            return False
        index = ["--no-index", "--find-links", self.index] if action == "install" else []
        command = [UV, "pip", action, "-q", "--no-cache", "--python", self.python, *index, *names]
        return subprocess.run(command, capture_output=True).returncode == 0

    def can_run(self, code):
        command = [self.python, "-B", "-c", code]
        return os.path.exists(self.python) and subprocess.run(command, capture_output=True).returncode == 0

    def usable_packages(self):
        return [name for name in self.packages if self.can_run(f"import {name}")]

    def write(self, path, text, stays):
        if path.parent.is_dir():
            earlier = path.read_text() if path.exists() else ""
            path.unlink(missing_ok=True)
            path.write_text(f"{earlier}{text}\n")
            self.texts[text] = path if stays else None

    def go_on_working(self, rng, changed_packages, is_new_venv):
        """The package `onnew` needs the version that the run was installing."""
        for name in ("onnew", "mine"):
            if rng.random() < 0.4 and self.uv("install", name):
                self.packages.append(name)
        first, second = (self.site / name for name in changed_packages)
        own = [self.site / "mine.pth", self.site / "helper.py", self.prefix / "notes.txt", self.prefix / "bin/tool"]
        own.append(self.project / "dsdoctor.env")
        for number, path in enumerate([*own, first / "patch.py", first / "__init__.py", second / "notes.py"]):
            if rng.random() < 0.4 and (path.exists() or path.name != "__init__.py"):
                # A venv that was never whole is moved aside as it is.
                self.write(path, f"# of the user's, {number}", path in own and (self.packages or not is_new_venv))

    def lost(self):
        """A file inside a package that was replaced may be moved aside, or kept for the undo."""
        folders = (self.prefix, self.data)
        files = [self.project / "dsdoctor.env", *(path for folder in folders for path in folder.rglob("*"))]
        contents = {path: path.read_bytes() for path in files if path.is_file() and not path.is_symlink()}
        everything = b"".join(contents.values())
        return [
            text
            for text, path in self.texts.items()
            if text.encode() not in (contents.get(path, b"") if path else everything)
        ]
