"""A project folder with a job in it, read and judged with no torch."""

import json
import os
import shlex
import sys

from machines import merged, report_on

import dsdoctor
from dsdoctor._util.records import to_json
from dsdoctor.changes.processes import Runner
from dsdoctor.commands.fix.session import Session
from dsdoctor.facts.job import Job
from dsdoctor.job.plan import make_plans
from dsdoctor.probing.job_probes import ops_request

CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_clipping": 1.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": False}},
}
AUTO = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": "auto"},
    "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto", "weight_decay": "auto"}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": False}},
}
TRAIN = "deepspeed --num_gpus 2 train.py --deepspeed_config ds.json"
TRAINER = "deepspeed --num_gpus 2 trainer.py --deepspeed ds.json --output_dir out"
WITH_HUGGING_FACE = {"installed": {"transformers": {"version": "4.51.3"}, "accelerate": {"version": "1.6.0"}}}
DATA = os.path.join(os.path.dirname(os.path.dirname(__file__)), "data")


def source(name):
    with open(os.path.join(DATA, name)) as stream:
        return stream.read()


def safetensors(path, *counts, dtype="BF16", width=2):
    """A sparse file, so that a model of any size takes no room."""
    header, end = {}, 0
    for number, count in enumerate(counts):
        header[f"layer{number}"] = {"dtype": dtype, "shape": [count], "data_offsets": [end, end := end + count * width]}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(path, 8 + len(text) + end)


def sharded_model(folder, shards=3, counts=(1000,)):
    names = [f"model-{number:05}-of-{shards:05}.safetensors" for number in range(1, shards + 1)]
    for name in names:
        safetensors(folder / name, *counts)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {name: name for name in names}}))
    (folder / "config.json").write_text('{"dtype": "bfloat16"}')
    return [folder / name for name in names]


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder)}
        for name in ("deepspeed", "torchrun", "accelerate"):
            self.write(f"bin/{name}", f"#!{sys.executable}\n").chmod(0o755)
        (folder / "bin/python").symlink_to(sys.executable)
        self.write("train.py", source("train_with_arguments.py"))
        self.write("trainer.py", source("train_with_trainer.py"))
        self.write("ds.json", CONFIG)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=2)).encode())
        return path

    def _options(self, command, text=None, **options):
        if text is not None:
            options["script"] = self.write("run.sh", text).name
        return {"command": shlex.split(command), **options}

    def plans(self, command="", **options):
        return make_plans(Job(), self._options(command, **options), None, self.env, str(self.folder))

    def job(self, command="", **options):
        (plan,) = self.plans(command, **options)
        return plan.job

    def check(self, command="", static=True, **options):
        """With the real probes, on an interpreter that has no DeepSpeed."""
        return dsdoctor.check(static=static, env=self.env, cwd=self.folder, **self._options(command, **options))

    def judged(self, command="", machine="a100", facts=None, **options):
        """On a model-written machine."""
        (plan,) = self.plans(command, **options)
        wanted = ops_request(plan.job, "0.20.4")
        ops = [{"name": name, "source": "prebuilt"} for name in (*wanted["ops"], *plan.job.possible_ops)]
        return report_on(
            machine,
            **merged(
                {"job": plan.redactor.tree(to_json(plan.job)), "ops": ops, "packages": WITH_HUGGING_FACE}, facts or {}
            ),
        )

    def fixed(self, command="", facts=None, variables=None):
        """The report after `fix`, on a model-written machine. Only fixes that change variables can work there."""

        def examine(env):
            return self.judged(command, facts={**(facts or {}), "variables": dict(env)})

        with Session(sys.executable, Runner(variables or {}, str(self.folder)), lambda steps: True) as session:
            return session.apply_fixes(examine)
