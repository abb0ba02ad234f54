"""The real torch, DeepSpeed and launchers on a simulated node, for what one real GPU cannot show."""

import shlex

import pytest
from gpu_node import GpuNode
from lab import SOURCED

thorough = pytest.mark.thorough
SCRIPT = "train.py --deepspeed_config ds.json"
# With torch's own optimizer, nothing is compiled.
CONFIG = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_clipping": 0.0,
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
}


@pytest.fixture
def lab(cuda):
    cuda.with_job(warm=False).write("ds.json", CONFIG)
    return cuda


def trains(lab, command):
    lab.must([*SOURCED, *shlex.split(command)])


@pytest.mark.parametrize(
    ("launcher", "gpus"),
    [
        ("deepspeed --exclude localhost:0,2,3", [1]),
        pytest.param("env CUDA_VISIBLE_DEVICES=2,1,0 torchrun --nproc_per_node 2", [1, 2], marks=thorough),
        pytest.param("deepspeed --include localhost:1,2", [1, 2], marks=thorough),
    ],
)
def test_only_the_jobs_gpus_are_touched_and_judged(lab, launcher, gpus):
    node = GpuNode(lab, count=4, state_0="broken", state_3="full")
    trains(lab, f"{launcher} {SCRIPT}")
    assert node.touched() == gpus
    lab.check_job(f"{launcher} {SCRIPT}").assert_ready()
    assert node.touched() == gpus


@pytest.mark.parametrize(
    ("state", "saying", "cause"),
    [
        ("busy", "busy or unavailable", "accelerator.gpu-occupied"),
        pytest.param("full", "out of memory", "accelerator.gpu-occupied", marks=thorough),
        pytest.param("broken", "ECC", "accelerator.device-failed", marks=thorough),
    ],
)
def test_a_gpu_that_takes_no_rank_blocks_and_the_advice_works(lab, state, saying, cause):
    GpuNode(lab, count=2, state_0=state)
    lab.assert_command_fails(f"deepspeed --num_gpus 1 {SCRIPT}", saying)
    result = lab.check_job(f"deepspeed --include localhost:0,1 {SCRIPT}")
    result.assert_blocked_by(cause, "GPU 0")
    trains(lab, f"deepspeed {result.findings[0]['fixes'][0]['commands'][0]} {SCRIPT}")


@thorough
@pytest.mark.parametrize("settings", [{}, {"architecture": 75}, {"state_0": "full"}])
def test_exclusive_gpus_with_slow_contexts(lab, settings):
    GpuNode(lab, count=2, exclusive=1, context_ms=1500, **settings)
    lab.assert_job_works("fused_adam")
    result = lab.check()
    assert result.op("fused_adam")["state"] == "loaded, takes a step"
    assert result.ids("fail") == (["accelerator.gpu-occupied"] if "state_0" in settings else []), result


@thorough
def test_a_compatibility_library_is_named_and_fixed_without_a_reboot(lab):
    node = GpuNode(lab, count=1)
    lab.env["LD_LIBRARY_PATH"] = f"{node.another_drivers_library(803)}:{node.folder}"
    lab.assert_command_fails(f"torchrun {SCRIPT}", "Error 803")
    result = lab.check()  # With fused_adam, whose builder meets the same error.
    result.assert_blocked_by("driver.library-mismatch", "compat/libcuda.so.1")
    assert "reboot" not in result.stdout
    lab.fix("--yes", "--", "torchrun", *SCRIPT.split()).assert_ready()
    trains(lab, f"torchrun {SCRIPT}")


@thorough
@pytest.mark.parametrize(
    ("settings", "cause", "advice"),
    [
        ({"status": 802}, "accelerator.device-failed", "nvidia-fabricmanager"),
        ({"status": 804}, "driver.library-mismatch", "LD_LIBRARY_PATH"),
        ({"cuda": 12020, "driver": "535.104.05"}, "driver.too-old", "cu126"),
    ],
)
def test_nvml_answers_and_cuda_does_not_start(lab, settings, cause, advice):
    GpuNode(lab, count=1, **settings)
    lab.assert_command_fails(f"torchrun {SCRIPT}", "CUDA initialization")
    result = lab.check()
    result.assert_blocked_by(cause)
    assert advice in str(result.findings[0]["fixes"][0])
    assert "probe" not in repr(lab.build_ops("--ops", "pin_memory"))


