"""Times what a job adds to `check`, a 500-shard model, `vscode`, and `smoke` against a hand-written job.

    python benchmarks/job.py [--rounds N]

It needs the stacks of tests/support/stacks.py.
"""

import argparse
import json
import shlex
import shutil
import statistics
import tempfile
from pathlib import Path

from timing import install_dsdoctor, job_environment, stacks, timed

import jobs  # isort: skip

BY_HAND = """
import sys, deepspeed, torch
deepspeed.init_distributed()
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, 16))
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config="ds.json")
for _ in range(4):
    engine.backward(engine(torch.ones(2, 16)).pow(2).mean())
    engine.step()
for _ in range(6):
    torch.distributed.all_reduce(torch.ones(1 << 20))
engine.save_checkpoint("checkpoints")
engine.load_checkpoint("checkpoints")
"""


def medians(commands, env, folder, rounds):
    times = {name: [] for name in commands}
    for _ in range(rounds + 1):  # The first fills the page cache and ours.
        for name, command in commands.items():
            times[name].append(timed(command, env, folder)[0])
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor, folder = install_dsdoctor(Path(scratch)), Path(scratch, "job")
        shutil.copytree(stacks.ROOT / "warm-cache", Path(scratch, "jit"))
        env = {**job_environment("cpu", scratch), "TORCH_EXTENSIONS_DIR": f"{scratch}/jit"}
        jobs.sharded_model(folder / "model", 500, [1000] * 200)
        files = {"train.py": jobs.source("train_with_arguments.py"), "by_hand.py": BY_HAND, "run.sh": jobs.TRAIN}
        for name, text in {**files, "ds.json": json.dumps(jobs.CONFIG)}.items():
            (folder / name).write_text(text)
        job, launch = [dsdoctor, "check", "--script", "run.sh"], shlex.split(jobs.TRAIN)
        commands = {
            "ds_report": ["ds_report"],
            "uncached": [dsdoctor, "check", "--no-cache"],
            "uncached job": [*job, "--no-cache"],
            "repeated": [dsdoctor, "check"],
            "repeated job": job,
            "model": [*job, "--model", "model"],
            "vscode": [dsdoctor, "vscode", "--script", "run.sh"],
            "vscode --ranks": [dsdoctor, "vscode", "--script", "run.sh", "--ranks", "1"],
            "vscode --check": [dsdoctor, "vscode", "--check"],
        }
        took = medians(commands, env, folder, rounds)
        # Apart, because a job touches the JIT cache, and the next check is then not a repeated one.
        real = {"by hand": [*launch[:3], "by_hand.py"], "smoke": [dsdoctor, "smoke", "--", *launch]}
        took |= medians(real, env, folder, min(rounds, 3))
    for kind in ("uncached", "repeated"):
        added = took[f"{kind} job"] - took[kind]
        print(
            f"A job adds to a {kind} check: {added / took['ds_report']:.2f}x of ds_report ({took['ds_report']:.2f} s)"
        )
    print(f"500 shards add {took['model'] - took['repeated job']:.2f} s; that check takes {took['model']:.2f} s")
    for name in ("vscode", "vscode --ranks", "vscode --check"):
        print(f"{name}: {took[name] / took['ds_report']:.3f}x of ds_report")
    print(f"smoke: {took['smoke'] / took['by hand']:.2f}x of a hand-written job ({took['by hand']:.1f} s)")


if __name__ == "__main__":
    main()
