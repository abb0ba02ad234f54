"""Times `dsdoctor build-ops` in turn with stock JIT and with `DS_BUILD_*=1 pip install`: whole commands, nothing warm.

    python benchmarks/build_ops.py [--rounds N] [--no-pip] [CASE...]

It needs the stacks of tests/support/stacks.py. Each run gets a fresh venv with its own DeepSpeed, and empty caches.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from timing import install_dsdoctor, job_environment, stacks, timed

LIBAIO = stacks.ROOT / "libaio"
CPU = {"CPATH": f"{LIBAIO}/include", "LIBRARY_PATH": f"{LIBAIO}/lib", "LD_LIBRARY_PATH": f"{LIBAIO}/lib"}
CUDA = {"DS_ACCELERATOR": "cuda", "TORCH_CUDA_ARCH_LIST": "9.0", "CUDA_HOME": str(stacks.TOOLKIT)}
CPU_OPS = (
    "async_io,cpu_adagrad,cpu_adam,cpu_lion,deepspeed_shm_comm,fused_adam,pin_memory,reflow_cpu_adam,reflow_cpu_lion"
)
# Stack, ops, extra variables.
CASES = {
    "cpu_adam": ("cpu", "cpu_adam", CPU),
    "fused_adam": ("cuda", "fused_adam", CUDA),
    "all": ("cpu", CPU_OPS, CPU),
}
FIND_BUILDERS = """
import sys, deepspeed
from deepspeed.ops.op_builder.all_ops import ALL_OPS
builders = [ALL_OPS[name] for name in sys.argv[1].split(",")]
"""
JIT = FIND_BUILDERS + "for builder in builders: builder.load()"
BUILD_VARIABLES = FIND_BUILDERS + "print(*(builder.BUILD_VAR for builder in builders))"


def measure(dsdoctor, folder, stack, ops, variables, with_pip):
    """Seconds for JIT, build-ops, build-ops from its cache into another venv, and pip."""
    env = {**job_environment(stack, folder), **variables}
    first, second, third = (stacks.venv_with_own_deepspeed(stack, folder / name) for name in "abc")
    seconds = [timed([first, "-c", JIT, ops], env, folder)[0]]
    seconds += (
        timed([dsdoctor, "build-ops", "--python", each, "--ops", ops], env, folder)[0] for each in (first, second)
    )
    if with_pip:
        options = ["--no-build-isolation", "--no-cache-dir", "--no-deps"]
        download = [third, "-m", "pip", "download", "-q", *options, "deepspeed==0.20.4"]
        subprocess.run(download, cwd=folder, env={**os.environ, **env}, check=True, capture_output=True)
        flags = timed([third, "-c", BUILD_VARIABLES, ops], env, folder)[1].splitlines()[-1].split()
        install = [third, "-m", "pip", "install", *options, "--force-reinstall", *folder.glob("*.tar.gz")]
        seconds.append(timed(install, env | dict.fromkeys(flags, "1"), folder)[0])
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-pip", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor = install_dsdoctor(Path(scratch))
        print("| Case | Stock JIT | Nothing cached | Cached | `pip install` |\n|---|---|---|---|---|")
        for name in options.cases:
            folders = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(options.rounds))
            rounds = [measure(dsdoctor, folder, *CASES[name], not options.no_pip) for folder in folders]
            jit, *others = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name} | {jit:.0f} s |", *(f"{seconds / jit:.2f}x |" for seconds in others), flush=True)


if __name__ == "__main__":
    main()
