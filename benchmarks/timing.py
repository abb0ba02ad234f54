"""What the benchmarks share."""

import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT / "tests/support"))
import stacks  # noqa: E402

__all__ = ["install_dsdoctor", "job_environment", "stacks", "timed"]


def install_dsdoctor(folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "dsdoctor"], check=True)
    subprocess.run([folder / "dsdoctor/bin/pip", "install", "-q", CHECKOUT], check=True, capture_output=True)
    return folder / "dsdoctor/bin/dsdoctor"


def job_environment(stack, home):
    prefix = stacks.ROOT / stack
    return {"PATH": f"{prefix}/bin:/usr/bin:/bin", "VIRTUAL_ENV": str(prefix), "HOME": str(home)}


def timed(command, env, folder, allowed=(0,)):
    """Seconds and output. A command that fails has not done the work, so it ends the benchmark."""
    started = time.perf_counter()
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    if done.returncode not in allowed:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started, done.stdout
