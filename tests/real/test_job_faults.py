"""Each test starts a real two-rank job, and then asks dsdoctor about the same command."""

import shlex

import differential
import pytest
from jobs import CONFIG, TRAIN, source
from lab import DSDOCTOR, Result
from machines import merged
from manual import EXAMPLES, gate_lines

SCRIPT = source("train_with_arguments.py")
LISTENER = (
    "import socket, subprocess, sys; s = socket.create_server(('', 29500)); sys.exit(subprocess.call(sys.argv[1:]))"
)


@pytest.fixture
def lab(cpu):
    return cpu.with_job()


@pytest.mark.thorough
def test_a_healthy_job_is_ready_beside_faults_that_it_does_not_touch(lab):
    """The rows healthy-train, irrelevant-cuda-home and shm-256m at once, through the example batch script."""
    lab.env.update(CUDA_HOME="/absent", SLURM_JOB_ID="1")
    lab.mount("-t", "tmpfs", "-o", "size=256m", "tmpfs", "/dev/shm")
    lab.script("dsdoctor", f'exec {DSDOCTOR} "$@"')
    lab.put_first_on_path(lab.folder / "bin")
    output = lab.must(["bash", EXAMPLES / "train.sbatch"])
    assert output.startswith("READY") and output.count("exits successfully") == 2
    result = lab.check_job(TRAIN + " --workers 2")
    assert [op["name"] for op in result.report["ops"]] == ["cpu_adam", "deepspeed_shm_comm"]
    assert (result.status, result.ids("warn")) == (0, ["system.shm-too-small"])

    lab.write("ds.json", {**CONFIG, "train_batch_size": 100})
    stopped = lab.run(["bash", EXAMPLES / "train.sbatch"])
    assert stopped.returncode == 1 and "spawned" not in stopped.stdout


def test_the_kubernetes_example_blocks_without_its_gpus(lab):
    lab.write("train.sh", TRAIN)
    (line,) = gate_lines("kubernetes.yaml")
    Result(lab.run([DSDOCTOR, *shlex.split(line)[1:], "--format", "json"])).assert_blocked_by(
        "accelerator.too-few-gpus"
    )


