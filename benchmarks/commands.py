"""Times the commands that do not compile or train, and the Python API, on a usual input and on a very large one.

    python benchmarks/commands.py [--rounds N]

It needs the stacks of tests/support/stacks.py. Figures are multiples of a bare start of dsdoctor's Python.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from timing import install_dsdoctor, job_environment, stacks, timed

import jobs  # isort: skip

MANY = 2000
CHECK = "import dsdoctor; dsdoctor.check().raise_unless_ready()"
# For each, whether a large input bears on it.
COMMANDS = {
    "--help": False,
    "completion bash": False,
    "explain ops.stale-lock": False,
    "install --emit sh --torch 2.6.0": True,
    "list": True,
    "cache": True,
    "diff a.json b.json": True,
    "check": True,
    "check --static --script train.sh": True,
    "fix": True,
    "fix --undo": True,
    "run -- python module0.py": True,
    "build-ops --remove": True,
}


def furnish(folder, dsdoctor, count):
    """A project and a home with that many of everything: packages, variables, folders on PATH, files, cached ops."""
    python = stacks.venv_with_own_deepspeed("cpu", folder / "env")
    env = {**job_environment("cpu", folder), "TORCH_EXTENSIONS_DIR": str(stacks.ROOT / "warm-cache")}
    env.update(VIRTUAL_ENV=str(folder / "env"), PATH=f"{python.parent}:{env['PATH']}")
    (folder / "train.py").write_text(jobs.source("train_with_arguments.py"))
    (folder / "ds.json").write_text(json.dumps(jobs.CONFIG))
    (folder / "train.sh").write_text(
        "".join(f"export NCCL_X{number}={number}\n" for number in range(count)) + jobs.TRAIN
    )
    for number in range(count):
        record = stacks.site_packages(folder / "env") / f"package{number}-1.0.dist-info"
        entry = folder / f".cache/dsdoctor/ops/cpu_adam-{number}"
        for each in (record, entry, record.with_name(f"package{number}")):
            each.mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: package{number}\nVersion: 1.0\nRequires-Dist: numpy\n")
        (entry / "entry.json").write_text('{"sha256": "", "torch": "2.13.0", "accelerator": "cpu"}')
        (folder / f"module{number}.py").touch()
        env[f"NCCL_SETTING_{number}"] = f"value {number}"
    env["PATH"] += "".join(f":/opt/tool{number}/bin" for number in range(count // 10))
    report = timed([dsdoctor, "check", "--format", "json"], env, folder)[1]
    (folder / "a.json").write_text(report)
    (folder / "b.json").write_text(report.replace('"value ', '"other '))
    return env


def median(command, place, rounds):
    allowed = (0, 1) if "diff" in command else (0,)
    seconds = [timed(command, *place, allowed)[0] for _ in range(rounds + 1)]
    return statistics.median(seconds[1:])  # The first fills the caches.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor = install_dsdoctor(Path(scratch))
        python, folders = dsdoctor.with_name("python"), {count: Path(scratch, str(count)) for count in (5, MANY)}
        places = [(furnish(folder, dsdoctor, count), folder) for count, folder in folders.items()]
        bare = median([python, "-c", "pass"], places[0], rounds * 5)
        print(f"A bare Python starts in {bare * 1000:.0f} ms.\n")
        print(f"| Command | Usual | {MANY} of everything |\n|---|---|---|")
        cases = [(name, [dsdoctor, *name.split()], grows) for name, grows in COMMANDS.items()]
        for name, command, grows in (*cases, ("dsdoctor.check()", [python, "-c", CHECK], True)):
            seconds = [median(command, place, rounds) for place in places[: 1 + grows]]
            cells = [f"{each / bare:.1f}x, {each:.2f} s" for each in seconds]
            print(f"| `{name}` | {cells[0]} | {''.join(cells[1:])} |", flush=True)


if __name__ == "__main__":
    main()
