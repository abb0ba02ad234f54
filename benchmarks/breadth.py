"""Compares `check --deep` and `build-ops` with what really happens, on pairs of torch and DeepSpeed old and new.

    python benchmarks/breadth.py [NUMBER...]

Each pair is installed from nothing, which downloads up to 3 GB, and takes some minutes. It prints one row of a
Markdown table for each, and exits 1 if any verdict was wrong.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import timing  # noqa: F401  It puts the tests' helpers on the path.

# isort: split
import jobs
import stacks
from lab import Lab

UV = Path(sys.executable).with_name("uv")
OF_2023 = ("numpy<2", "pydantic<2", "setuptools<70")


class Pair(NamedTuple):
    python: str
    torch: str
    deepspeed: str
    others: tuple[str, ...] = ()


PAIRS = (
    Pair("3.10", "1.13.1", "0.9.2", OF_2023),
    Pair("3.10", "1.13.1", "0.20.4", ("numpy<2",)),
    Pair("3.8", "2.0.1", "0.10.3"),
    Pair("3.10", "2.1.2", "0.9.2", OF_2023),
    Pair("3.11", "2.1.2", "0.12.6", OF_2023),
    Pair("3.9", "2.3.1", "0.14.2", ("numpy<2",)),
    Pair("3.12", "2.4.1", "0.13.5", ("numpy<2",)),
    Pair("3.12", "2.4.1", "0.15.4"),
    Pair("3.8", "2.4.1", "0.19.1"),
    Pair("3.11", "2.6.0", "0.16.3"),
    Pair("3.13", "2.9.1", "0.17.6"),
    Pair("3.14", "2.9.1", "0.18.4"),
    Pair("3.11", "2.14.1", "0.18.9"),
    Pair("3.15", "2.16.0", "0.20.4"),
)


def install(pair, folder):
    """As a user would: no pins but the pair's own."""
    stacks.conda(folder / "python", f"python={pair.python}")
    subprocess.run([folder / "python/bin/python", "-m", "venv", folder / "env"], check=True)
    python = folder / "env/bin/python"
    add = [UV, "pip", "install", "-q", "--no-cache", "--python", python]
    subprocess.run([*add, f"torch=={pair.torch}", "setuptools", *pair.others], check=True)
    subprocess.run([*add, f"deepspeed=={pair.deepspeed}", *pair.others], check=True)
    # For the bytecode, which the lab does not write.
    subprocess.run([python, "-c", "import deepspeed"], capture_output=True, cwd="/", env={"HOME": str(folder)})
    return Lab(folder / "env", folder).with_job(warm=False)


def works(lab, command):
    done = lab.run(command, timeout=1200)
    if done.returncode:
        print(f"--- {shlex.join(map(str, command))[:200]}\n{(done.stdout + done.stderr)[-2500:]}", file=sys.stderr)
    return done.returncode == 0


def trains(lab):
    """Two ranks, with each of the optimizers that a plain `check` vouches for."""
    lab.write("fused.json", {**jobs.CONFIG, "zero_optimization": {"stage": 2}})
    return all(works(lab, shlex.split(jobs.TRAIN.replace("ds.json", name))) for name in ("ds.json", "fused.json"))


def steps_without_a_compiler(lab):
    return works(lab, ["env", "CXX=/bin/false", f"TORCH_EXTENSIONS_DIR={lab.folder}/empty", *lab.job("step")])


def built(lab):
    result = lab.build_ops("--ops", "cpu_adam", "--no-cache", timeout=1200)
    if result.status == 2 and "DS_ACCELERATOR" not in lab.env:  # With a CUDA torch, it asks which machine is meant.
        lab.env["DS_ACCELERATOR"] = "cpu"
        return built(lab)
    return result


def compare(lab):
    """Each of dsdoctor's answers, with the real outcome."""
    training = lab.check("--deep", timeout=1200)
    # That has judged cpu_adam too, unless the stack cannot train here.
    ops = lab.check("--deep", "--ops", "cpu_adam", timeout=1200) if training.status else training
    yield ops, works(lab, lab.job("step"))
    yield training, trains(lab)
    yield built(lab), steps_without_a_compiler(lab)


def agrees(result, real):
    return result.status == (0 if real else 1)


def cell(result, real):
    said = ", ".join(f"`{cause}`" for cause in result.ids("fail")) or result.report["verdict"]
    return said if agrees(result, real) else f"**wrong**: {said}"


def main():
    wrong = 0
    for pair in [PAIRS[int(number) - 1] for number in sys.argv[1:]] or PAIRS:
        print(f"=== {pair}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            compared = list(compare(install(pair, Path(folder))))
        for result, _ in compared:
            print(repr(result), file=sys.stderr)
        print("| " + " | ".join([*pair[:3], *(cell(*each) for each in compared)]) + " |", flush=True)
        wrong += sum(not agrees(*each) for each in compared)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