@thorough
def test_an_interface_that_exists_and_is_down(lab):
    GpuNode(lab, count=2)
    lab.wrapper = ["sh", "-c", 'ip link add ib0 type veth peer name ib1 && exec "$@"', "-"]
    lab.env.update(NCCL_SOCKET_IFNAME="ib0", NCCL_IB_DISABLE="0", NCCL_P2P_LEVEL="NVL")
    lab.assert_command_fails(f"torchrun --nproc_per_node 2 {SCRIPT}", "no socket interface found")
    lab.check_job(f"torchrun --nproc_per_node 2 {SCRIPT}").assert_blocked_by("nccl.socket-interface", "ib0")


@thorough
def test_smoke_keeps_to_the_gpus_that_it_was_given(lab):
    node = GpuNode(lab)
    lab.env["CUDA_VISIBLE_DEVICES"] = "GPU-61111111,GPU-71111111"
    lab.smoke("--config", "ds.json", "--ranks", "1")  # Nothing is computed here, so its sums come out wrong.
    assert node.touched() == [6]
    assert lab.smoke("--config", "ds.json", "--ranks", "3").ids("fail")[0] == "launch.too-many-ranks"
    assert node.touched() == [6, 7]


@thorough
def test_an_interpreter_that_starts_cuda_with_torch(lab):
    GpuNode(lab, count=1, state_0="broken")
    lab.append(lab.site / "torch/__init__.py", "cuda.init()")
    lab.check_job(f"torchrun {SCRIPT}").assert_blocked_by("accelerator.device-failed", "ECC")


@thorough
def test_a_gpu_whose_name_is_not_text(lab):
    GpuNode(lab, count=1)
    lab.wrapper = ["sh", "-c", 'FAKE_NVML_NAME=$(printf "\\370\\225") exec "$@"', "-"]
    result = lab.check_job(f"torchrun {SCRIPT}")
    assert (result.status, result.ids("warn"), len(result.report["facts"]["nvidia"]["gpus"])) == (0, [], 1)


@thorough
def test_a_torch_from_conda_is_judged_for_cuda_on_a_login_node(lab):
    del lab.env["DS_ACCELERATOR"]
    lab.remove(*lab.site.glob("nvidia_*.dist-info"))
    lab.env["CUDA_HOME"] = "/opt/cuda-gone"
    lab.write("ds.json", {**CONFIG, "optimizer": {"type": "AdamW"}})
    lab.write("job.sbatch", f"#!/bin/sh\n#SBATCH --gpus 2\nsrun deepspeed {SCRIPT}")
    lab.check("--script", "job.sbatch").assert_blocked_by("cuda.home-wrong")


@thorough
def test_zero_asks_nvml_by_the_entry_in_cuda_visible_devices(lab):
    GpuNode(lab, count=1, nvml_gib=80)
    lab.pip("install", "pynvml")
    lab.write("ds.json", {**CONFIG, "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000}})
    lab.env["CUDA_VISIBLE_DEVICES"] = "GPU-0"
    lab.assert_command_fails(f"torchrun {SCRIPT}", "NVMLError_NotFound")
    lab.check_job(f"torchrun {SCRIPT}").assert_blocked_by("accelerator.nvml-query-failed", "GPU-0")
    lab.env["CUDA_VISIBLE_DEVICES"] = "0"
    lab.check_job(f"torchrun {SCRIPT}").assert_ready()
    lab.env["CUDA_VISIBLE_DEVICES"] = "GPU-0"
    lab.write("ds.json", CONFIG)
    trains(lab, f"torchrun {SCRIPT}")
    lab.check_job(f"torchrun {SCRIPT}").assert_ready()
