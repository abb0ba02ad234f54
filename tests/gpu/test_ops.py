"""Every op of DeepSpeed's: `check` says whether it should build, `build-ops` builds it, and a real job runs it."""

import json
from concurrent.futures import ThreadPoolExecutor

from gpu_lab import RESULTS
from lab import DATA

# Two need deepspeed-kernels, which is too large to travel with the suite. The third compiles for many minutes.
LEFT_OUT = {"cutlass_ops", "ragged_device_ops", "evoformer_attn"}


def test_every_op(cold):
    cold.use_libaio()
    cold.use_own_deepspeed()
    checked = cold.check("--ops", "all")
    names = [op["name"] for op in checked.report["ops"] if op["name"] not in LEFT_OUT]
    buildable = [name for name in names if checked.op(name)["state"] == "should build"]
    built = cold.build_ops("--ops", ",".join(buildable), timeout=900)
    cold.env["CXX"] = cold.env["PYTORCH_NVCC"] = "/bin/false"  # The job must find them prebuilt.
    with ThreadPoolExecutor() as pool:
        jobs = list(pool.map(lambda name: cold.run([cold.python, DATA / "run_op.py", name]), buildable))
    table = {
        name: {
            "check": checked.op(name)["state"],
            "build-ops": built.op(name)["state"],
            "job": job.stdout.split()[-1] if job.returncode == 0 else "fails",
        }
        for name, job in zip(buildable, jobs, strict=True)
    }
    (RESULTS / "ops.json").write_text(json.dumps(table, indent=1))
    checked.assert_ready()
    built.assert_ready()
    assert buildable == names
    assert [name for name, row in table.items() if row["job"] == "fails"] == []
    again = cold.check("--deep", "--ops", ",".join(names), timeout=120)
    again.assert_ready()
    assert all("numbers match torch" in again.op(name)["state"] for name in names if "adam" in name or "lion" in name)
