"""dsdoctor as a gate: its formats, a project's defaults, and the examples in docs/examples."""

import json
import re
import shlex
import subprocess
from importlib.resources import files

import jsonschema
import junitparser
import pytest
from jobs import CONFIG, TRAIN, sharded_model
from lab import DSDOCTOR
from manual import gate_lines

BROKEN = {**CONFIG, "train_batch_size": 100}


def run(project, *arguments, cwd=None, **variables):
    env, cwd = {**project.env, **variables}, cwd or project.folder
    done = subprocess.run([DSDOCTOR, *arguments], capture_output=True, text=True, env=env, cwd=cwd)
    assert "Traceback" not in done.stderr
    return done


def gate(project, *options, command=TRAIN, **variables):
    return run(project, "check", "--static", *options, "--", *shlex.split(command), **variables)


def test_json_follows_the_published_schema(project):
    project.write("ds.json", json.dumps(BROKEN).replace("{", '{"steps_per_print": Infinity,', 1))
    sharded_model(project.folder / "m")
    report = json.loads(gate(project, "--format", "json", "--model", "m").stdout, parse_constant=pytest.fail)
    schema = json.loads(files("dsdoctor").joinpath("report.schema.json").read_text())
    jsonschema.validate(report, schema, jsonschema.Draft202012Validator)
    assert report["findings"][0]["location"] == {"file": "ds.json", "line": 1} and report["memory"]


def test_junit_has_a_failure_exactly_when_the_gate_is_closed(project):
    project.write("ds.json", {**CONFIG, "gradient_clipping<&\ufffe": 1})
    for options, failures in (((), 0), (("--strict",), 1)):
        done = gate(project, "--format", "junit", *options)
        (suite,) = junitparser.JUnitXml.fromstring(done.stdout)
        assert (done.returncode, suite.failures, sum(not case.is_passed for case in suite)) == (failures,) * 3


def test_github_gets_an_annotation_at_the_line_and_a_summary(project):
    project.write("a,b\n::stop-commands::x.json", BROKEN)
    summary = project.write("summary.md", "earlier\n")
    command = "deepspeed --num_gpus 2 train.py --deepspeed_config 'a,b\n::stop-commands::x.json'"
    lines = gate(project, "--format", "github", command=command, GITHUB_STEP_SUMMARY=str(summary)).stdout.splitlines()
    assert lines[0].startswith("::error file=a%2Cb%0A%3A%3Astop-commands%3A%3Ax.json,line=17,title=config.batch-size")
    assert len(lines) == 2 and summary.read_text().startswith("earlier\n# dsdoctor")


@pytest.mark.parametrize("format", ["text", "json", "markdown", "junit", "github"])
def test_no_secret_reaches_any_format(project, format):
    project.write("ds.json", {**BROKEN, "wandb": {"api_key": "SECRET1", "api_keys": ["SECRET1v"]}})
    script = """
        export WANDB_API_KEY=SECRET2abc; MY_PASSWORD=SECRET3abc; SHORT_TOKEN=SEC4
        swanlab login -k SECRET1w
        module load x --token SECRET5
        HF_TOKEN=SEC6 deepspeed --num_gpus 2 train.py --deepspeed_config ds.json --hub_token SEC7 --api-key=SEC8 \\
          --url https://me:SECRET9@host/x --note "$MY_PASSWORD" --auth $SHORT_TOKEN \\
          --wandb.password SECRET1x --at 'https://h/f?sig=SECRET1y' --db pg://u:a/SECRET1z@h \\
          --data_path ./$WANDB_API_KEY/$IN_ENV_KEY
    """
    project.write("run.sh", script)
    done = run(project, "check", "--script", "run.sh", "-v", "--format", format, IN_ENV_KEY="SECRET0abc")
    assert "batch-size-mismatch" in done.stdout and not re.findall(r".{0,40}SEC(?:RET)?\d", done.stdout + done.stderr)


def test_a_projects_defaults_hold_until_the_command_line_says_otherwise(project):
    project.write("ds.json", {**CONFIG, "gradient_cliping": 1})
    project.write(
        "pyproject.toml", f"\ufeff[tool.dsdoctor]\r\nstatic = true\r\nstrict = true\r\ncommand = {TRAIN!r}\r\n"
    )
    assert run(project, "check", cwd=project.folder / "bin").returncode == 1
    assert run(project, "check", "--no-strict").returncode == 0
    assert run(project, "check", "--skip", "config.ignored-key").returncode == 0
    assert "--unheard" in run(project, "check", "--", *shlex.split(TRAIN), "--unheard").stdout


@pytest.mark.parametrize(
    ("setting", "said"), [("strct = true", "no setting 'strct'"), ("ranks = '2'", "whole number"), ("= 1", "line 2")]
)
def test_a_wrong_default_is_named(project, setting, said):
    project.write("pyproject.toml", f"[tool.dsdoctor]\n{setting}\n")
    done = run(project, "check")
    assert done.returncode == 2 and said in done.stderr


def test_a_launch_command_without_the_dashes_gets_a_hint(project):
    done = run(project, "check", "deepspeed", "--token", "abc")
    assert done.returncode == 2 and "goes after --" in done.stderr and "abc" not in done.stderr


@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml", "Dockerfile"])
def test_the_examples_for_runners_pass_a_good_job_and_stop_a_bad_one(project, name):
    (project.folder / "bin/dsdoctor").symlink_to(DSDOCTOR)
    project.write("train.sh", TRAIN)
    (line,) = [line for line in gate_lines(name) if "--static" in line]
    for config, status in ((CONFIG, 0), (BROKEN, 1)):
        project.write("ds.json", config)
        assert subprocess.run(line, shell=True, env=project.env, cwd=project.folder).returncode == status
