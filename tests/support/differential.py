"""Compares dsdoctor's verdict on seeded configs with a real two-rank job: deepspeed.initialize, then two steps.

python tests/support/differential.py [COUNT [FIRST SEED]] runs it on the current DeepSpeed and an older one.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from lab import DATA, Lab
from machines import builtin_registry

import dsdoctor.probes
from dsdoctor._util.records import from_json, to_json
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Job
from dsdoctor.job.plan import make_plans
from dsdoctor.probing.job_probes import config_request

COMMAND = ["deepspeed", "--num_gpus", "2", "train.py", "--deepspeed_config"]
ZERO, OFFLOAD = "zero_optimization", "zero_optimization.offload_optimizer"
# Each sets a key to one of these values. Some are harmless, and some only in some configs or releases.
CHANGES = {
    "train_batch_size": [8, 16, 100, 7, 0, -8, "16", "auto", 16.0, 1],
    "train_micro_batch_size_per_gpu": [1, 3, 0, "4", "auto", None],
    "gradient_accumulation_steps": [1, 2, 3, 0, "auto"],
    "gradient_clipping": [0, 1.0, "auto", "1.0", 5],
    "gradient_cliping": [1.0],
    "steps_per_print": [1, 1e5, 100, "10"],
    "wall_clock_breakdown": [True, False, "false"],
    "communication_data_type": ["fp32", "bf16", "float32"],
    "prescale_gradients": [True, False],
    "data_types.grad_accum_dtype": ["fp32", "bf16", "fp64"],
    "checkpoint.tag_validation": ["Warn", "strict"],
    "activation_checkpointing.partition_activation": [True],
    "amp.enabled": [False],
    "sparse_gradients": [False],
    "nebula.enabled": [False],
    "my_own_setting": [3],
    "stage": [2],
    "zero_allow_untested_optimizer": [True],
    "fp16.enabled": [True, False, "auto"],
    "fp16.loss_scale_windows": [100],
    "fp16.loss_scale": [0, 128],
    "bf16.enabled": [True, False, "auto", "yes"],
    "bf16.loss_scale": [0],
    "bfloat16.enabled": [True, False],
    "optimizer.type": ["adamw", "Adam", "SGD", "sgd", "AdamWW", "RMSprop", "Adamax", "OneBitAdam"],
    "optimizer.params.lr": [0.1, "1e-3", "auto", -1],
    "optimizer.params.betas": [[0.9, 0.95], "auto", [0.9], 0.9],
    "optimizer.params.eps": [1e-6, "auto"],
    "optimizer.params.weight_decay": [0.1, "auto"],
    "optimizer.params.momentum": [0.9],
    "optimizer.params.learning_rate": [0.1],
    "optimizer.params.max_grad_norm": [1.0],
    "optimizer.params.torch_adam": [True, False],
    "optimizer.params.adam_w_mode": [True, False],
    "optimizer.params.adamw_mode": [True],
    "optimizer.params.bias_correction": [True],
    "optimizer.params.amsgrad": [True],
    "scheduler": [
        {"type": "WarmupLR", "params": {"warmup_max_lr": 0.01, "warmup_num_steps": 10}},
        {"type": "WarmupLR", "params": {"warmup_max_lr": "auto", "warmup_num_steps": "auto"}},
        {"type": "WarmupLR", "params": {"warmup_steps": 10}},
        {"type": "WarmupLR"},
        {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 10}},
        {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 10, "total_num_steps": 100}},
        {"type": "WarmupCosineLR", "params": {"total_num_steps": 100, "warmup_max_lr": 0.1}},
        {"type": "cosine", "params": {}},
    ],
    f"{ZERO}.stage": [0, 1, 2, 3, 4, "2", "auto", -1],
    f"{ZERO}.offload_optimiser": [{"device": "cpu"}],
    f"{ZERO}.gradient_clipping": [1.0],
    f"{ZERO}.overlap_comm": [True, False, "maybe"],
    f"{ZERO}.contiguous_gradients": [True, False],
    f"{ZERO}.reduce_scatter": [True, False],
    f"{ZERO}.reduce_bucket_size": [5e5, "auto", 1000.5, -1, "5e5"],
    f"{ZERO}.allgather_bucket_size": [5e5, 1001],
    f"{ZERO}.stage3_prefetch_bucket_size": [1000, 943718.4, "auto"],
    f"{ZERO}.round_robin_gradients": [True],
    f"{ZERO}.cpu_offload": [True, False],
    f"{ZERO}.stage3_gather_fp16_weights_on_model_save": [True],
    f"{ZERO}.stage3_gather_16bit_weights_on_model_save": [True],
    f"{ZERO}.zero_hpz_partition_size": [1, 2, 3],
    f"{ZERO}.mics_shard_size": [-1],
    f"{ZERO}.offload_param": [{"device": "cpu"}, {"device": "none"}, {"device": "gpu"}, {"device": "nvme"}, True],
    f"{OFFLOAD}.device": ["cpu", "none", "CPU", "disk"],
    f"{OFFLOAD}.ratio": [1.0, 0.5, 2],
    f"{OFFLOAD}.pinned_memory": [True],
}
TEXT_CHANGES = [
    lambda text: text.replace("{\n", "{\n  // a comment\n", 1),
    lambda text: text[:-2] + ",\n}",
    lambda text: text.replace("{\n", '{\n  "steps_per_print": 5,\n  "steps_per_print": 6,\n', 1),
    lambda text: text[:-2],
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("true", "True"),
    lambda text: text.replace(",\n", "\n", 1),
]


def generate(seed):
    chance = random.Random(seed)
    micro, steps = chance.choice([1, 2, 4]), chance.choice([1, 2])
    batch = {"train_micro_batch_size_per_gpu": micro, "gradient_accumulation_steps": steps}
    config = dict(chance.sample([*batch.items(), ("train_batch_size", micro * steps * 2)], chance.choice([2, 2, 3])))
    config["optimizer"] = {"type": chance.choice(["Adam", "AdamW"]), "params": {"lr": 0.001}}
    config[ZERO] = {"stage": chance.choice([0, 1, 2, 2, 3, 3]), "reduce_bucket_size": 100_000}
    if chance.random() < 0.4:
        config[ZERO]["offload_optimizer"] = {"device": "cpu", "pin_memory": False}
    if chance.random() < 0.3:
        config["bf16"] = {"enabled": True}
    for key in chance.sample(list(CHANGES), chance.choice([0, 1, 1, 1, 2, 2, 3])):
        *parents, name = key.split(".")
        block = config
        for parent in parents:
            block = block.setdefault(parent, {})
        block[name] = chance.choice(CHANGES[key])
    text = json.dumps(config, indent=2)
    return chance.choice(TEXT_CHANGES)(text) if chance.random() < 0.12 else text


def compare(lab, seeds):
    """For each seed: what the real job did, dsdoctor's report, and the ops that it said were needed."""
    lab.write("train.py", (DATA / "train_with_arguments.py").read_text())
    lab.write("healthy.cfg", generate(0))
    healthy = lab.check("--", *COMMAND, "healthy.cfg").report["facts"]
    plans = {}
    for seed in seeds:
        config = lab.write(f"{seed}.json", generate(seed))
        (plans[seed],) = make_plans(Job(), {"command": [*COMMAND, config.name]}, lab.python, lab.env, str(lab.workdir))
        config.with_suffix(".request").write_text(json.dumps(config_request(plans[seed].job)))
    lab.must([lab.python, DATA / "try_configs.py", lab.workdir, *dsdoctor.probes.__path__], timeout=3600)
    for seed, plan in plans.items():
        real, trial = (lab.workdir / f"{seed}.{suffix}" for suffix in ("rank0", "trial"))
        observed = {"job": to_json(plan.job), "config_trial": json.loads(trial.read_text()) if trial.exists() else None}
        facts = from_json(Facts, plan.redactor.tree({**healthy, **observed}))
        report = judge(facts, builtin_registry(), plan.redactor, Selection(), strict=False)
        yield seed, json.loads(real.read_text()) if real.exists() else {"fails_in": "train", "error": "died"}, report


def disagreement(real, report):
    if report.verdict == "blocked" and not real["fails_in"]:
        return f"false failure: {report.headline}"
    if report.verdict != "blocked" and real["fails_in"]:
        return f"missed, in {real['fails_in']}: {real['error']}"
    if not real["fails_in"] and set(real["ops"]) - {"deepspeed_shm_comm", "pin_memory"} - set(
        report.facts.job.possible_ops
    ) != set(report.facts.job.needed_ops):
        return f"it loaded {real['ops']}, not {report.facts.job.needed_ops}"
    return ""


def main(count=300, first=1):
    for stack in ("cpu", "older"):
        with tempfile.TemporaryDirectory() as folder:
            lab = Lab(stack, Path(folder))
            lab.warm_cache()
            results = list(compare(lab, range(first, first + count)))
        wrong = {seed: said for seed, real, report in results if (said := disagreement(real, report))}
        failing = sum(bool(real["fails_in"]) for _, real, _ in results)
        version = results[0][2].facts.deepspeed.version
        print(f"DeepSpeed {version}: {count - len(wrong)} of {count} agree; {failing} really fail")
        for seed, said in wrong.items():
            print(f"  seed {seed}: {said}\n    {' '.join(generate(seed).split())}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
