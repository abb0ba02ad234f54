"""Times `dsdoctor check` in turn with `ds_report`, in the same environment.

    python benchmarks/check.py [--rounds N]

It needs the stacks of tests/support/stacks.py. dsdoctor is installed from this checkout, as a user would have it.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from timing import install_dsdoctor, job_environment, stacks, timed

# Stack, the job's options, extra variables.
CASES = {
    "CPU stack, empty JIT cache": ("cpu", [], {}),
    "CPU stack, ops in the JIT cache": ("cpu", [], {"TORCH_EXTENSIONS_DIR": str(stacks.ROOT / "warm-cache")}),
    "CUDA stack, no GPU": (
        "cuda",
        ["--ops", "cpu_adam,fused_adam"],
        {"DS_ACCELERATOR": "cuda", "TORCH_CUDA_ARCH_LIST": "9.0", "CUDA_HOME": str(stacks.TOOLKIT)},
    ),
    "2023 stack": ("old", ["--ops", "cpu_adam"], {}),
}
PEAK_MEMORY = (
    "import resource, sys; from dsdoctor.cli import main; main(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"
)


def measure(dsdoctor, folder, stack, options, variables, rounds):
    env = {**job_environment(stack, folder), **variables}
    commands = {
        "ds_report": [stacks.ROOT / stack / "bin/ds_report"],
        "uncached": [dsdoctor, "check", *options, "--no-cache"],
        "repeated": [dsdoctor, "check", *options],
    }
    times = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            times[name].append(timed(command, env, folder)[0])
    # The first round fills the page cache and ours.
    report, uncached, repeated = (statistics.median(seconds[1:]) for seconds in times.values())
    env["DSDOCTOR_CACHE_DIR"] = str(folder / "empty")
    memory = timed([dsdoctor.with_name("python"), "-c", PEAK_MEMORY, "check", *options], env, folder)[1].split()[-1]
    return f"{report:.2f} s | {uncached / report:.2f}x | {repeated / report:.3f}x | {memory} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor = install_dsdoctor(Path(scratch))
        print("| Case | `ds_report` | Uncached | Repeated | Own memory |\n|---|---|---|---|---|")
        for name, case in CASES.items():
            print(f"| {name} | {measure(dsdoctor, Path(tempfile.mkdtemp(dir=scratch)), *case, rounds)} |")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
