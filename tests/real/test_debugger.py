"""A generated configuration, through the real debugpy adapter, from an environment that is not activated."""

import sys

import pytest
from lab import DATA, DSDOCTOR, Result


@pytest.mark.parametrize(
    "launcher", ["deepspeed --num_gpus 8", pytest.param("torchrun --nproc_per_node 8", marks=pytest.mark.thorough)]
)
def test_both_ranks_stop_at_a_breakpoint(cpu, launcher):
    cpu.with_job().write("run.sh", f"CONFIG=$PWD/ds.json\n{launcher} train.py --deepspeed_config $CONFIG > log\n")
    cpu.must([DSDOCTOR, "vscode", "--script", "run.sh", "--ranks", "2"])
    del cpu.env["TORCH_EXTENSIONS_DIR"]
    cpu.env["PATH"] = "/usr/bin:/bin"
    Result(cpu.run([DSDOCTOR, "check", "--launch-json", ".vscode/launch.json", "--format", "json"])).assert_ready()
    lines = (cpu.workdir / "train.py").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "deepspeed.initialize" in text)
    output = cpu.must([sys.executable, DATA / "debug_client.py", ".vscode/launch.json", "train.py", line], timeout=300)
    assert set(output.splitlines()) == {"STOPPED '0'", "STOPPED '1'"}
