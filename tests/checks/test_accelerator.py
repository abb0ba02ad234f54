import json

import pytest
from jobs import TRAIN
from machines import BASE, MACHINES, advice, problems, report_on, skipped

GPU_0, GPU_1 = BASE["devices"]["visible"]
ON_THE_CPU = {"accelerator": "cpu", "backend": "gloo", "has_gpu": False}


def without_gpus(message="RuntimeError: No CUDA GPUs are available", machine="a100", status=100, **changes):
    devices = {"visible": [], "failure": {"step": "start", "message": message}, "driver_status": status}
    return report_on(machine, **{"devices": devices, "deepspeed": ON_THE_CPU, **changes})


def failing(device, message, **changes):
    return {**device, "free": None, "failure": {"step": "kernel", "message": message}, **changes}


@pytest.mark.parametrize("machine", MACHINES)
def test_healthy_machines_get_no_warning(machine):
    report = report_on(machine)
    assert (report.verdict, problems(report), skipped(report)) == ("ready", {}, [])


@pytest.mark.parametrize("value", ["", "-1", "2", "GPU-ffff", "0,0", "all"])
def test_visible_devices_that_hide_every_gpu(value):
    assert problems(without_gpus(variables={"CUDA_VISIBLE_DEVICES": value})) == {"cuda.visible-devices": "fail"}


def test_slurms_choice_of_gpus_is_not_overridden():
    report = report_on(
        devices={"visible": []},
        deepspeed=ON_THE_CPU,
        variables={"CUDA_VISIBLE_DEVICES": ""},
        machine={"places": ["slurm"]},
    )
    assert "--gres=gpu" in advice(report) and "unset" not in advice(report)


def test_visible_devices_that_name_one_gpu_too_many():
    assert problems(report_on(variables={"CUDA_VISIBLE_DEVICES": "0,1,2"})) == {"cuda.visible-devices": "warn"}


def test_asking_for_the_cpu_is_no_fault():
    assert problems(without_gpus(variables={"DS_ACCELERATOR": "cpu"})) == {}


def test_fallback_only_warns_a_job_that_does_not_train():
    assert problems(without_gpus(job={"ops": ["fused_adam"]})) == {"accelerator.cpu-fallback": "warn"}


def test_old_driver_gets_a_torch_that_suits_it():
    report = without_gpus(nvidia={"driver": "470.82.01", "cuda": "11.4"})
    assert problems(report) == {"driver.too-old": "fail"}
    assert "'torch==2.6.*' --index-url https://download.pytorch.org/whl/cu118" in advice(report)


def test_container_started_without_its_gpus():
    devices = {"visible": [], "failure": {"step": "start", "message": "RuntimeError: Found no NVIDIA driver"}}
    report = report_on(devices=devices, deepspeed=ON_THE_CPU, nvidia=None, machine={"places": ["docker"]})
    assert problems(report) == {"driver.missing": "fail"} and "--gpus all" in advice(report)


def test_ipex_takes_the_accelerator_from_a_working_gpu():
    report = report_on(
        deepspeed=ON_THE_CPU, packages={"installed": {"intel-extension-for-pytorch": {"version": "2.6"}}}
    )
    assert "intel_extension_for_pytorch" in report.headline and "DS_ACCELERATOR=cuda" in advice(report)


def test_nvml_alone_only_warns():
    report = report_on(nvidia={"gpus": [], "library_mismatch": True})
    assert problems(report) == {"driver.library-mismatch": "warn"}
    timeout = {"probe": "nvml", "cause": "timeout", "stage": "ask", "on_gpu": True, "detail": "300 s"}
    assert problems(report_on(nvidia=None, interruptions=[timeout])) == {"driver.hangs": "warn"}


def test_gpu_newer_than_torch():
    blackwell = failing(GPU_0, "CUDA error: no kernel image is available", capability=[12, 0])
    report = report_on(devices={"visible": [blackwell]})
    assert problems(report) == {"cuda.no-kernel-image": "fail"}
    assert "sm_120" in report.headline and "'torch==2.7.*'" in advice(report) and "cu128" in advice(report)


def test_one_broken_gpu_is_left_out_by_the_name_that_the_job_was_given():
    visible = [failing(GPU_0, "CUDA error: uncorrectable ECC error"), GPU_1]
    report = report_on("uuids", devices={"visible": visible})
    assert problems(report) == {"accelerator.device-failed": "fail"}
    assert "export CUDA_VISIBLE_DEVICES=GPU-aaaa1111-0000" in advice(report)


