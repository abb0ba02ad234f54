import ast
import textwrap
from unittest.mock import Mock

import pytest
from jobs import CONFIG, TRAIN, TRAINER

HEAD = """
import argparse, json, deepspeed, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
def parse():
    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int)
    parser.add_argument("--offload", action="store_true")
    parser.add_argument("--stage", type=int, default=1)
    parser.add_argument("--cfg")
    return parser.parse_args()
args = parse()
"""


def read(project, body, arguments="", head=HEAD):
    project.write("main.py", head + textwrap.dedent(body))
    return project.job(f"deepspeed main.py {arguments}")


@pytest.mark.parametrize(
    "body",
    [
        "deepspeed.initialize(model=m, config='ds.json')",
        "deepspeed.initialize(model=m, config=args.cfg)",
        f"def make(a):\n    return {CONFIG}\ndeepspeed.initialize(model=m, config_params=make(args))",
        "with open(args.cfg) as f:\n    c = json.load(f)\ndeepspeed.initialize(model=m, config=c)",
        "import os\ndef main(a):\n    path = os.path.join(os.path.dirname(__file__), a.cfg)\n"
        "    deepspeed.initialize(model=m, config=path)\nmain(args)",
        "from transformers import TrainingArguments as T\nT('out', deepspeed='ds.json')",
    ],
)
def test_the_config_is_found_in_the_script(project, body):
    job = read(project, body, "--cfg ds.json")
    assert (job.config.written, job.needed_ops, job.possible_ops) == (CONFIG, ("cpu_adam",), ())


def test_a_dict_takes_values_from_the_command_line_and_keeps_its_lines(project):
    body = "c = {\n 'zero_optimization': {\n  'stage': args.stage}, 'x': f()}\ndeepspeed.initialize(config=c)"
    config = read(project, body, "--stage 3").config
    assert (config.filled, str(config.at("zero_optimization.stage"))) == (
        {"zero_optimization": {"stage": 3}},
        "main.py:14",
    )


def test_what_the_script_changes_is_no_longer_known(project):
    load = "c = json.load(open('ds.json'))\n{}\ndeepspeed.initialize(config=c)"
    job = read(project, load.format("c['optimizer']['type'] = pick()"))
    assert (job.config.get("optimizer.type"), job.possible_ops) == (None, ("cpu_adam", "fused_adam"))
    assert read(project, load.format("c.update(more)")).config.doubt
    assert read(project, load.format("adjust(c)")).config.doubt
    assert not read(project, load.format("print(c)")).config.doubt


@pytest.mark.parametrize(("arguments", "op"), [("--offload", "cpu_adam"), ("", "fused_adam")])
def test_the_optimizer_follows_the_command_line(project, arguments, op):
    body = "Adam = DeepSpeedCPUAdam if args.offload else FusedAdam\n"
    body += "o = Adam(p, lr=1)\ndeepspeed.initialize(optimizer=o, config=f())"
    job = read(project, body, arguments)
    assert (job.needed_ops, job.possible_ops, job.entry.optimizers[0].keywords) == ((op,), (), ("lr",))


@pytest.mark.parametrize(
    "body", ["deepspeed.initialize(config=f())", "run()", "def (", "deepspeed.initialize(optimizer=make(), config={})"]
)
def test_an_optimizer_that_cannot_be_learnt_is_never_taken_for_none(project, body):
    assert read(project, body).possible_ops == ("cpu_adam", "fused_adam")


def test_the_projects_own_modules_are_followed(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/loop.py", "import transformers\ndef train():\n    transformers.Trainer()")
    assert read(project, "from pkg.loop import train\ntrain()", head="").framework.name == "trainer"


def test_a_script_in_another_encoding_is_read(project):
    source = "# coding: gbk\n# 训练\nimport deepspeed\ndeepspeed.initialize(config='ds.json')"
    (project.folder / "main.py").write_bytes(source.encode("gbk"))
    assert project.job("deepspeed main.py").config.written == CONFIG


def test_launches_that_share_a_script_parse_it_once_and_each_get_their_own_values(project, monkeypatch):
    monkeypatch.setattr(ast, "parse", parse := Mock(wraps=ast.parse))
    project.write("pkg.py", HEAD + "deepspeed.initialize(config={'zero_optimization': {'stage': args.stage}})")
    project.write("main.py", "import pkg")
    plans = project.plans(text="for n in 1 2 3; do deepspeed main.py --stage $n; done")
    assert [plan.job.config.get("zero_optimization.stage") for plan in plans] == [1, 2, 3]
    assert parse.call_count == 2


def test_loader_workers(project):
    assert project.job(TRAIN).loader_workers == 0
    assert project.job(TRAIN + " --workers 2").loader_workers == 2
    assert project.job(TRAINER + " --dataloader_num_workers 3").loader_workers == 3


def test_the_script_is_never_run(project):
    read(project, "open('ran', 'w')\nimport os; os._exit(1)")
    assert not (project.folder / "ran").exists()
