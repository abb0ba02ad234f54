"""Times `install` against the same steps by hand: a venv, pip, pip, and a first job that compiles its ops.

    python benchmarks/install.py [--rounds N]

It needs a package index. A first pass, which is not timed, fills pip's and uv's download caches.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from timing import install_dsdoctor, timed

import jobs  # isort: skip

TORCH = "2.13.0"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    times = {"by hand": [], "install": []}
    with tempfile.TemporaryDirectory() as scratch:
        dsdoctor, python = install_dsdoctor(Path(scratch)), os.path.realpath(sys.executable)
        Path(scratch, "uv").symlink_to(Path(sys.executable).with_name("uv"))
        packages = f"{shlex.quote(python)} -m venv env && . env/bin/activate"
        packages += f" && pip install torch=={TORCH} && pip install deepspeed"
        ours = [dsdoctor, "install", "--python", python, "--venv", "env", "--torch", TORCH, "--yes"]
        passes = [{"by hand": ["sh", "-c", packages], "install": ours}]
        passes += [
            {"by hand": ["sh", "-c", f"{packages} && {jobs.TRAIN}"], "install": [*ours, "--ops", "cpu_adam"]}
        ] * rounds
        for commands in passes:
            for name, command in commands.items():
                with tempfile.TemporaryDirectory() as folder:
                    Path(folder, "train.py").write_text(jobs.source("train_with_arguments.py"))
                    Path(folder, "ds.json").write_text(json.dumps(jobs.CONFIG))
                    env = {
                        name: f"{folder}/{name}"
                        for name in ("DSDOCTOR_CACHE_DIR", "DSDOCTOR_DATA_DIR", "TORCH_EXTENSIONS_DIR")
                    }
                    times[name].append(
                        timed(command, {**os.environ, **env, "PATH": f"{scratch}:/usr/bin:/bin"}, folder)[0]
                    )
    by_hand, install = (statistics.median(seconds[1:]) for seconds in times.values())
    print(f"install: {install:.0f} s, {install / by_hand:.2f}x of the steps by hand ({by_hand:.0f} s)")


if __name__ == "__main__":
    main()
