"""Every command in the manual, pasted into bash in a project that has the files it names."""

import re
import shutil
import sys
from pathlib import Path

import jobs
import manual
import pytest
from lab import DATA, DSDOCTOR

ACROSS_NODES = "--hostfile|--slurm"
WITH_CUDA = "build-ops --arch"
DOWNLOADS = "install(?!.*--emit)"
SLOW = "smoke|--deep$|build-ops (--ops all|--wheel)"
# Each of the others must exit 0.
EXPECTED = {
    r"explain (?!ops\.)": (1, "toolchain.cxx-missing"),
    "--min-gpus": (1, "accelerator.too-few-gpus"),
    DOWNLOADS: (1, "Add --yes to apply this plan"),  # There is no terminal. test_install.py goes on from there.
}


def matching(pattern):
    return [line for line in manual.commands() if re.search(pattern, line)]


def furnish(lab):
    """With dsdoctor on PATH, and the environment active."""
    both_flags = 'parser.add_argument("--deepspeed", "--deepspeed_config", dest="config")'
    script = jobs.source("train_with_arguments.py").replace(
        "parser = deepspeed.add_config_arguments(parser)", both_flags
    )
    lab.write("train.py", script.replace("args=args", "config=args.config"))
    lab.write("ds.json", jobs.CONFIG)
    lab.write("train.sh", f"{jobs.TRAIN}\n")
    lab.write("train.sbatch", f"#!/bin/bash\n#SBATCH --nodes=1\n{jobs.TRAIN}\n")
    jobs.sharded_model(lab.workdir / "llama")
    for name in ("job.log", "slurm-1234.out", "logs/rank0.log"):
        lab.write(name, (DATA / "logs/real/no-compiler.log").read_text())
    lab.script("kubectl", "cat job.log")
    (lab.folder / "bin/dsdoctor").symlink_to(DSDOCTOR)
    (lab.home / "envs").mkdir()
    (lab.home / "envs/train").symlink_to(lab.prefix)
    lab.put_first_on_path(f"{lab.prefix}/bin:{lab.folder}/bin")
    lab.env["VIRTUAL_ENV"] = str(lab.prefix)
    return lab


def assert_does_as_documented(place, line, wrapper=(), **options):
    done = place.run([*wrapper, "bash", "-o", "pipefail", "-c", line], **options)
    status, saying = next((each for pattern, each in EXPECTED.items() if re.search(pattern, line)), (0, ""))
    said = done.stdout + done.stderr
    assert done.returncode == status and saying in said and "Traceback" not in done.stderr, f"{line}\n{said[-3000:]}"


def test_on_one_machine(cached):
    lab = furnish(cached)
    lab.must(["sh", "-c", "dsdoctor check --format json | tee yesterday.json > today.json"])
    elsewhere = matching("|".join((ACROSS_NODES, WITH_CUDA, DOWNLOADS, SLOW)))
    # `vscode` writes the file that a later `check` reads, so the order is the manual's. But `run` is to find its ops.
    for line in sorted(
        (line for line in manual.commands() if line not in elsewhere), key=lambda line: "--remove" in line
    ):
        assert_does_as_documented(lab, line)
    (example,) = manual.blocks(manual.ROOT / "docs/python.md", "python")
    lab.must([sys.executable, "-c", f"{example}\nassert report.verdict is dsdoctor.Verdict.READY"])


@pytest.mark.thorough
@pytest.mark.parametrize("line", [line for line in matching(SLOW) if line not in matching(ACROSS_NODES)])
def test_those_that_compile_or_train(cached, line):
    if "smoke" in line:
        cached.build_ops().assert_ready()
    assert_does_as_documented(furnish(cached), line, timeout=1500)


@pytest.mark.thorough
@pytest.mark.parametrize("line", matching(ACROSS_NODES))
def test_across_nodes(rig, line):
    furnish(rig.lab)
    rig.uses_slurm = "--slurm" in line
    assert_does_as_documented(rig, line, ["salloc", "--quiet", "--nodes=3"] * rig.uses_slurm)


@pytest.mark.thorough
@pytest.mark.parametrize("line", matching(WITH_CUDA))
def test_for_gpus(cuda, line):
    cuda.use_own_deepspeed()
    assert_does_as_documented(furnish(cuda), line, timeout=1500)


@pytest.mark.thorough
@pytest.mark.parametrize("line", matching(DOWNLOADS))
def test_plans_to_install(cached, line):
    lab = furnish(cached)
    lab.use_index(network=True)
    shutil.copy(Path(DSDOCTOR).with_name("uv"), lab.folder / "bin")
    assert_does_as_documented(lab, line, network=True)
