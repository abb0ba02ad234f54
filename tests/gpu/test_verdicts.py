"""Each case changes a healthy GPU machine in one way, runs the real job, and then asks `check`."""

import glob
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
from gpu_lab import CONFIG, DEEPSPEED, LIBRARIES, SCRIPT, TORCHRUN, ask_nvidia_smi
from jobs import AUTO

TRAINER = "deepspeed trainer.py --deepspeed ds.json --output_dir out --max_steps 2 --report_to none"
OFFLOAD = {"device": "cpu", "pin_memory": True}


@dataclass
class Case:
    cause: str = ""  # None, if the job trains.
    command: str = DEEPSPEED
    env: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    change: Callable = lambda lab: None


def zero(stage, **more):
    return {"zero_optimization": {**CONFIG["zero_optimization"], "stage": stage, **more}}


def by_uuid(length):
    return lambda lab: lab.env.update(CUDA_VISIBLE_DEVICES=ask_nvidia_smi("uuid")[0][:length])


def hide(pattern):
    def change(lab):
        for path in glob.glob(pattern):
            lab.mount("--bind", "/dev/null", path)

    return change


def stub_driver(lab):
    """What linking against the toolkit's stubs folder leaves on LD_LIBRARY_PATH."""
    (stub,) = lab.toolkit().glob("lib64/stubs/libcuda.so")
    (lab.folder / "stubs").mkdir()
    (lab.folder / "stubs/libcuda.so.1").symlink_to(stub)
    lab.put_first("LD_LIBRARY_PATH", lab.folder / "stubs")


def compat_driver(lab):
    lab.put_first("LD_LIBRARY_PATH", LIBRARIES / "compat")


def limit(*options):
    def change(lab):
        lab.wrapper = ["prlimit", *options]

    return change


def small_shm(lab):
    lab.mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", "/dev/shm")


