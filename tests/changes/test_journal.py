"""Package changes and their undoing, with the real pip and uv on tiny wheels."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from tiny_venv import UPGRADE, Target

import dsdoctor
from dsdoctor.actions import Packages, SetVariable
from dsdoctor.changes.errors import Obstacle
from dsdoctor.changes.journal import Journal
from dsdoctor.commands.fix.session import Session
from dsdoctor.commands.fix.steps import Step, Workplace, prepare

KILLED_MIDWAY = """
import os, pickle, sys
change, runner, journal = pickle.load(sys.stdin.buffer)
with journal.step("upgrade"):
    change.make(runner, journal)
    os.unlink(os.path.join(change.environment.site_packages, "extra-1.0.dist-info/RECORD"))
    os.kill(os.getpid(), 9)
"""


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


def test_two_steps_that_change_one_package_are_undone(target):
    before, journal = target.state(), Journal.new(target.python)
    for wanted in (UPGRADE, Packages(("lib<2",))):
        with journal.step("change"):
            target.resolve(wanted).make(target.runner, journal)
    assert dsdoctor.undo(python=target.python) == ["change"] * 2 and target.state() == before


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
    # With its record gone, nothing says whose `extra`'s two files in shared folders are, so they stay.
    (target.site / "space/extra.py").unlink()
    (target.prefix / "bin/extra-1.0-tool").unlink()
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


def set_variable(target):
    with Session(target.python, target.runner, lambda steps: True) as session:
        step = prepare(Step("set", "", "safe"), [SetVariable("OURS", "1")], Workplace(None, session.runner))
        assert session.take(step)


def test_the_journal_holds_none_of_the_users_variables_and_undo_keeps_them(target, tmp_path):
    file = tmp_path / "dsdoctor.env"
    file.write_text("export HF_TOKEN=sesame\n")
    set_variable(target)
    assert not [
        path for path in tmp_path.glob("dsdoctor-data/**/*") if path.is_file() and b"sesame" in path.read_bytes()
    ]
    file.write_text(file.read_text() + "export LATER=1\n")
    assert dsdoctor.undo(python=target.python) == ["set"]
    assert "OURS" not in file.read_text() and "sesame" in file.read_text() and "LATER" in file.read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_root_leaves_a_users_environment_to_that_user(target, tmp_path):
    subprocess.run(["cp", "-a", "--", target.prefix, tmp_path / "copy"], check=True)  # Not linked to uv's cache.
    shutil.rmtree(target.prefix)
    (tmp_path / "copy").rename(target.prefix)
    subprocess.run(["chown", "-hR", "1234", target.prefix], check=True)
    os.chown(tmp_path, 1234, -1)
    target.change(UPGRADE)
    set_variable(target)
    assert {path.lstat().st_uid for path in (tmp_path / "dsdoctor.env", *target.site.rglob("*"))} == {1234}


def test_two_interpreters_in_one_folder_have_journals_of_their_own(tmp_path):
    (tmp_path / "bin").mkdir()
    first, second = (tmp_path / "bin" / name for name in ("python3.10", "python3.11"))
    first.touch(), second.touch()
    journal = Journal.new(str(first))
    with journal.step("change"):
        journal.add_lines(str(tmp_path / "dsdoctor.env"), ["export A=1"])
    assert (dsdoctor.undo(python=second), dsdoctor.undo(python=first)) == ([], ["change"])
