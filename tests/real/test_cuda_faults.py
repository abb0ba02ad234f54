"""A CUDA build of torch with a real nvcc and no GPU. Only the driver is faked."""

import pytest
import stacks
from gpu_node import GpuNode
from jobs import CONFIG, TRAIN

FUSED_ADAM = ("--ops", "fused_adam")


def test_nvcc_12_with_torch_13(cuda):
    cuda.env["CUDA_HOME"] = str(stacks.ROOT / "nvcc12")
    cuda.put_first_on_path(stacks.TOOLKIT / "bin")
    cuda.assert_job_fails("fused_adam", saying="CUDAMismatchException")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("cuda.version-mismatch", "12.4", "13.0")
    assert "passed a test build" in result.findings[0]["fixes"][0]["title"]
    cuda.assert_first_fix_works(result, *FUSED_ADAM)


def test_cuda_home_names_a_missing_folder(cuda):
    cuda.env["CUDA_HOME"] = "/opt/cuda-gone"
    cuda.assert_job_fails("fused_adam", saying="MissingCUDAException")
    cuda.check(*FUSED_ADAM).assert_blocked_by("cuda.home-wrong", "/opt/cuda-gone")


@pytest.mark.thorough
def test_cuda_home_is_a_list(cuda):
    cuda.env["CUDA_HOME"] = f":{stacks.TOOLKIT}"
    cuda.assert_job_fails("fused_adam", saying="MissingCUDAException")
    cuda.check(*FUSED_ADAM).assert_blocked_by("cuda.home-wrong", "a list")


@pytest.mark.thorough
def test_no_toolkit_and_the_download_without_root(cuda):
    del cuda.env["CUDA_HOME"]
    cuda.mount("-t", "tmpfs", "tmpfs", "/usr/local")
    cuda.assert_job_fails("fused_adam", saying="CUDA_HOME does not exist")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("cuda.toolkit-missing")
    cuda.assert_first_fix_works(result, *FUSED_ADAM, network=True)


def test_toolkit_without_library_headers(cuda):
    cuda.remove(*stacks.TOOLKIT.glob("include/cusparse.h"), *stacks.TOOLKIT.glob("include/cublas_v2.h"))
    cuda.assert_job_fails("fused_adam", saying="cusparse.h")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("cuda.headers-missing", "cusparse.h")


@pytest.mark.thorough
def test_toolkit_without_the_unversioned_runtime(cuda):
    cuda.remove(stacks.TOOLKIT / "lib/libcudart.so")
    cuda.assert_job_fails("fused_adam", saying="-lcudart")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("cuda.libs-not-linkable", "libcudart.so")
    cuda.apply(next(fix for fix in result.findings[0]["fixes"] if "linker" in fix["title"]))
    cuda.check(*FUSED_ADAM).assert_ready()


@pytest.mark.thorough
def test_toolkit_without_cicc(cuda):
    cuda.remove(stacks.TOOLKIT / "nvvm/bin/cicc")
    cuda.assert_job_fails("fused_adam", saying="cicc")
    cuda.check(*FUSED_ADAM).assert_blocked_by("cuda.toolkit-incomplete", "cicc")


def test_v100_on_cuda_13(cuda):
    cuda.env["TORCH_CUDA_ARCH_LIST"] = "7.0"
    cuda.assert_job_fails("fused_adam", saying="compute_70")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("cuda.arch-unsupported", "compute_70", "13.0")
    commands = "\n".join(result.findings[0]["fixes"][0]["commands"])
    assert "/cu126" in commands and "cuda-version=12.6" in commands
    fixed = cuda.fix("--yes", *FUSED_ADAM)
    assert (fixed.status, fixed.report["steps"], fixed.findings[0]["fixes"]) == (1, [], result.findings[0]["fixes"])


@pytest.mark.parametrize(("listed", "cause"), [("sm_90", "cuda.arch-unsupported"), ("", "cuda.arch-list-missing")])
def test_no_usable_architecture_list(cuda, listed, cause):
    cuda.env["TORCH_CUDA_ARCH_LIST"] = listed
    cuda.assert_job_fails("fused_adam")
    cuda.check(*FUSED_ADAM).assert_blocked_by(cause, "TORCH_CUDA_ARCH_LIST")


