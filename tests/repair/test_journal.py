"""Package changes and their undoing, with the real pip and uv on tiny wheels."""

import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from lab import DSDOCTOR, snapshot

import dsdoctor
from dsdoctor.actions import Packages
from dsdoctor.repair import packages
from dsdoctor.repair.errors import Obstacle
from dsdoctor.repair.installed import Environment
from dsdoctor.repair.journal import Journal
from dsdoctor.repair.processes import Runner

WHEELS = {
    "lib-1.0": ([], ["lib/__init__.py", "lib/old.py", "shared.py", "space/lib.py"]),
    "lib-2.0": (["extra"], ["lib/__init__.py", "lib/new.py"]),
    "extra-1.0": ([], ["extra/__init__.py", "shared.py", "space/extra.py"]),
    "user-1.0": (["lib<2"], ["user.py", "space/user.py"]),
    "torch-1.0": ([], ["torch.py"]),
    "torch-2.0": ([], ["torch.py"]),
    "greedy-1.0": (["torch>=2"], ["greedy.py"]),
}
UPGRADE = Packages(("lib>=2",))
KILLED_MIDWAY = """
import os, pickle, sys
change, runner, journal = pickle.load(sys.stdin.buffer)
with journal.step("upgrade"):
    change.make(runner, journal)
    os.unlink(os.path.join(change.environment.site_packages, "extra-1.0.dist-info/RECORD"))
    os.kill(os.getpid(), 9)
"""


def write_wheel(folder, name, requires, files):
    project, version = name.split("-")
    record = f"{name}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    contents = dict.fromkeys(files, f"# {name}\n")
    contents[f"{record}/METADATA"] = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{needs}"
    contents[f"{record}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    contents[f"{record}/entry_points.txt"] = f"[console_scripts]\n{name}-tool = {project}:main\n"
    contents[f"{record}/RECORD"] = "".join(f"{file},,\n" for file in [*contents, f"{record}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for file, text in contents.items():
            wheel.writestr(file, text)


class Target:
    def __init__(self, folder):
        self.prefix = folder / "my venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.prefix], check=True)
        (self.site,) = self.prefix.glob("lib/*/site-packages")
        self.python = str(self.prefix / "bin/python")
        self.environment = Environment(self.python, "3.11.0", str(self.prefix), str(self.site))
        for name, content in WHEELS.items():
            write_wheel(folder, name, *content)
        # Only pip's settings name the index, and uv must be told.
        (folder / "pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {folder}\n")
        env = {"PATH": os.path.dirname(DSDOCTOR), "HOME": str(folder), "PIP_CONFIG_FILE": str(folder / "pip.conf")}
        self.runner = Runner({**env, "PIP_COMPILE": "0"}, str(folder))
        self.change(Packages(("user", "torch==1.0")))

    def resolve(self, wanted):
        return packages.resolve(wanted, self.environment, self.runner, prefers_uv=True)

    def change(self, wanted):
        journal = Journal.new(self.python)
        with journal.step("change"):
            self.resolve(wanted).make(self.runner, journal)

    def state(self):
        return snapshot(self.site), sorted(os.listdir(self.prefix / "bin"))


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_change_is_shown_made_and_undone_offline(target, installer, tmp_path):
    if installer == "pip":
        target.runner = replace(target.runner, env={**target.runner.env, "PATH": "/absent"})
    before, change = target.state(), target.resolve(UPGRADE)
    assert change.lines == [
        "install extra 1.0",
        "install lib 2.0, in place of 1.0",
        "this breaks: user 1.0 requires lib<2",
    ]
    assert (change.kind, change.download, target.state()) == (installer, 0, before)
    target.change(UPGRADE)
    assert target.environment.versions()["lib"] == "2.0"
    for wheel in tmp_path.glob("*.whl"):
        wheel.unlink()
    assert dsdoctor.undo(python=target.python) == ["change"] and target.state() == before


def test_undo_refuses_to_lose_a_later_change(target):
    target.change(UPGRADE)
    (target.site / "lib/mine.py").touch()
    changed = target.state()
    with pytest.raises(dsdoctor.Changed) as refusal:
        dsdoctor.undo(python=target.python)
    assert (refusal.value.paths, target.state()) == ([str(target.site / "lib")], changed)


def test_torch_is_never_replaced_as_a_side_effect(target):
    with pytest.raises(Obstacle, match="torch"):
        target.resolve(Packages(("greedy",)))


def test_an_editable_deepspeed_is_never_replaced(target):
    record = target.site / "deepspeed-0.1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: deepspeed\nVersion: 0.1\n")
    (record / "direct_url.json").write_text(json.dumps({"dir_info": {"editable": True}}))
    with pytest.raises(Obstacle, match="editable"):
        target.resolve(Packages(("deepspeed>=0.2",)))


def test_a_step_that_fails_is_rolled_back(target):
    before, journal = target.state(), Journal.new(target.python)
    with pytest.raises(KeyboardInterrupt), journal.step("upgrade"):
        target.resolve(UPGRADE).make(target.runner, journal)
        raise KeyboardInterrupt
    assert target.state() == before and not os.path.exists(journal.folder)


def test_after_a_kill_the_next_run_offers_to_finish_or_undo(target):

    before = target.state()
    work = pickle.dumps((target.resolve(UPGRADE), target.runner, Journal.new(target.python)))
    assert subprocess.run([sys.executable, "-c", KILLED_MIDWAY], input=work).returncode == -signal.SIGKILL
    offered = dsdoctor.fix(python=target.python)
    assert offered.exit_status == 1 and "--undo" in offered.headline and target.state() != before
    offered = dsdoctor.fix(
        python=target.python, env=target.runner.env, agree=lambda steps: "Roll back" in steps[0].title
    )
    assert offered.steps[0].outcome == "done" and target.state() == before


def test_a_journal_of_format_1_is_undone(tmp_path):
    python, path = str(tmp_path / "bin/python"), tmp_path / "dsdoctor.env"
    folder = Path(Journal.new(python).folder)
    (folder / "kept/1").mkdir(parents=True)
    (folder / "kept/1/0").write_text("earlier")
    step = {
        "title": "t",
        "done": True,
        "installs": [],
        "paths": {str(path): {"copy": "kept/1/0", "kind": "own", "after": ""}},
    }
    (folder / "journal.json").write_text(json.dumps({"format": 1, "steps": [step]}))
    assert dsdoctor.undo(python=python) == ["t"] and path.read_text() == "earlier"
    assert dsdoctor.undo(python=python) == []