@pytest.mark.parametrize(
    ("changes", "saying", "cause", "mention"),
    [
        ({"train_batch_size": 100}, "100 != 4 * 12 * 2", "config.batch-size-mismatch", "ds.json:17"),
        ({"train_micro_batch_size_per_gpu": "auto"}, "TypeError", "config.auto-unresolved", "train.py"),
        ({"zero_optimization": {"offload_optimiser": {}}}, "Extra inputs", "config.bad-key", "offload_optimizer?"),
        pytest.param(
            {"optimizer": {"type": "Lamb"}}, "not", "ops.not-supported", "fused_lamb", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_fault_in_the_config(lab, changes, saying, cause, mention):
    config = merged(CONFIG, changes)
    lab.write("ds.json", config | {"zero_optimization": {"stage": 0}} if cause == "ops.not-supported" else config)
    lab.assert_command_fails(TRAIN, saying)
    lab.check_job(TRAIN).assert_blocked_by(cause, mention)


@pytest.mark.thorough
def test_a_wrong_parameter_is_blamed_and_not_the_offload_beside_it(lab):
    lab.write("ds.json", merged(CONFIG, {"optimizer": {"params": {"momentum": 0.9}}}))
    lab.assert_command_fails(TRAIN, "momentum")
    (cause,) = lab.check_job(TRAIN).with_status("fail")
    assert "params.momentum" in cause["summary"] and "offload" not in str(cause["fixes"])


def test_independent_faults_in_a_config_all_show(lab):
    changes = {
        "zero_optimization": {"stage": 4, "overlap_com": True},
        "amp": {},
        "optimizer": {"params": {"momentum": 1}},
    }
    lab.write("ds.json", merged(CONFIG, {**changes, "steps_per_prnit": 1}))
    found = [each["summary"] for each in lab.check_job(TRAIN).with_status("fail", "warn")]
    keys = ("amp", "zero_optimization.stage", "overlap_comm?", "params.momentum", "steps_per_print?")
    assert [sum(key in summary for summary in found) for key in keys] == [1] * 5, found


def test_shadowed_deepspeed(lab):
    lab.write("deepspeed.py", "")
    lab.assert_command_fails(TRAIN, "deepspeed")
    lab.check_job(TRAIN).assert_blocked_by("python.module-shadowed", "deepspeed.py")


def test_only_the_scripts_own_folder_shadows_under_torchrun(lab):
    lab.write("src/train.py", SCRIPT)
    command = "torchrun --nproc_per_node 2 src/train.py --deepspeed_config ds.json"
    lab.write("deepspeed.py", "")
    lab.check_job(command).assert_ready()
    (lab.workdir / "deepspeed.py").rename(lab.workdir / "src/deepspeed.py")
    lab.assert_command_fails(command, "has no attribute")
    lab.check_job(command).assert_blocked_by("python.module-shadowed", "src/deepspeed.py")


def test_dockers_shared_memory_fails_only_with_loader_workers(lab):
    lab.mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", "/dev/shm")
    lab.assert_command_fails(TRAIN + " --workers 2", "sh")
    lab.check_job(TRAIN + " --workers 2").assert_blocked_by("system.shm-too-small", "2 DataLoader workers")
    lab.check_job(TRAIN).assert_ready()


@pytest.mark.thorough
def test_read_only_shared_memory(lab):
    lab.mount("-t", "tmpfs", "-o", "ro", "tmpfs", "/dev/shm")
    assert lab.run(["timeout", "-s", "KILL", "45", *shlex.split(TRAIN)]).returncode in (-9, 137)
    lab.check_job(TRAIN).assert_blocked_by("system.shm-too-small", "not writable")
    one_rank = TRAIN.replace("--num_gpus 2", "--num_gpus 1")
    assert (lab.run(shlex.split(one_rank), timeout=60).returncode == 0) == (lab.check_job(one_rank).status == 0)


@pytest.mark.thorough
def test_a_variable_that_the_entry_script_sets_may_cure_a_fault(lab):
    cache, lab.env["TORCH_EXTENSIONS_DIR"] = lab.cache, "/proc/absent"
    lab.check_job(TRAIN).assert_blocked_by("ops.cache-not-writable")
    source = (lab.workdir / "train.py").read_text()
    lab.write("train.py", f"import os\nos.environ['TORCH_EXTENSIONS_DIR'] = '{cache}'\n{source}")
    lab.must(shlex.split(TRAIN))
    lab.check_job(TRAIN).assert_ready()


@pytest.mark.thorough
def test_a_rank_that_checks_its_own_job_finds_its_port_in_order(lab):
    check = [DSDOCTOR, "check", "--only", "launch.port", "--", *shlex.split(TRAIN)]
    asks = f"import subprocess\nsubprocess.run({check})"
    lab.write("train.py", (lab.workdir / "train.py").read_text() + f"\n{asks}\n")
    assert lab.must(shlex.split(TRAIN)).count("READY") == 2


def test_a_busy_port_stops_deepspeed_but_not_a_torchrun_that_finds_its_own(lab):
    lab.wrapper = [lab.python, "-c", LISTENER]
    lab.assert_command_fails(TRAIN, "EADDRINUSE")
    lab.check_job(TRAIN).assert_blocked_by("launch.port-in-use", "29500", "by process")
    torchrun = "torchrun train.py --deepspeed_config ds.json"
    lab.must(shlex.split(torchrun))
    lab.check_job(torchrun).assert_ready()


@pytest.mark.parametrize(
    ("command", "saying", "cause"),
    [
        (TRAIN.replace("train.py", "no_rank.py"), "unrecognized arguments: --local_rank", "launch.local-rank-arg"),
        ("python train.py --deepspeed_config ds.json", "mpi4py", "launch.mpi4py-missing"),
        (TRAIN.replace("--num_gpus 2", "--include localhost:0,7"), "No slot", "launch.include-visible-devices"),
        (TRAIN.replace("--num_gpus 2", "--elastic_training"), "unrecognized arguments", "launch.bad-arguments"),
    ],
)
def test_a_fault_in_the_command(lab, command, saying, cause):
    lab.write("no_rank.py", SCRIPT.replace('"--local_rank"', '"--rank"'))
    lab.assert_command_fails(command, saying)
    lab.check_job(command).assert_blocked_by(cause)


@pytest.mark.parametrize(
    ("optimizer", "saying", "cause"),
    [
        (
            "deepspeed.ops.adam.DeepSpeedCPUAdam(model.parameters(), momentum=0.9)",
            "momentum",
            "config.optimizer-params",
        ),
        pytest.param(
            "torch.optim.AdamW(model.parameters())",
            "client provided",
            "config.offload-client-optimizer",
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_a_fault_in_the_scripts_optimizer(lab, optimizer, saying, cause):
    lab.write("train.py", SCRIPT.replace("model_parameters=model.parameters()", f"optimizer={optimizer}"))
    lab.assert_command_fails(TRAIN, saying)
    lab.check_job(TRAIN).assert_blocked_by(cause, "train.py:16")


def test_a_2023_deepspeed_judges_the_config_with_pydantic_1(old):
    old.write("ds.json", merged(CONFIG, {"zero_optimization": {"offload_optimizer": {"pin_memry": True}}}))
    assert (
        "extra fields" in old.run([old.python, "-c", "import deepspeed; deepspeed.DeepSpeedConfig('ds.json')"]).stderr
    )
    old.check("--static", "--config", "ds.json").assert_blocked_by("config.bad-key", "0.9.2", "pin_memory?")


def test_build_ops_builds_what_the_job_needs(cached):
    cached.with_job(warm=False)
    result = cached.build_ops("--", *shlex.split(TRAIN))
    assert (result.status, [op["name"] for op in result.report["ops"]]) == (0, ["cpu_adam", "deepspeed_shm_comm"])


@pytest.mark.parametrize("stack", ["cpu", "older"])
def test_seeded_configs_get_the_verdict_of_a_real_job(stack, request):
    lab = request.getfixturevalue(stack)
    lab.warm_cache()
    results = list(differential.compare(lab, range(1, 11)))
    assert [differential.disagreement(real, report) for _, real, report in results] == [""] * 10
    assert {report.verdict.value for _, _, report in results} == {"ready", "blocked"}


def test_a_launcher_from_an_environment_without_the_trainer(lab):
    lab.write("trainer.py", source("train_with_trainer.py"))
    lab.assert_command_fails("deepspeed trainer.py", "No module named 'transformers'")
    assert lab.check_job("deepspeed trainer.py").ids("fail") == ["deps.package-missing"] * 2
