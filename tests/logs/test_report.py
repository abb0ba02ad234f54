"""What `explain` prints for a person."""

import io
import math
from pathlib import Path

import pytest

import dsdoctor
from dsdoctor.render.explanation import write

LOGS = Path(__file__).parents[1] / "data/logs"
HARMLESS = "[WARNING] [runner.py:215:fetch_hostfile] Unable to find hostfile\n"
CAUSE = "RuntimeError: Ninja is required to load C++ extensions\n"


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def printed(report, verbose=False):
    stream = io.StringIO()
    write(report, stream, verbose)
    return stream.getvalue()


def test_harmless_lines_show_only_without_a_failure_or_on_request():
    failed = dsdoctor.explain(text=HARMLESS + CAUSE)
    assert "hostfile" not in printed(failed) and "hostfile" in printed(failed, verbose=True)
    assert "hostfile" in printed(dsdoctor.explain(text=HARMLESS))


def test_a_long_fix_is_one_command_and_its_steps_show_on_request():
    report = dsdoctor.explain(LOGS / "real/no-compiler.log")
    assert "dsdoctor fix -- COMMAND" in printed(report) and "micromamba" not in printed(report)
    assert "micromamba" in printed(report, verbose=True)


@pytest.mark.parametrize("logs", ["real/*.log", pytest.param("**/*.log", marks=pytest.mark.thorough)])
def test_a_report_of_one_fault_fits_24_lines_of_100_columns(logs, monkeypatch):
    monkeypatch.chdir(LOGS)
    too_long = {}
    for log in Path().glob(logs):
        report = dsdoctor.explain(log)
        rows = sum(math.ceil(len(line) / 100) or 1 for line in printed(report).splitlines())
        if len(report.problems) == 1 and rows > 24:
            too_long[str(log)] = rows
    assert too_long == {}
