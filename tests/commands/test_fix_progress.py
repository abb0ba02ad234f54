"""What `fix` and `install` show while they work, and what goes to the log, with the real uv on tiny wheels."""

import contextlib
import os
import pickle
import pty
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from machines import report_on
from tiny_venv import UPGRADE, Target

from dsdoctor._util import locations
from dsdoctor.commands.fix.result import FixReport
from dsdoctor.commands.fix.session import Session
from dsdoctor.commands.fix.steps import Prepared, Step

SECRET = "open-sesame-1234"
INSTALLERS_LINE = "+ lib==2.0"
# It connects a session to the screen as the commands do. The second step prints a secret and fails.
TWO_STEPS = """
import argparse, pickle, sys
from dataclasses import replace
from dsdoctor.cli.consent import asker, progress_display
from dsdoctor.commands.fix.session import Session
from dsdoctor.commands.fix.steps import Prepared, Step

def fail(runner, journal):
    runner.run(["/bin/sh", "-c", "echo using $HF_TOKEN; echo ERROR: no such thing; exit 1"])

change, runner = pickle.load(sys.stdin.buffer)
options = argparse.Namespace(format="text", output=None, yes=True, dry_run=False)
plan = [Prepared(Step("Upgrade lib", "", "safe"), [change.make]), Prepared(Step("Get [it]", "", "safe"), [fail])]
with Session(change.environment.python, replace(runner, on_output=progress_display()), asker(options)) as session:
    session.ask([prepared.step for prepared in plan])
    for prepared in plan:
        session.take(prepared)
"""


@pytest.fixture
def target(tmp_path):
    return Target(tmp_path)


def logs():
    return list(Path(locations.cache_dir()).glob("logs/*"))


def start_two_steps(target, stream, **variables):
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "", **variables}
    process = subprocess.Popen(
        [sys.executable, "-c", TWO_STEPS], stdin=subprocess.PIPE, stdout=stream, stderr=stream, env=env
    )
    runner = replace(target.runner, env={**target.runner.env, "HF_TOKEN": SECRET})
    with process.stdin:
        process.stdin.write(pickle.dumps((target.resolve(UPGRADE), runner)))
    return process


def on_a_terminal(target, **variables):
    screen, terminal = pty.openpty()
    process = start_two_steps(target, terminal, **variables)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # Linux reports the end of a terminal's output as an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0, shown
    return shown.decode()


def test_without_a_terminal_each_step_is_one_line_and_the_rest_is_in_a_private_log(target, tmp_path):
    with (tmp_path / "shown").open("w") as stream:
        assert start_two_steps(target, stream).wait() == 0
    assert (tmp_path / "shown").read_text().partition("Download: nothing\n\n")[2].splitlines() == [
        "Step 1 of 2: Upgrade lib",
        "Step 2 of 2: Get [it]",
        "Rolled back: ERROR: no such thing.",
    ]
    (log,) = logs()
    assert INSTALLERS_LINE in log.read_text() and "using ***" in log.read_text()
    assert log.stat().st_mode & 0o777 == 0o600


def test_a_terminal_shows_the_state_of_each_step_and_a_bar(target):
    shown = on_a_terminal(target)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown)
    assert re.search(r"running +Upgrade lib\s+waiting +Get \[it\]\s+\S [━╸╺ -]{30} step 1 of 2", text), text
    assert re.search(r"done +Upgrade lib\s+running +Get \[it\]", text), text
    assert re.search(r"done +Upgrade lib\s+rolled back +Get \[it\]\s+$", text), text
    assert INSTALLERS_LINE not in text and INSTALLERS_LINE in logs()[0].read_text()


def test_a_terminal_that_cannot_redraw_gets_lines(target):
    shown = on_a_terminal(target, TERM="dumb")
    assert "Step 1 of 2: Upgrade lib" in shown and "\x1b" not in shown


def run_step(target, work, agree=True, on_output=None):
    prepared = Prepared(Step("Upgrade lib", "", "safe"), [work])
    with Session(target.python, replace(target.runner, on_output=on_output), lambda steps: agree) as session:
        if session.ask([prepared.step]):
            session.take(prepared)
    return FixReport.of(report_on(), session)


def test_on_output_gets_the_title_and_the_installers_lines(target):
    lines = []
    report = run_step(target, target.resolve(UPGRADE).make, on_output=lines.append)
    assert lines[0] == "==> Upgrade lib" and INSTALLERS_LINE in map(str.strip, lines)
    assert "Full log" not in report.footnotes and report.to_json()["log"] is None


def test_the_report_names_the_log_of_a_step_that_failed(target, tmp_path):
    change = target.resolve(UPGRADE)
    (tmp_path / "lib-2.0-py3-none-any.whl").write_text("not a wheel")
    report = run_step(target, change.make)
    assert report.footnotes["Full log"] == report.to_json()["log"] == str(logs()[0])
    assert "lib==2.0" in logs()[0].read_text()


def test_a_plan_alone_writes_no_log(target):
    run_step(target, target.resolve(UPGRADE).make, agree=False)
    assert logs() == []


def test_a_cache_that_cannot_be_written_does_not_stop_a_step(target, tmp_path, monkeypatch):
    monkeypatch.setenv("DSDOCTOR_CACHE_DIR", "/dev/null/cache")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert run_step(target, target.resolve(UPGRADE).make).steps[0].outcome == "done"
    assert INSTALLERS_LINE in next(tmp_path.glob("steps-*.log")).read_text()
