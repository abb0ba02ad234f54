"""Times `explain` on large logs against `grep -F` with the same anchors, and on a usual log against `ds_report`.

    python benchmarks/explain.py [--rounds N] [--megabytes 1000]

It needs the stacks of tests/support/stacks.py.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from timing import CHECKOUT, install_dsdoctor, job_environment

from dsdoctor.logs.diagnosis import anchors_of
from dsdoctor.plugins import load_plugins

LOGS = CHECKOUT / "tests/data/logs"
STEP = (
    "[2026-01-05 10:00:{0:02}] [INFO] [logging.py:96:log_dist] [Rank 0] step={1}, skipped=0, lr=[2e-05], loss=1.{1}\n"
)
SCARE = "[INFO] [deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536\nKeyError: 'bad sample'\n"
KINDS = {
    "training": "".join(STEP.format(step % 60, step) for step in range(10_000)),
    "with scares throughout": "".join(
        STEP.format(step % 60, step) + SCARE * (step % 10 == 0) for step in range(10_000)
    ),
    "one line": "0123456789 " * 100_000,
}


def measured(command, env, rounds):
    """Median seconds, and the peak of memory in MB."""
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        with subprocess.Popen(
            ["/usr/bin/env", *command], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            output = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
        times.append(time.perf_counter() - started)
    assert "explain" not in command or b"cuda.libs-not-linkable" in output, output
    return statistics.median(times), usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor, env = install_dsdoctor(Path(scratch)), {**job_environment("cpu", scratch), "LC_ALL": "C"}
        anchors, log = Path(scratch, "anchors"), Path(scratch, "job.log")
        anchors.write_text("\n".join(anchors_of(load_plugins().symptoms)) + "\n")
        usual = measured([dsdoctor, "explain", LOGS / "036.log"], env, 11)[0]
        report = measured(["ds_report"], env, 5)[0]
        print(f"A usual log: {usual:.2f} s, {usual / report:.3f}x of ds_report")
        for kind, text in KINDS.items():
            for megabytes in (options.megabytes // 10, options.megabytes):
                with log.open("w") as stream:
                    stream.writelines([text] * (megabytes * 10**6 // len(text)))
                    stream.write("\n" + (LOGS / "036.log").read_text())
                ours, memory = measured([dsdoctor, "explain", log], env, options.rounds)
                grep = measured(["grep", "-cFf", anchors, log], env, options.rounds)[0]
                print(f"{megabytes} MB, {kind}: {ours:.2f} s, {ours / grep:.2f}x of grep -F, {memory:.0f} MB")


if __name__ == "__main__":
    main()
