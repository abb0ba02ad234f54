"""A lab on a real GPU. It sees the GPUs that the suite was given, and changes none of their settings."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import stacks
from lab import DATA, Lab

RESULTS = Path(__file__).resolve().parents[2] / "build/gpu"
LIBRARIES = stacks.ROOT / "gpu-libraries"
FROM_THE_MACHINE = ("CUDA_HOME", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")
CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1e6, "allgather_bucket_size": 1e6},
}
SCRIPT = "train.py --deepspeed_config ds.json"
DEEPSPEED, TORCHRUN = f"deepspeed {SCRIPT}", f"torchrun --nproc_per_node 1 {SCRIPT}"


class GpuLab(Lab):
    LOOPBACK_UP = shlex.join([sys.executable, "-IS", str(DATA / "interfaces.py"), "lo"])  # `ip` may be missing.

    def __init__(self, folder, name):
        super().__init__("gpu", folder)
        self.name = re.sub(r"[^\w.]+", "-", name).strip("-")
        self.env.pop("CUDA_VISIBLE_DEVICES", None)
        self.env.update({name: os.environ[name] for name in FROM_THE_MACHINE if name in os.environ})
        self.env["PATH"] = f"{self.prefix}/bin:{os.environ['PATH']}"
        self.env["OMP_NUM_THREADS"] = "1"  # There is a test on every core.
        self.write("train.py", (DATA / "train_with_arguments.py").read_text())
        self.write("trainer.py", (DATA / "train_with_trainer.py").read_text())
        self.write("ds.json", CONFIG)
        self._log = RESULTS / "logs" / f"{self.name}.log"
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.write_text("")

    def run(self, command, timeout=400, network=False):
        """Every command is logged, because the machine may be gone by the time that someone looks."""
        started = time.monotonic()
        done = super().run(command, timeout, network)
        with self._log.open("a") as log:
            print("$", shlex.join(map(str, command)), file=log)
            print(done.stdout + done.stderr, file=log)
            print(f"exit status {done.returncode} after {time.monotonic() - started:.1f} s\n", file=log)
        return done

    def put_first(self, variable, folder):
        self.env[variable] = os.pathsep.join(filter(None, [str(folder), self.env.get(variable)]))

    def use_own_deepspeed(self, name="venv"):
        super().use_own_deepspeed(name)
        self.put_first_on_path(self.prefix / "bin")

    def use_libaio(self):
        self.put_first("CPATH", LIBRARIES / "libaio/include")
        for variable in ("LIBRARY_PATH", "LD_LIBRARY_PATH"):
            self.put_first(variable, LIBRARIES / "libaio/lib")

    def toolkit(self):
        return Path(self.env.get("CUDA_HOME") or Path(shutil.which("nvcc")).parent.parent)

    def real_job(self, command):
        """On a copy of the JIT cache, so that what the job leaves there does not help or hinder dsdoctor."""
        kept = self.folder / "ext-before-the-job"
        self.cache.mkdir(exist_ok=True)
        shutil.copytree(self.cache, kept)
        done = self.run(["timeout", "240", *shlex.split(command)])
        shutil.rmtree(self.cache)
        kept.rename(self.cache)
        return done

    def keep_facts(self, result, job, cause):
        """For tests/data/gpu, where the quick tests judge them again."""
        kept = {"trains": job.returncode == 0, "cause": cause, "facts": result.report["facts"]}
        path = RESULTS / "facts" / f"{self.name}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(kept))


def ask_nvidia_smi(field):
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).splitlines()
