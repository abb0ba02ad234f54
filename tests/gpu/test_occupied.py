"""These need the GPU to themselves, so each works through its cases side by side."""

import contextlib
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pynvml
import pytest
from gpu_lab import DEEPSPEED, GpuLab
from lab import DATA


@contextlib.contextmanager
def another_job(lab, mib_left):
    command = [lab.python, DATA / "hold_gpu.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as job:
        print(mib_left, file=job.stdin)
        assert job.stdout.readline() == "held\n"
        yield


def test_one_process_at_a_time_holds_a_gpu(gpu):
    """As a GPU in exclusive mode demands."""
    pynvml.nvmlInit()
    handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    holders = set()
    with ThreadPoolExecutor() as pool:
        checking = pool.submit(gpu.check_job, DEEPSPEED)
        while not checking.done():
            holders.update(len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) for handle in handles)
            time.sleep(0.02)
    assert checking.result().op("fused_adam")["state"] == "loaded, takes a step"
    assert max(holders) == 1


@pytest.mark.parametrize(("mib_left", "trains"), [(700, False), (8000, True)])
def test_crowded_gpu(gpu, mib_left, trains):
    with another_job(gpu, mib_left):
        job, result = gpu.real_job(DEEPSPEED), gpu.check_job(DEEPSPEED)
    gpu.keep_facts(result, job, "" if trains else "accelerator.gpu-occupied")
    assert (job.returncode == 0) == trains
    assert result.ids("warn" if trains else "fail")[0] == "accelerator.gpu-occupied", result
    assert result.status == (0 if trains else 1)


def test_full_gpu(gpu, tmp_path_factory):
    jit, building = (GpuLab(tmp_path_factory.mktemp(name), f"full-gpu-{name}") for name in ("jit", "building"))
    building.use_own_deepspeed()
    with another_job(gpu, 64), ThreadPoolExecutor() as pool:
        built = pool.submit(building.build_ops, "--ops", "fused_adam")
        results = pool.map(lambda lab: lab.check_job(DEEPSPEED), (gpu, jit))
        shutil.copytree(gpu.cache, jit.folder / "for-the-job")
        job = jit.run(["env", f"TORCH_EXTENSIONS_DIR={jit.folder}/for-the-job", *DEEPSPEED.split()])
        for lab, result in zip((gpu, jit), results, strict=True):
            lab.keep_facts(result, job, "accelerator.gpu-occupied")
            result.assert_blocked_by("accelerator.gpu-occupied")
        assert job.returncode and "out of memory" in job.stderr
        built.result().assert_ready()
    assert built.result().op("fused_adam")["state"].startswith("built, not run: no GPU here is free")
    assert building.check("--ops", "fused_adam").op("fused_adam")["state"] == "loaded, takes a step"
