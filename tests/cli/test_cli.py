"""The installed command, against interpreters that have no torch."""

import json
import os
import re
import subprocess
import sys
import tempfile

import pytest
from lab import DSDOCTOR

import dsdoctor
from dsdoctor import cli
from dsdoctor.job.target import choose_target


@pytest.fixture(scope="module")
def empty_venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("环境 with spaces")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


@pytest.fixture
def run(tmp_path, empty_venv):
    def run(*arguments, **variables):
        env = {**os.environ, "VIRTUAL_ENV": str(empty_venv), "CONDA_PREFIX": "", **variables}
        done = subprocess.run([DSDOCTOR, *map(str, arguments)], capture_output=True, text=True, env=env, cwd=tmp_path)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--ops", "cpu_adm"], "Did you mean 'cpu_adam'"),
        (["--ops", "FusedAdam"], "Did you mean 'fused_adam'"),
        (["--ops", ","], "names no op"),
        (["--skip", "ops.stale-lok"], "Did you mean 'ops.stale-lock'"),
        (["--only", "ninja-missing"], "Did you mean 'toolchain.ninja-missing'"),
        (["--python", "/no/python"], "does not exist"),
        (["--python", "/etc"], "holds no bin/python"),
        (["--python", "/etc/passwd"], "not executable"),
        (["--timeout", "nan"], "--timeout"),
        (["--output", "/no/folder/report"], "does not exist"),
        (["--output", "/dev/full"], "No space left"),
    ],
)
def test_wrong_usage_exits_2_and_says_why(run, arguments, said):
    done = run("check", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and said in done.stderr


def test_no_torch_says_what_to_install_in_any_encoding(run, empty_venv):
    done = run("check", "-v", PYTHONIOENCODING="ascii")
    said = " ".join(done.stdout.split())
    assert done.returncode == 1 and "the active venv" in said
    assert said.index("dsdoctor fix") < re.search(r"pip install '?torch", said).start()


def test_an_internal_error_asks_for_a_report(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cli.listing, "run", lambda options: 1 / 0)
    assert cli.main(["list"]) == 3
    assert "internal error; please report it" in capsys.readouterr().err
    assert "ZeroDivisionError" in next(tmp_path.glob("dsdoctor-error-*")).read_text()


def test_output_file_is_private_and_stdout_is_empty(run, tmp_path):
    assert run("check", "--format", "json", "--output", "r.json").stdout == ""
    assert json.loads((tmp_path / "r.json").read_text())["findings"][0]["id"] == "torch.missing"
    assert (tmp_path / "r.json").stat().st_mode & 0o077 == 0


def test_a_reader_that_leaves_early_does_not_change_the_status(empty_venv):
    script = '"$0" check --python "$1" --only system | true; exit ${PIPESTATUS[0]}'
    done = subprocess.run(["bash", "-c", script, DSDOCTOR, empty_venv], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("body", "cause", "verdict"),
    [
        ("exit 0", "python.broken", "blocked"),
        ("kill -SEGV $$", "python.broken", "blocked"),
        ("sleep 100", "python.hangs", "unknown"),
    ],
)
def test_interpreter_that_does_not_start(tmp_path, body, cause, verdict):
    (tmp_path / "python").write_text(f"#!/bin/sh\n{body}\n")
    (tmp_path / "python").chmod(0o755)
    report = dsdoctor.check(python=tmp_path / "python", timeout=3)
    assert (report.cause.id, report.verdict) == (cause, verdict)


def test_venv_whose_python_was_removed(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to("/gone/python3")
    with pytest.raises(dsdoctor.NotReady, match="does not start"):
        dsdoctor.check(env={"VIRTUAL_ENV": str(tmp_path)}, raise_on_blocked=True)


def test_noise_at_start_up_is_not_a_fact(tmp_path, empty_venv):
    (tmp_path / "sitecustomize.py").write_text(
        "import os; os.write(1, b'\\xff banner' * 99999); os.write(2, b'x' * 999999)"
    )
    report = dsdoctor.check(python=empty_venv, env={"PYTHONPATH": str(tmp_path)})
    assert report.cause.id == "torch.missing"


def test_of_two_active_environments_the_first_on_path_is_the_target(tmp_path, empty_venv):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    env = {"VIRTUAL_ENV": str(empty_venv), "CONDA_PREFIX": str(tmp_path), "PATH": f"{tmp_path}/bin:{empty_venv}/bin"}
    assert choose_target(None, env, "/").python == f"{tmp_path}/bin/python"
    assert choose_target(str(empty_venv), env, "/").python == f"{empty_venv}/bin/python"


def test_list_and_a_broken_installed_plugin(run, tmp_path):
    metadata = tmp_path / "site/broken-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[dsdoctor.plugins]\nbroken = no_such_plugin\n")
    listed = json.loads(run("list", "--format", "json", PYTHONPATH=str(metadata.parent)).stdout)
    assert listed["broken_plugins"][0]["id"] == "no_such_plugin"
    assert all(name in run("list").stdout for name in ("ops.locks", "ops.stale-lock", "cpu_adam"))