@pytest.mark.parametrize(
    ("busy", "status"),
    [
        ({**GPU_0, "free": 10 << 30}, "warn"),
        (failing(GPU_0, "CUDA error: out of memory"), "fail"),
        (failing(GPU_0, "CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "fail"),
    ],
)
def test_occupied_gpu_blocks_if_it_takes_no_rank(busy, status):
    report = report_on(devices={"visible": [busy, GPU_1]})
    assert problems(report) == {"accelerator.gpu-occupied": status} and "CUDA_VISIBLE_DEVICES=1" in advice(report)


def test_op_compiled_for_another_gpu():
    op = {**BASE["ops"][0], "gpu_code": ["compute_90", "sm_90"]}
    report = report_on(ops=[op], variables={"TORCH_CUDA_ARCH_LIST": "9.0"})
    assert problems(report) == {"cuda.no-kernel-image": "fail"} and "TORCH_CUDA_ARCH_LIST=8.0" in advice(report)


def test_no_bf16_warns():
    assert problems(report_on(deepspeed={"bf16": False})) == {"config.bf16-unsupported": "warn"}


def test_nccl_missing_or_older_than_torchs():
    assert problems(report_on(torch={"backends": ["gloo"]})) == {"torch.cpu-only-build": "fail"}
    older = {"nccl": "2.14.3", "libraries": {"nccl": [{"path": "/opt/nccl/lib/libnccl.so.2"}]}}
    report = report_on(devices=older, variables={"LD_LIBRARY_PATH": "/opt/nccl/lib:/keep"})
    assert advice(report) == "export LD_LIBRARY_PATH=/keep"


def test_a_gpu_that_shares_the_hosts_memory_is_not_crowded_by_the_page_cache():
    assert problems(report_on(devices={"visible": [{**GPU_0, "free": 10 << 30, "shares_host_memory": True}]})) == {}


def test_an_interface_that_exists_but_that_nccl_refuses():
    refused = {"library_failure": {"step": "nccl", "message": "error"}, "cure": {"unset": ["NCCL_SOCKET_IFNAME"]}}
    report = report_on(devices=refused, variables={"NCCL_SOCKET_IFNAME": "ib0"})
    assert problems(report) == {"nccl.socket-interface": "fail"} and "unset NCCL_SOCKET_IFNAME" in advice(report)


def test_triton_that_assembles_for_a_newer_driver():
    changes = {
        "torch": {"cuda": "11.8"},
        "nvidia": {"cuda": "11.8"},
        "toolchain": {"toolkit": {"nvcc": {"version": "11.8"}}},
    }
    assert problems(report_on(companions={"triton": {"ptxas": "12.1"}}, **changes)) == {"deps.triton-mismatch": "warn"}


def test_rocm_gets_no_advice_for_another_vendor():
    broken = failing(MACHINES["rocm"]["devices"]["visible"][0], "HIP error: invalid device function")
    compiler_error = {"step": "compile", "message": "exit status 127", "output": "c++: not found"}
    reports = [
        report_on("rocm", devices={"visible": [broken]}),
        report_on("rocm", devices=None, deepspeed=ON_THE_CPU, torch={"hip": "", "version": "2.6.0+cpu"}),
        report_on(
            "rocm",
            toolchain={"compiler": {"path": "", "version": ""}},
            ops=[{"name": "fused_adam", "source": "jit", "failures": [compiler_error]}],
        ),
    ]
    for report in reports:
        said = json.dumps([each for each in report.to_json()["findings"] if each["status"] == "fail"]).lower()
        assert report.verdict == "blocked" and not any(word in said for word in ("cuda", "nvidia", "nvcc"))


@pytest.mark.parametrize(
    ("command", "status"),
    [(TRAIN, "fail"), (TRAIN.replace("deepspeed --num_gpus", "torchrun --nproc_per_node"), "warn")],
)
def test_a_cpu_accelerator_that_cannot_count_stops_only_deepspeeds_launcher(project, command, status):
    for slots, expected in ((0, status), (1, None)):
        report = project.judged(command, facts={"deepspeed": {"accelerator": "cpu", "slots": slots}})
        assert problems(report).get("accelerator.numactl-missing") == expected


@pytest.mark.parametrize(
    ("version", "ranks", "stage", "status"),
    [("0.18.9", 2, 2, "fail"), ("0.18.7", 2, 1, "fail"), ("0.18.9", 1, 2, None), ("0.18.9", 2, 3, None),
     ("0.18.6", 2, 2, None), ("0.19.0", 2, 2, None)],
)  # fmt: skip
def test_releases_whose_zero_cannot_gather_over_gloo(project, version, ranks, stage, status):
    project.write("ds.json", {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": stage}})
    on_cpu = {"deepspeed": {"accelerator": "cpu", "backend": "gloo", "version": version}}
    report = project.judged(TRAIN.replace("2", str(ranks)), facts=on_cpu)
    assert problems(report).get("deps.zero-on-gloo") == status