@pytest.mark.thorough
@pytest.mark.parametrize(("stack", "version"), [("cuda", "0.20.4"), ("middle", "0.16.9")])
def test_on_a_login_node_the_toolkit_is_tried_without_an_architecture_list(request, stack, version):
    lab = request.getfixturevalue(stack).with_job(warm=False)
    if version != "0.20.4":
        lab.pip("install", "--no-deps", f"deepspeed=={version}")
    del lab.env["TORCH_CUDA_ARCH_LIST"], lab.env["DS_ACCELERATOR"]
    lab.write("ds.json", {**CONFIG, "zero_optimization": {"stage": 2}})
    lab.write("job.sbatch", f"#!/bin/sh\n#SBATCH --gpus 2\nsrun {TRAIN}")
    result = lab.check("--script", "job.sbatch")
    result.assert_ready()
    assert result.op("fused_adam")["state"] == "should build"
    lab.remove(stacks.TOOLKITS[stack] / "include/cusparse.h")
    lab.check("--script", "job.sbatch").assert_blocked_by("cuda.headers-missing", "cusparse.h")


@pytest.mark.thorough
def test_several_architectures(cuda):
    cuda.env["TORCH_CUDA_ARCH_LIST"] = "8.0;9.0+PTX"
    cuda.check("--ops", "fused_adam,fused_lamb,quantizer").assert_ready()


@pytest.mark.thorough
def test_gcc_too_new_for_nvcc(cuda):
    cuda.env["CC"] = str(next((stacks.ROOT / "gcc16/bin").glob("*-conda-linux-gnu-gcc")))
    cuda.assert_job_fails("fused_adam", saying="unsupported GNU version")
    result = cuda.check(*FUSED_ADAM)
    result.assert_blocked_by("toolchain.gcc-too-new", "up to 15", "gcc 16")
    cuda.assert_first_fix_works(result, *FUSED_ADAM)


@pytest.mark.thorough
def test_cuda_op_with_a_cpu_torch(cpu):
    cpu.env.update(DS_ACCELERATOR="cuda", TORCH_CUDA_ARCH_LIST="9.0", CUDA_HOME=str(stacks.TOOLKIT))
    cpu.assert_job_fails("fused_adam")
    cpu.check(*FUSED_ADAM).assert_blocked_by("torch.cpu-only-build")


def test_op_that_the_cpu_accelerator_lacks(cpu):
    cpu.assert_job_fails("quantizer")
    cpu.check("--ops", "quantizer").assert_blocked_by("ops.not-supported", "cpu")


@pytest.mark.thorough
def test_training_on_cuda_without_a_gpu(old):
    old.assert_job_fails("train")
    old.check().assert_blocked_by("accelerator.no-gpu")


def chosen_accelerator(lab):
    code = "import deepspeed; print(deepspeed.accelerator.get_accelerator()._name)"
    return lab.must([lab.python, "-c", code]).split()[-1]


def test_an_upgraded_driver_makes_deepspeed_fall_back_to_the_cpu(cuda):
    GpuNode(cuda, status=803, nvml_status=18)
    assert chosen_accelerator(cuda) == "cpu"
    result = cuda.check()
    result.assert_blocked_by("driver.library-mismatch", "falls back to the CPU")
    assert "reboot" in result.findings[0]["fixes"][0]["commands"][0]


def test_cpu_torch_on_a_machine_with_a_gpu(cpu):
    GpuNode(cpu)
    assert chosen_accelerator(cpu) == "cpu"
    result = cpu.check()
    result.assert_blocked_by("torch.cpu-only-build", "H100")
    assert "/cu130" in result.findings[0]["fixes"][0]["commands"][-1]
    assert cpu.check("--ops", "cpu_adam").ids("warn") == ["torch.cpu-only-build"]
    cpu.env["DS_ACCELERATOR"] = "cpu"
    cpu.check().assert_ready()


@pytest.mark.thorough
def test_hanging_driver(cpu):
    GpuNode(cpu, hangs=1)
    result = cpu.check("--timeout", "15")
    assert (result.status, result.ids("unknown")) == (3, ["driver.hangs"]), result
