"""Nothing is lost, nothing leaks, none of a checkout's code runs in CI, and READY says what it does not cover."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from jobs import AUTO, CONFIG, TRAIN, TRAINER
from lab import DSDOCTOR, snapshot
from machines import advice, problems

import dsdoctor
from dsdoctor.cli import main

SECRET = "s3same-0pen"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def run(project, arguments, before=(), **options):
    command = [*before, DSDOCTOR, *shlex.split(arguments)]
    return subprocess.run(command, env=project.env, cwd=project.folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("check", "ds.json"), ("check", "./bin/../train.py"), ("check", "common.sh"), ("smoke", "run.sh"),
        ("fix", "d.jsonl"), ("build-ops", "link.json"), ("check", "m/config.json"),
    ],
)  # fmt: skip
def test_a_report_is_never_written_over_one_of_the_jobs_files(project, command, name):
    for file in ("common.sh", "d.jsonl", "m/config.json"):
        project.write(file, "\n")
    (project.folder / "link.json").symlink_to("ds.json")
    project.write("run.sh", f". ./common.sh\n{TRAIN} --anything=d.jsonl --model_name_or_path m\n")
    before = snapshot(project.folder)
    done = run(project, f"{command} --script run.sh --output {name}")
    assert (done.returncode, "is an input" in done.stderr, snapshot(project.folder)) == (2, True, before)


def test_a_report_replaces_an_earlier_one_and_is_private(project):
    report = project.write("report.json", "{}")
    report.chmod(0o644)
    assert run(project, f"check --static --output report.json --format json -- {TRAIN}").returncode == 0
    assert (json.loads(report.read_text())["verdict"], report.stat().st_mode & 0o777) == ("ready", 0o600)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_stream_changes_no_verdict(project, closed):
    project.write("ds.json", {**CONFIG, "train_batch_size": 7})
    done = run(project, f"check --static -- {TRAIN}", before=["sh", "-c", f'exec "$@" {closed}', "-"])
    assert (done.returncode, done.stderr) == (1, "")


def test_a_uid_with_no_name_and_no_home(project):
    nobody = ["unshare", "--user", "--map-user=54321", "env", "-u", "HOME", f"TMPDIR={project.folder}"]
    if subprocess.run([*nobody, "true"]).returncode:
        pytest.skip("user namespaces are not allowed")
    assert run(project, f"check --static -- {TRAIN}", before=nobody).returncode == 0


def test_an_error_of_our_own_saves_its_traceback_with_no_secret(monkeypatch, capsys, tmp_path):
    def broken(*arguments, **options):
        raise KeyError(SECRET)

    monkeypatch.setattr("dsdoctor.check", broken)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("MY_TOKEN", SECRET)
    assert main(["check"]) == 3
    (saved,) = tmp_path.glob("dsdoctor-error-*")
    assert (
        str(saved) in capsys.readouterr().err and "in broken" in saved.read_text() and SECRET not in saved.read_text()
    )


def test_a_parser_with_an_empty_flag_is_read(project):
    project.write("train.py", "import argparse\np = argparse.ArgumentParser()\np.add_argument('')\np.parse_args()\n")
    assert project.check(TRAIN).verdict != "unknown"


@pytest.mark.parametrize("variable", ["JUPYTER_TOKEN=deepspeed", "AUTH_MODE=system", "PASSWORD=train_batch_size"])
def test_a_secrets_value_changes_no_verdict(project, variable):
    project.write("ds.json", {**CONFIG, "train_batch_size": 7})
    plain = problems(project.check(TRAIN))
    project.env.update([variable.split("=")])
    assert problems(project.check(TRAIN)) == plain != {}


@pytest.mark.parametrize(
    "line",
    [
        "export GITHUB_PAT=KEY; JOB", "export OSS_SK=KEY; JOB", "export SSHPASS=KEY; JOB", "export HF_TOKEN2=KEY; JOB",
        "export NOTIFY=https://hooks.example.org/services/KEY; JOB", "export https_proxy=me:KEY@proxy:1; JOB",
        "export X=KEY; JOB --a $X", "JOB --use_wandb 0123456789abcdef0123456789abcdef01234567",
    ],
)  # fmt: skip
def test_launch_json_gets_only_values_that_are_known_to_be_harmless(project, line):
    project.write("run.sh", "export NCCL_DEBUG=INFO\n" + line.replace("JOB", TRAIN).replace("KEY", SECRET))
    text = dsdoctor.vscode(script="run.sh", env=project.env, cwd=project.folder).text
    assert SECRET not in text and "0123456789abcdef" not in text and '"NCCL_DEBUG": "INFO"' in text


def test_a_report_masks_secrets_and_not_settings(project):
    key = "0123456789abcdef" * 2 + "01234567"
    arguments = f"--use_wandb {key} --mm_use_im_patch_token False --num-key-value-heads 4"
    text = json.dumps(project.check(text=f"export https_proxy=me:{SECRET}@p:1\n{TRAINER} {arguments}").to_json())
    assert key not in text and SECRET not in text and "_token False --num-key-value-heads 4" in text


def test_vscode_keeps_a_configuration_that_the_user_wrote_and_those_of_other_runs(project):
    name = dsdoctor.vscode(command=shlex.split(TRAIN), output=None, env=project.env, cwd=project.folder)
    mine = {"name": name.configurations[0]["name"], "type": "debugpy", "request": "launch", "program": "mine.py"}
    file = project.write(".vscode/launch.json", {"configurations": [mine]})
    commands = [[DSDOCTOR, "vscode", *[f"--name=n{n}"] * bool(n), "--", *shlex.split(TRAIN)] for n in range(8)]
    runs = [subprocess.Popen(each, env=project.env, cwd=project.folder, stdout=subprocess.DEVNULL) for each in commands]
    assert [each.wait() for each in runs] == [0] * 8
    written = json.loads(file.read_text())["configurations"]
    assert len(written) == 9 and mine in written


@as_root
def test_root_leaves_a_users_project_to_that_user(project):
    os.chown(project.folder, 1234, 1234)
    for name in ("first", "second"):
        dsdoctor.vscode(command=shlex.split(TRAIN), name=name, env=project.env, cwd=project.folder)
        assert {(project.folder / each).stat().st_uid for each in (".vscode", ".vscode/launch.json")} == {1234}


@pytest.mark.parametrize(
    "script",
    [
        "export PYTHONPATH=.; JOB", "export PYTHONPATH=$PWD/src; JOB", "./python train.py --deepspeed_config ds.json",
        "export PATH=$PWD:$PATH; python train.py --deepspeed_config ds.json", "export PYTHONSTARTUP=src/json.py; JOB",
    ],
)  # fmt: skip
def test_the_gate_for_ci_runs_nothing_of_the_checkouts(project, script):
    mark = project.folder / "ran"
    for name in ("sitecustomize.py", "usercustomize.py", "src/json.py", "src/sitecustomize.py"):
        project.write(name, f"open({str(mark)!r}, 'w')\n")
    project.write("python", f"#!/bin/sh\ntouch '{mark}'\nexec {sys.executable} \"$@\"\n").chmod(0o755)
    assert project.check(text=script.replace("JOB", TRAIN)).verdict != "unknown" and not mark.exists()


def test_ready_says_which_parts_were_not_judged(project):
    read, unread = project.check(TRAIN), project.check(text="deepspeed train.py --deepspeed_config $DS_CONFIG")
    assert {"config", "ranks"} & set(read.to_json()["not_judged"]) == set()
    assert {"config", "ranks"} <= set(
        unread.to_json()["not_judged"]
    ) and "Not judged: the job's config" in unread.headline
    assert project.check(text="deepspeed train.py --deepspeed_config $DS_CONFIG", strict=True).exit_status != 0


def test_a_value_that_is_assumed_is_neither_shown_nor_judged(project):
    project.write("ds.json", AUTO)
    project.write("trainer.py", (project.folder / "trainer.py").read_text() + "\nsetattr(print, 'a', 1)\n")
    assert "fp32" not in " ".join(each.summary for each in project.check(f"{TRAINER} --bf16 True").findings)
    project.write("ds.json", {**CONFIG, "train_batch_size": 16, "gradient_accumulation_steps": 1})
    project.write("spawns.py", "import lightning\nlightning.Trainer(devices=4).fit()\n")
    assert project.check("python spawns.py --deepspeed_config ds.json").verdict == "ready"


@pytest.mark.parametrize("skipped", ["torch.missing", "packages"])
def test_skipping_a_cause_does_not_pass_what_it_hid(skipped):
    assert dsdoctor.check(python=sys.executable, skip=[skipped]).verdict == "unknown"


@pytest.mark.parametrize("source", ["def f(:\n", "if True:\npass\n", "print 'a'\n"])
def test_an_entry_script_that_does_not_compile(project, source):
    project.write("train.py", source)
    assert subprocess.run([sys.executable, project.folder / "train.py"], capture_output=True).returncode
    assert problems(project.check(TRAIN, static=False, only="launch.syntax")) == {"launch.script-syntax": "fail"}


def test_a_pyproject_in_utf_16_is_refused(project):
    (project.folder / "pyproject.toml").write_text("[tool.dsdoctor]\nstrict = true\n", "utf-16")
    done = run(project, f"check --static -- {TRAIN}")
    assert done.returncode == 2 and "UTF-16" in done.stderr


@pytest.fixture
def uv_project(project):
    """Made by the real uv, with one dependency from a folder of wheels."""
    from tiny_venv import write_wheel

    write_wheel(project.folder, "torch-1.0", [], ["nothing.py"])
    settings = '[tool.uv]\nno-index = true\nfind-links = ["."]\n'
    project.write("pyproject.toml", f'[project]\nname = "p"\nversion = "1"\ndependencies = ["torch"]\n{settings}')
    uv = [os.path.join(os.path.dirname(DSDOCTOR), "uv"), "sync", "-q", "--python", sys.executable]
    subprocess.run(uv, cwd=project.folder, env=project.env, check=True)
    return project


@pytest.mark.parametrize(
    "start", ["uv run train.py", "uv run --frozen -- python train.py", "uv run --project . python train.py"]
)
def test_uv_run_is_judged_in_the_projects_environment_and_cured_through_uv(uv_project, start):
    report = uv_project.check(f"{start} --deepspeed_config ds.json", static=False)
    assert report.facts.python.prefix == str(uv_project.folder / ".venv") and report.verdict == "blocked"
    assert "uv sync --reinstall-package=torch" in advice(report) and "-m pip" not in advice(report)
    assert not any(fix.actions for fix in report.cause.fixes)


def test_what_uv_run_would_install_first_does_not_block(uv_project):
    file = uv_project.folder / "pyproject.toml"
    file.write_text(file.read_text().replace('["torch"]', '["torch", "deepspeed"]'))
    assert uv_project.check("uv run train.py", static=False, only="packages").verdict == "ready"


@pytest.mark.parametrize(
    ("before", "status"),
    [
        ("", "fail"), ("pip install -q tqdm", "fail"), ("python --version", "fail"), ("rm -f LOCK.old", "fail"),
        ("module load cuda", "warn"), ("rm -f LOCK", None), ("find FOLDER -name lock -delete", None),
        ("rm -rf FOLDER/*", None), ("rm FOLDER", "fail"),
    ],
)  # fmt: skip
def test_only_a_command_that_could_remove_a_lock_softens_it(project, before, status):
    lock = project.write("ext/cpu_adam/lock", "")
    folder = {"path": str(lock.parent), "existing": str(lock.parent), "lock": {"path": str(lock), "age": 9999}}
    facts = {
        "ops": [{"name": "cpu_adam", "source": "cached", "jit_folder": folder["path"]}],
        "folders": {folder["path"]: folder},
    }
    before = before.replace("LOCK", "ext/cpu_adam/lock").replace("FOLDER", "ext")
    assert problems(project.judged(text=f"{before}\n{TRAIN}", facts=facts)).get("ops.stale-lock") == status


@pytest.mark.parametrize(
    ("before", "status"),
    [("pip", "fail"), ("-U pip", "warn"), ("trl", "warn"), ("-r r.txt", "warn")],
)
def test_only_an_installation_that_could_bring_torch_softens_its_absence(project, before, status):
    report = project.check(text=f"pip install {before}\n{TRAIN}", static=False, python=sys.executable)
    assert problems(report)["torch.missing"] == status


def test_nothing_that_is_loaded_or_installed_makes_room_in_shared_memory(project):
    small = {"machine": {"shm": {"size": 1 << 20, "free": 1 << 20}}}
    report = project.judged(text=f"module load x\npip install -r r.txt\n{TRAIN} --workers 2", facts=small)
    assert problems(report)["system.shm-too-small"] == "fail"
