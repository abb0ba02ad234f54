import json
import shlex
from importlib.resources import files

import jsonschema
import pytest
from jobs import CONFIG, TRAIN
from lab import DSDOCTOR
from machines import merged

# What is left in the namespace afterwards goes to stderr.
THEN_LOOK = '"$@"; status=$?; { ls /dev/shm "$TMPDIR" | grep -E "deepspeed|dsdoctor"; grep -l "smoke_r[a]nk" /proc/*/cmdline; } | sed "s/^/LEFT /" >&2; exit $status'  # noqa: E501
IN_RANK_1 = """
import os, sys, time
if os.environ.get("RANK") == "1" and "smoke_rank" in " ".join(sys.orig_argv[:3]):
    import torch.distributed
    torch.distributed.{}
"""


@pytest.fixture
def lab(cpu):
    cpu.with_job().wrapper = ["sh", "-c", THEN_LOOK, "-"]
    return cpu


def smoke(lab, command=TRAIN, *options):
    result = lab.smoke(*options, *(["--", *shlex.split(command)] if command else []))
    assert "LEFT" not in result.stderr and not list(lab.cache.glob("*/lock"))
    jsonschema.validate(result.report, json.loads(files("dsdoctor").joinpath("report.schema.json").read_text()))
    return result


def sabotage(lab, statement):
    lab.env["PYTHONPATH"] = str(lab.write("site/sitecustomize.py", IN_RANK_1.format(statement)).parent)


def test_a_healthy_job_passes_every_stage_and_leaves_nothing(lab):
    lab.write("train.py", "open('ran', 'w')")
    lab.write("ds.json", {**CONFIG, "csv_monitor": {"enabled": True, "output_path": "logs"}})
    result = smoke(lab)
    run = result.report["smoke"]
    result.assert_ready()
    assert (run["ranks"], len(run["stages"]), run["left_out"]) == (2, 8, ["csv_monitor"]) and run["bandwidth"] > 0
    assert sorted(path.name for path in lab.workdir.iterdir()) == ["ds.json", "train.py"]


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["", "torchrun --nproc_per_node 2 -m absent.module --deepspeed ds.json"])
@pytest.mark.parametrize(
    "changes", [{"zero_optimization": {"stage": 3}, "bf16": {"enabled": True}}, {"zero_optimization": None}]
)
def test_other_launchers_and_stages(lab, command, changes):
    lab.write("ds.json", {name: value for name, value in merged(CONFIG, changes).items() if value})
    smoke(lab, command, *([] if command else ["--ranks", "2", "--config", "ds.json"])).assert_ready()


def test_a_failure_is_traced_to_its_cause(lab):
    lab.write("ds.json", {**CONFIG, "train_batch_size": 100})
    result = smoke(lab)
    assert result.ids("fail") == ["config.batch-size-mismatch", "smoke.failed"], result
    assert (result.report["smoke"]["stage"], result.report["smoke"]["culprits"]) == ("initialize", [0, 1])


@pytest.mark.thorough
def test_a_rank_that_hangs_is_named_and_ended(lab):
    sabotage(lab, "init_process_group = lambda *_, **__: time.sleep(999)")
    result = smoke(lab, TRAIN, "--timeout", "15")
    result.assert_blocked_by("smoke.hung", "`connect`", "15 s")
    assert "sitecustomize.py" in result.findings[0]["evidence"][1]


@pytest.mark.thorough
def test_a_rank_that_is_killed_is_named(lab):
    sabotage(lab, "init_process_group = lambda *_, **__: os.kill(os.getpid(), 9)")
    smoke(lab).assert_blocked_by("smoke.failed", "rank 1", "SIGKILL")


@pytest.mark.thorough
def test_a_smaller_world_than_was_asked_for_fails(lab):
    smoke(lab, TRAIN, "--ranks", "4").assert_blocked_by("smoke.world-size", "4 ranks", "of 2")


@pytest.mark.thorough
def test_it_waits_for_a_live_compile(lab):
    lab.must(["rm", "-r", lab.cache / "deepspeed_shm_comm"])
    result = smoke(lab, TRAIN, "--timeout", "15")
    result.assert_ready()
    assert max(stage["seconds"] for stage in result.report["smoke"]["stages"]) > 15


@pytest.mark.thorough
def test_an_interrupt_during_a_compile_leaves_no_lock(lab):
    lab.must(["rm", "-r", lab.cache / "cpu_adam"])
    stop = f'"$@" & until [ -e {lab.cache}/cpu_adam/lock ]; do sleep 0.2; done; sleep 2; kill $!; wait; sleep 3'
    done = lab.run(["sh", "-c", stop, "-", DSDOCTOR, "smoke", "--", *shlex.split(TRAIN)])
    assert "LEFT" not in done.stderr and (lab.cache / "cpu_adam").exists() and not list(lab.cache.glob("*/lock"))
