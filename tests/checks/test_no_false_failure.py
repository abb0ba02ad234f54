"""Jobs that work, and that a careless reading would block."""

import pytest
from jobs import AUTO, CONFIG, TRAIN

HEAD = "import argparse, dataclasses, json, os, deepspeed\nfrom transformers import *\n"
LOAD = "c = json.load(open('auto.json'))\n"
PARSE = "p = argparse.ArgumentParser()\np.add_argument('--local_rank')\np.add_argument('-b', type=int, default=1)\n"
WITH_BATCH = "deepspeed.initialize(config={'train_batch_size': a.b})"
HOSTS = "deepspeed --hostfile hosts --num_nodes 2 --num_gpus 1 train.py --deepspeed_config ds.json"


def failures(report):
    return [each.summary for each in report.problems if each.status == "fail"]


@pytest.mark.parametrize(
    "text",
    [
        f'for h in $(scontrol show hostnames); do echo "$h slots=4"; done > hosts\n{HOSTS}',
        f'scontrol show hostnames | while read h; do echo "$h slots=4"; done > hosts\n{HOSTS}',
        f"python make_hosts.py\n{HOSTS}",
        f"{{ echo a slots=1; echo b slots=1; }} > hosts\n{HOSTS}",
        f"python write.py\n{TRAIN.replace('ds.json', 'auto.json')}",
        f"cp good/auto.json .\n{TRAIN.replace('ds.json', 'auto.json')}",
        f"perl -pi -e s/auto/1/ auto.json ds.json\n{TRAIN.replace('ds.json', 'auto.json')}",
        f"for C in ds.json no.json; do if grep -q batch $C; then break; fi; done\n{TRAIN.replace('ds.json', '$C')}",
        f"f() {{ C=ds.json; grep -q a b && return; C=no.json; }}; f\n{TRAIN.replace('ds.json', '$C')}",
        "mkdir -p runs/a; cd runs/a\ndeepspeed ../../train.py --deepspeed_config ../../ds.json",
    ],
)
def test_scripts(project, text):
    project.write("auto.json", AUTO)
    project.write("write.py", "json.dump(config, open('auto.json', 'w'))")
    assert failures(project.judged(text=text)) == []


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        (LOAD + "def fill(d): d.update(mine)\nfill(c)\ndeepspeed.initialize(config=c)", ""),
        (LOAD + "d = c\nfor key in KEYS: d[key] = 1\ndeepspeed.initialize(config=c)", ""),
        ("c = {'fp16': {'enabled': True}, 'bf16': {'enabled': True}, 'train_batch_size': 2}\n"
         "h = c.get('fp16')\nh['enabled'] = False\ndeepspeed.initialize(config=c)", ""),
        (PARSE + "a = p.parse_args()\nsetattr(a, k, v)\n" + WITH_BATCH, ""),
        (PARSE + "a = p.parse_args()\n" + WITH_BATCH, "-b8"),
        ("if ready():\n    deepspeed.initialize(config='absent.json')", ""),
        ("json.dump(c, open('made.json', 'w'))\ndeepspeed.initialize(config='made.json')", ""),
        ("os.chdir(elsewhere)\ndeepspeed.initialize(config='absent.json')", ""),
        ("HfArgumentParser(TrainingArguments).parse_yaml_file('a.yaml')", "--deepspeed bf16.json"),
        ("a = TrainingArguments(deepspeed='bf16.json')\ndataclasses.replace(a, bf16=True)", ""),
    ],
)  # fmt: skip
def test_entry_scripts(project, body, arguments):
    project.write("auto.json", AUTO)
    project.write("bf16.json", {**AUTO, "bf16": {"enabled": True}})
    project.write("main.py", HEAD + body)
    assert failures(project.judged(f"deepspeed --num_gpus 2 main.py {arguments}")) == []


@pytest.mark.parametrize(
    "start", ["os.environ['RANK'] = os.environ['SLURM_PROCID']\n", "os.environ.update(RANK='0')\n", "if wanted(): "]
)
def test_a_script_that_needs_no_launcher(project, start):
    project.write("main.py", f"{HEAD}{start}deepspeed.initialize(config={CONFIG})")
    assert failures(project.judged("python main.py")) == []
