"""Real jobs through the Trainer and accelerate."""

import shlex

import pytest
from jobs import AUTO, TRAINER, source

COMMAND = f"{TRAINER} --max_steps 2 --report_to none --save_strategy no"
SAMPLE = source("samples/zero3_auto.json")
YAML = "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n"
ACCELERATE = "accelerate launch --config_file a.yaml trainer.py --output_dir out --max_steps 2 --use_cpu"
thorough = pytest.mark.thorough


@pytest.fixture
def lab(hf):
    hf.with_job().write("ds.json", AUTO)
    hf.write("trainer.py", source("train_with_trainer.py"))
    return hf


@pytest.mark.thorough
def test_the_zero3_sample_trains_once_bfloat16_is_renamed(lab):
    lab.write("ds.json", SAMPLE)
    lab.assert_command_fails(f"{COMMAND} --use_cpu", "`bfloat16.enabled` not found in kwargs")
    lab.check_job(f"{COMMAND} --use_cpu").assert_blocked_by("config.auto-unresolved", "ds.json:2")
    lab.write("ds.json", SAMPLE.replace("bfloat16", "bf16"))
    lab.must(shlex.split(f"{COMMAND} --use_cpu"))
    result = lab.check_job(f"{COMMAND} --use_cpu")
    assert (result.status, result.ids("warn")) == (0, ["config.deprecated-key"]), result


@pytest.mark.parametrize(
    ("config", "arguments", "saying", "cause"),
    [
        ({**AUTO, "gradient_clipping": 0.5}, "--use_cpu", "vs hf max_grad_norm", "config.hf-mismatch"),
        pytest.param(AUTO, "", "!= 8 * 1 * 2", "config.batch-size-mismatch", marks=thorough),
        pytest.param(
            '{"train_batch_size": "auto", "zero_optimization": {} // note\n}',
            "--use_cpu",
            "JSONDecodeError",
            "config.syntax",
            marks=thorough,
        ),
        pytest.param({"train_batch_size": "auto"}, "--use_cpu", "ZeRO optimization", "config.bad-key", marks=thorough),
    ],
)
def test_what_the_trainer_refuses(lab, config, arguments, saying, cause):
    lab.write("ds.json", config)
    lab.assert_command_fails(f"{COMMAND} {arguments}", saying)
    lab.check_job(f"{COMMAND} {arguments}").assert_blocked_by(cause)


@thorough
@pytest.mark.parametrize(
    "settings", ["  zero_stage: 2\n  offload_optimizer_device: cpu\n", "  deepspeed_config_file: ds.json\n"]
)
def test_accelerate_trains_and_is_ready(lab, settings):
    lab.write("a.yaml", YAML + settings)
    lab.must(shlex.split(ACCELERATE))
    lab.check_job(ACCELERATE).assert_ready()
    lab.smoke("--", *shlex.split(ACCELERATE)).assert_ready()


@thorough
def test_accelerate_refuses_what_it_calls_ignored(lab):
    lab.write("a.yaml", YAML + "  deepspeed_config_file: ds.json\nmixed_precision: bf16\n")
    lab.assert_command_fails(ACCELERATE, "will be ignored")
    lab.check_job(ACCELERATE).assert_blocked_by("launch.accelerate-config", "a.yaml:5")


@thorough
def test_a_warm_up_that_the_trainer_refuses_or_fills_with_zero(lab):
    def scheduler(steps):
        lab.write("ds.json", {**AUTO, "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": steps}}})

    scheduler(500)
    lab.assert_command_fails(f"{COMMAND} --use_cpu --warmup_steps 100", "vs hf warmup_steps")
    lab.check_job(f"{COMMAND} --use_cpu --warmup_steps 100").assert_blocked_by("config.hf-mismatch", "100")
    scheduler("auto")
    lab.check_job(f"{COMMAND} --use_cpu").assert_ready()
    lab.make_writable(lab.prefix)
    lab.use_index(network=True)
    lab.must([lab.python, "-m", "pip", "install", "transformers==5.17.0"], network=True)
    lab.assert_command_fails(f"{COMMAND} --use_cpu", "must be a positive integer, got 0")
    lab.check_job(f"{COMMAND} --use_cpu").assert_blocked_by("config.zero-warmup", "5.17.0")
    lab.must(shlex.split(f"{COMMAND} --use_cpu --warmup_steps 1"))
    lab.check_job(f"{COMMAND} --use_cpu --warmup_steps 1").assert_ready()
