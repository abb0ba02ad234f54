import json

import pytest
from jobs import AUTO, CONFIG, DATA, TRAIN, TRAINER, source
from machines import advice, merged, problems

YAML = "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n  deepspeed_config_file: ds.json\n"
ACCELERATE = "accelerate launch --config_file a.yaml loop.py"


def with_config(project, command, changes, base=CONFIG, **options):
    project.write("ds.json", merged(base, changes))
    return project.judged(command, **options)


@pytest.mark.parametrize(
    ("changes", "id", "status", "line", "fix"),
    [
        ({"train_batch_size": 100}, "config.batch-size-mismatch", "fail", 17, '"train_batch_size": 96'),
        ({"train_micro_batch_size_per_gpu": "4"}, "config.batch-size-mismatch", "fail", 2, '_per_gpu": 4'),
        ({"train_micro_batch_size_per_gpu": "auto"}, "config.auto-unresolved", "fail", 2, '_per_gpu": 1'),
        ({"zero_optimization": {"offload_optimiser": {}}}, "config.bad-key", "fail", 16, '"offload_optimizer"'),
        ({"gradient_acumulation_steps": 2}, "config.ignored-key", "warn", 17, '"gradient_accumulation_steps"'),
        ({"offload_param": {}}, "config.ignored-key", "warn", 17, "offload_param"),
        ({"fp16": {"enabled": True}, "bf16": {"enabled": True}}, "config.fp16-and-bf16", "fail", 18, "false"),
        ({"optimizer": {"params": {"lr": "1e-3"}}}, "config.bad-value", "fail", 7, '"lr": 0.001'),
        (
            {"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}},
            "config.nvme-path",
            "fail",
            16,
            "nvme",
        ),
    ],
)
def test_a_fault_is_pointed_at_and_corrected(project, changes, id, status, line, fix):
    report = with_config(project, TRAIN, changes)
    assert problems(report) == {id: status}
    assert str(report.problems[0].location) == f"ds.json:{line}" and fix in advice(report)


def test_the_batch_is_judged_for_the_ranks_that_the_launcher_will_find(project):
    command = "deepspeed train.py --deepspeed_config ds.json"
    assert problems(with_config(project, command, {"train_batch_size": 8})) == {}
    assert "2 ranks" in with_config(project, command, {"train_batch_size": 4}).headline
    assert project.check(command).verdict == "ready" and project.check(command, ranks=2).verdict == "blocked"


def test_a_model_that_is_split_has_fewer_data_parallel_ranks(project):
    project.write("gpt.py", "run()")
    command = "deepspeed --num_gpus 2 gpt.py --deepspeed_config ds.json --tensor-model-parallel-size"
    assert with_config(project, f"{command} 2", {"train_batch_size": 4}).verdict == "ready"
    assert with_config(project, f"{command} 1", {"train_batch_size": 4}).verdict == "blocked"


@pytest.mark.parametrize("change", [("{", "\ufeff{"), ("{", "{ // note"), ("\n}", ",\n}")])
def test_each_reader_takes_what_the_real_one_does(project, change):
    project.write("ds.json", json.dumps(CONFIG, indent=1).replace(*change, 1).replace("\n", "\r\n"))
    assert problems(project.judged(TRAIN)) == {}
    project.write("ds.json", json.dumps(AUTO, indent=1).replace(*change, 1))
    assert problems(project.judged(TRAINER)) == {"config.syntax": "fail"}


def test_a_repeated_key_stops_deepspeed_but_not_the_trainer(project):
    for command, config, status in ((TRAIN, CONFIG, "fail"), (TRAINER, AUTO, "warn")):
        project.write("ds.json", json.dumps(config).replace("{", '{"gradient_clipping": 1.0,\n', 1))
        assert problems(project.judged(command)) == {"config.bad-key": status}


@pytest.mark.parametrize(
    ("changes", "arguments", "said"),
    [
        ({}, "--bf16 --per_device_train_batch_size 3", ""),
        ({"train_micro_batch_size_per_gpu": 4}, "--per_device_train_batch_size 4", ""),
        ({"train_micro_batch_size_per_gpu": 4}, "", "per_device_train_batch_size makes it 8"),
        ({"train_micro_batch_size_per_gpu": 4}, "--per_device_train_batch 4", ""),
        ({"train_batch_size": 8}, "--per_device_train_batch_size 2", "2 x 1 x 2 ranks = 4"),
        ({"optimizer": {"params": {"lr": 2e-5}}}, "--learning_rate=2e-5", ""),
        ({"gradient_accumulation_steps": "8"}, "--gradient_accumulation_steps 8", 'is "8"'),
        ({"bf16": {"enabled": False}}, "--bf16 True", "bf16 makes it true"),
    ],
)
def test_values_must_equal_the_trainers_arguments(project, changes, arguments, said):
    report = with_config(project, f"{TRAINER} {arguments}", changes, AUTO)
    assert problems(report) == ({"config.hf-mismatch": "fail"} if said else {}) and said in report.headline


def test_the_zero3_sample(project):
    with open(f"{DATA}/samples/zero3_auto.json") as sample:
        text = sample.read()
    project.write("ds.json", text)
    assert [project.judged(command).cause.id for command in (TRAIN, TRAINER)] == ["config.auto-unresolved"] * 2
    assert project.check(config="ds.json").verdict == "ready"
    project.write("ds.json", text.replace("bfloat16", "bf16"))
    report = project.judged(TRAINER)
    assert (problems(report), report.facts.job.needed_ops) == ({"config.deprecated-key": "warn"}, ("cpu_adam",))


def test_accelerate_refuses_precision_beside_a_config_file(project):
    project.write("loop.py", "import accelerate\naccelerate.Accelerator()")
    project.write("a.yaml", YAML)
    assert problems(project.judged(ACCELERATE)) == {}
    report = with_config(
        project, ACCELERATE.replace("loop", "--mixed_precision bf16 loop"), {"fp16": {"enabled": True}}
    )
    assert problems(report) == {"config.hf-mismatch": "fail"}
    project.write("a.yaml", YAML + "mixed_precision: bf16\n")
    assert "a.yaml:5: accelerate will stop: mixed_precision" in project.judged(ACCELERATE).headline


def test_bf16_fails_only_where_it_is_asked_for(project):
    v100 = {"deepspeed": {"bf16": False}}
    assert problems(project.judged(TRAIN, facts=v100)) == {}
    report = with_config(project, TRAIN, {"bf16": {"enabled": True}}, facts=v100)
    assert problems(report) == {"config.bf16-unsupported": "fail"}


def test_the_default_clipping_is_stated_and_is_no_warning(project):
    project.write("ds.json", {name: value for name, value in CONFIG.items() if name != "gradient_clipping"})
    newer = {"packages": {"installed": {"deepspeed": {"version": "0.20.4"}}}}
    assert problems(project.judged(TRAIN)) == {}
    report = project.judged(TRAIN, facts=newer)
    assert problems(report) == {} and "clips at 1 by default" in [finding.summary for finding in report.findings]


@pytest.mark.parametrize("start", ['{"gradient_clipping": 1.0,\n', "{]"])
def test_no_fault_is_fatal_in_a_config_that_deepspeed_may_never_get(project, start):
    project.write("ds.json", json.dumps(CONFIG).replace("{", start, 1))
    assert project.judged(TRAIN).verdict == "blocked"
    project.write("train.py", "import os\nos.chdir(elsewhere())\n" + source("train_with_arguments.py"))
    assert set(problems(project.judged(TRAIN)).values()) == {"warn"}