HEALTHY = {
    "zero2-bf16": Case(),
    "zero0-fp32": Case(config={**zero(0), "bf16": {"enabled": False}}),
    "zero1-fp16": Case(config={**zero(1), "bf16": {"enabled": False}, "fp16": {"enabled": True}}),
    "zero3": Case(command=TORCHRUN, config=zero(3)),
    "zero3-offload": Case(config=zero(3, offload_optimizer=OFFLOAD, offload_param=OFFLOAD)),
    "trainer": Case(command=f"{TRAINER} --bf16 --tf32 True", config={**AUTO, **zero(2)}),
    "uuid": Case(command=TORCHRUN, change=by_uuid(40)),
    "short-uuid-without-zero": Case(command=TORCHRUN, config=zero(0), change=by_uuid(12)),
    "algorithm-that-one-rank-ignores": Case(env={"NCCL_ALGO": "Rnig"}),
    "second-gpu-absent-and-unused": Case(command=TORCHRUN, env={"CUDA_VISIBLE_DEVICES": "0,99"}),
    "expandable-segments": Case(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
    "async-allocator": Case(env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
    "no-infiniband-by-name": Case(env={"NCCL_IB_HCA": "mlx5_2,mlx5_3", "NCCL_IB_DISABLE": "0"}),
    "small-shm": Case(change=small_shm),
    "little-locked-memory": Case(config=zero(2, offload_optimizer=OFFLOAD), change=limit("--memlock=65536")),
}
BROKEN = {
    "gpus-hidden": Case("cuda.visible-devices", TORCHRUN, {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cuda"}),
    "absent-gpu": Case("cuda.visible-devices", TORCHRUN, {"CUDA_VISIBLE_DEVICES": "99", "DS_ACCELERATOR": "cuda"}),
    "absent-slot": Case("launch.include-visible-devices", f"deepspeed --include localhost:99 {SCRIPT}"),
    "second-gpu-absent": Case("launch.include-visible-devices", env={"CUDA_VISIBLE_DEVICES": "0,99"}),
    "uuid-for-deepspeed": Case("launch.include-visible-devices", change=by_uuid(40)),
    "absent-slot-excluded": Case("launch.include-visible-devices", f"deepspeed --exclude localhost:99 {SCRIPT}"),
    "two-ranks-on-one-gpu": Case(
        "launch.too-many-ranks", f"torchrun --nproc_per_node 2 {SCRIPT}", {"CUDA_VISIBLE_DEVICES": "0"}
    ),
    "absent-interface": Case("nccl.socket-interface", env={"NCCL_SOCKET_IFNAME": "bond0"}),
    "absent-network": Case("accelerator.bad-variable", env={"NCCL_NET": "IB"}),
    "short-uuid": Case("accelerator.nvml-query-failed", TORCHRUN, change=by_uuid(12)),
    "semicolon": Case("accelerator.nvml-query-failed", TORCHRUN, {"CUDA_VISIBLE_DEVICES": "0;1"}, zero(3)),
    "allocator-setting": Case("accelerator.bad-variable", env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:true"}),
    "allocator-size": Case("accelerator.bad-variable", env={"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:10"}),
    "cuda-home-gone": Case("cuda.home-wrong", env={"CUDA_HOME": "/opt/cuda-gone"}),
    "compat-driver": Case("driver.library-mismatch", change=compat_driver),
    "stub-driver": Case("driver.library-mismatch", change=stub_driver),
    "no-uvm": Case("accelerator.device-failed", change=hide("/dev/nvidia-uvm")),
    "no-device-file": Case(
        "accelerator.cpu-fallback", TORCHRUN, {"DS_ACCELERATOR": "cuda"}, change=hide("/dev/nvidia[0-9]*")
    ),
    "address-space": Case("system.address-space-limit", change=limit(f"--as={12 << 30}")),
}


def run_and_check(lab, case):
    lab.env.update(case.env)
    lab.write("ds.json", {**CONFIG, **case.config})
    case.change(lab)
    return lab.real_job(case.command), lab.check_job(case.command)


@pytest.mark.parametrize("name", {**HEALTHY, **BROKEN})
def test_verdict(gpu, name):
    case = HEALTHY.get(name) or BROKEN[name]
    job, result = run_and_check(gpu, case)
    gpu.keep_facts(result, job, case.cause)
    assert (job.returncode == 0) == (not case.cause), (job.stdout + job.stderr)[-3000:]
    if case.cause:
        result.assert_blocked_by(case.cause)
    else:
        result.assert_ready()


def toolkits_libraries_first(lab):
    lab.put_first("LD_LIBRARY_PATH", lab.toolkit() / "lib64")


def without_library_path(lab):
    lab.env.pop("LD_LIBRARY_PATH", None)


def unusable_compute_cache(lab):
    (lab.home / ".nv").write_text("")


def settings_file_of_nccl(lab):
    (lab.home / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib0\n")


def quoted_in_deepspeeds_file(lab):
    lab.write(".deepspeed_env", "PYTORCH_CUDA_ALLOC_CONF='max_split_size_mb:128'\n")


COPIED_FROM_A_CLUSTER = {
    "NCCL_SOCKET_IFNAME": "bond0", "NCCL_IB_HCA": "mlx5_2,mlx5_3", "NCCL_BLOCKING_WAIT": "1",
    "NCCL_ASYNC_ERROR_HANDLING": "1", "NCCL_TIMEOUT": "10000", "NCCL_SOCKET_TIMEOUT_MS": "360000",
}  # fmt: skip
# Model-written after the GitHub thread that each is named for. Only the real job says whether they train.
FROM_THREADS = {
    "starVLA-328": Case(env=COPIED_FROM_A_CLUSTER),
    "DeepSpeed-6454": Case(change=quoted_in_deepspeeds_file),
    "gaussian-grouping-47": Case(change=toolkits_libraries_first),
    "determined-4297": Case(command=TORCHRUN, env={"DS_ACCELERATOR": "cuda"}, change=without_library_path),
    "determined-4256": Case(change=settings_file_of_nccl),
    "diracnets-7": Case(change=unusable_compute_cache),
    "nccl-879": Case(env={"NCCL_HOSTID": "node1"}),
    "nccl-1267": Case(env={"NCCL_NET": "FastSocket"}),
}


@pytest.mark.parametrize("name", FROM_THREADS)
def test_thread(gpu, name):
    job, result = run_and_check(gpu, FROM_THREADS[name])
    gpu.keep_facts(result, job, "".join(result.ids("fail")[:1]))
    assert result.status == (1 if job.returncode else 0), (result, (job.stdout + job.stderr)[-3000:])
