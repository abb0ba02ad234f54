"""The steps of a run are killed at a seeded point, and the user goes on working. Tiny wheels make each round quick."""

import contextlib
import fcntl
import functools
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from killing import RECOVERIES, User, choose_point, kill_variables
from tiny_venv import UPGRADE, Target

import dsdoctor
from dsdoctor.actions import Packages
from dsdoctor.commands.fix.session import Session
from dsdoctor.probes import procfs

# The steps of `fix`, and those of `install --venv`, with tiny wheels in place of torch and DeepSpeed.
RUN = """
import os, pickle, signal, sys
from dataclasses import replace
from dsdoctor.actions import SetVariable
from dsdoctor.commands.fix.session import Session
from dsdoctor.commands.fix.steps import Prepared, Step, Workplace, prepare

signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
change, runner, makes_venv = pickle.load(sys.stdin.buffer)
hook = {name: value for name, value in os.environ.items() if name.startswith(("KILL_", "LD_PRELOAD", "PYTHON"))}
runner = replace(runner, env={**runner.env, **hook}, on_output=print)

def make_venv(runner, journal):
    with journal.making_environment(change.environment.prefix):
        runner.run([sys.executable, "-m", "venv", "--without-pip", change.environment.prefix])

with Session(change.environment.python, runner, lambda steps: True) as session:
    session.take(Prepared(Step("packages", "", "safe"), [make_venv] * makes_venv + [change.make]))
    session.take(prepare(Step("variables", "", "safe"), [SetVariable("OURS", "1")], Workplace(None, session.runner)))
    print("steps:", len(session.journal.steps))
"""
NO_WHEELS = {"PIP_FIND_LINKS": "/absent", "UV_NO_CACHE": "1"}


class Round:
    def __init__(self, folder, installer, makes_venv, is_offline=False):
        """Offline, the step fails, and the kill may come during its rollback."""
        self.folder, self.target, self.makes_venv = folder, Target(folder), makes_venv
        shutil.rmtree(folder / "dsdoctor-data")
        self.user = User(self.target.prefix, self.target.site, folder, folder, folder / "dsdoctor-data")
        if installer == "pip":
            self.target.runner = replace(self.target.runner, env={**self.target.runner.env, "PATH": "/absent"})
        if makes_venv:
            self.user.uv("uninstall", "user", "lib", "torch")
        self.change = self.target.resolve(Packages(("user",)) if makes_venv else UPGRADE)
        if makes_venv:
            shutil.rmtree(self.target.prefix)
        if is_offline:
            self.target.runner = replace(self.target.runner, env={**self.target.runner.env, **NO_WHEELS})
        self.was_undone = False

    def run(self, stop_at, number=signal.SIGKILL):
        env = {**os.environ, **kill_variables(self.folder, stop_at, number)}
        work = pickle.dumps((self.change, self.target.runner, self.makes_venv))
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        done = subprocess.run([sys.executable, "-c", RUN], input=work, env=env, capture_output=True, timeout=120)
        with contextlib.suppress(FileNotFoundError), open(self.folder / "dsdoctor-data/lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # An installer that outlives the run holds it.
        return done

    def works(self):
        """`lib` is whole, in one of its versions, and has what that version needs."""
        version = procfs.read(f"{self.target.site}/lib/__init__.py")[:9]
        needs = {"# lib-1.0": "lib.old, space.lib", "# lib-2.0": "lib.new, extra"}
        return version in needs and self.user.can_run(f"import {needs[version]}")

    def fix(self):
        with Session(self.target.python, self.target.runner, lambda steps: True) as session:
            assert session.recover(works_now=self.works)

    def undo(self):
        with contextlib.suppress(dsdoctor.Changed):
            dsdoctor.undo(python=self.target.python)
            self.was_undone = True


@functools.cache
def changes_in_a_run(installer, makes_venv, is_offline=False):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, DSDOCTOR_DATA_DIR=f"{folder}/dsdoctor-data"),
    ):
        done = Round(Path(folder), installer, makes_venv, is_offline).run(0)
        assert done.stdout.endswith(b"steps: 1\n" if is_offline else b"steps: 2\n"), done
        return Path(folder, "counter").read_text()


@pytest.mark.real
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.thorough] * (seed > 3)) for seed in range(200)])
def test_nothing_of_the_users_is_lost_and_nothing_that_worked_breaks(tmp_path, seed):
    rng = random.Random(seed)
    installer, makes_venv = rng.choice(["pip", "pip", "uv"]), rng.random() < 0.35
    kind = (installer, makes_venv, seed % 5 == 4)
    round = Round(tmp_path, *kind)
    done = round.run(choose_point(rng, changes_in_a_run(*kind)))
    assert done.returncode == -signal.SIGKILL, done.stderr
    round.user.go_on_working(rng, ("lib", "extra"), makes_venv)
    worked, usable = round.works(), round.user.usable_packages()
    for action in rng.choice(RECOVERIES):
        getattr(round, action)()
        assert round.user.lost() == []
        assert set(usable) <= set(round.user.usable_packages())
        if worked and (
            "onnew" in usable
            or not makes_venv
            or (action == "fix" and round.target.prefix.exists() and not round.was_undone)
        ):
            assert round.works()
        assert not list(round.target.site.glob("~*")) or action == "undo"


@pytest.mark.real
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
def test_a_signal_rolls_the_step_back(tmp_path, number):
    round = Round(tmp_path, "pip", makes_venv=False)
    before = round.target.state()
    assert round.run(len(changes_in_a_run("pip", False)) * 2 // 3, number).returncode == -number
    # Before an installer has written its record, nothing says that its file in a shared folder is not the user's.
    (round.target.site / "space/extra.py").unlink(missing_ok=True)
    assert round.target.state() == before and dsdoctor.undo(python=round.target.python) == []


@pytest.mark.parametrize("addition", ["file", "package"])
def test_undo_refuses_to_delete_a_venv_that_the_user_added_to(tmp_path, addition):
    round = Round(tmp_path, "uv", makes_venv=True)
    assert round.run(0).returncode == 0
    if addition == "file":
        (round.target.prefix / "notes.txt").touch()
    else:
        assert round.user.uv("install", "mine")
    before = round.target.state()
    with pytest.raises(dsdoctor.Changed):
        dsdoctor.undo(python=round.target.python)
    assert round.target.state() == before
