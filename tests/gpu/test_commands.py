"""`smoke`, `fix`, `build-ops` and `explain` on a GPU, each against the real job."""

import shlex

import pytest
from gpu_lab import CONFIG, DEEPSPEED, LIBRARIES, SCRIPT, TORCHRUN, ask_nvidia_smi
from lab import DSDOCTOR, SOURCED, Result

OFFLOAD = {**CONFIG["zero_optimization"], "stage": 3, "offload_optimizer": {"device": "cpu", "pin_memory": True}}


def assert_trains(lab, command=DEEPSPEED):
    lab.must([*SOURCED, *shlex.split(command)])


def assert_fails(lab, saying, command=DEEPSPEED):
    job = lab.real_job(command)
    assert job.returncode and saying in job.stdout + job.stderr, (job.stdout + job.stderr)[-3000:]
    return job


def test_an_op_that_should_build_does_and_then_takes_a_step(cold):
    cold.write("ds.json", {**CONFIG, "optimizer": {"type": "Lion", "params": {"lr": 0.01}}})
    assert cold.check_job(DEEPSPEED).op("fused_lion")["state"] == "should build"
    assert_trains(cold)
    assert cold.check_job(DEEPSPEED).op("fused_lion")["state"] == "loaded, takes a step"


def test_prebuilt_ops_need_no_compiler(cold):
    cold.use_own_deepspeed()
    built = cold.build_ops()
    built.assert_ready()
    assert built.op("fused_adam")["state"].startswith("loaded, numbers match torch")
    cold.env["CXX"] = cold.env["PYTORCH_NVCC"] = "/bin/false"
    assert_trains(cold)
    cold.check_job(DEEPSPEED).assert_ready()


def test_ops_prebuilt_for_a_later_gpu_are_built_again(cold):
    cold.use_own_deepspeed()
    later = "12.0" if ask_nvidia_smi("compute_cap")[0] != "12.0" else "12.1"
    assert "not run" in cold.build_ops("--ops", "fused_adam", "--arch", later).op("fused_adam")["state"]
    job, result = assert_fails(cold, "no kernel image"), cold.check_job(DEEPSPEED)
    cold.keep_facts(result, job, "cuda.no-kernel-image")
    result.assert_blocked_by("cuda.no-kernel-image")
    cold.fix("--yes", "--", *DEEPSPEED.split()).assert_ready()
    assert_trains(cold)


@pytest.mark.parametrize(
    "fault",
    [
        {"CUDA_HOME": "/opt/cuda-gone"},
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:true"},
        {"NCCL_DEBUG": "WARN", "NCCL_IB_DISABLE": "1", "NCCL_NET": "IB", "NCCL_SOCKET_IFNAME": "bond0"},
        {"LD_LIBRARY_PATH": LIBRARIES / "compat"},
    ],
    ids=["toolkit", "allocator", "two-of-nccl", "compat-driver"],
)
def test_fix(gpu, fault):
    for name, value in fault.items():
        gpu.put_first(name, value) if name == "LD_LIBRARY_PATH" else gpu.env.update({name: value})
    assert_fails(gpu, "")
    gpu.fix("--yes", "--", *DEEPSPEED.split()).assert_ready()
    assert_trains(gpu)
    assert "NCCL_IB_DISABLE" not in (gpu.workdir / "dsdoctor.env").read_text()


@pytest.mark.parametrize(
    "job",
    ["", f"-- {TORCHRUN}", f"-- accelerate launch --num_processes 1 --use_deepspeed {SCRIPT}"],
    ids=["alone", "torchrun", "accelerate"],
)
def test_smoke(gpu, job):
    gpu.write("ds.json", {**CONFIG, "zero_optimization": OFFLOAD})
    result = gpu.smoke(*job.split())
    result.assert_ready()
    assert result.report["smoke"]["backend"] == "nccl"


def test_smoke_stays_on_the_gpu_that_it_was_given(gpu):
    gpu.env["CUDA_VISIBLE_DEVICES"] = ask_nvidia_smi("uuid")[-1]
    gpu.smoke().assert_ready()
    assert gpu.smoke("--ranks", "2").ids("fail")[0] == "launch.too-many-ranks"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("NCCL_SOCKET_IFNAME", "bond0", "nccl.socket-interface"),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:true", "accelerator.bad-variable"),
    ],
)
def test_smoke_and_explain_name_the_cause(gpu, variable, value, cause):
    gpu.env[variable] = value
    job = assert_fails(gpu, "")
    assert gpu.smoke("--", *DEEPSPEED.split()).ids("fail")[0] == cause
    gpu.write("job.log", job.stdout + job.stderr)
    assert Result(gpu.run([DSDOCTOR, "explain", "--format", "json", "job.log"])).ids("fail")[:1] == [cause]
