"""Each test breaks the packages, shows that the real job fails, and then that dsdoctor says why."""

import subprocess
import sys

import pytest
import stacks

CPU_ADAM = ("--ops", "cpu_adam")


def test_pydantic_2_with_old_deepspeed(old):
    old.pip("install", "pydantic>=2")
    old.assert_job_fails(saying="FieldInfo")
    result = old.check(*CPU_ADAM)
    result.assert_blocked_by("deps.pydantic-mismatch", "0.9.2", "pydantic 2")
    assert result.findings[0]["fixes"][0]["commands"][0].endswith("'pydantic<2'")


@pytest.mark.thorough
def test_pydantic_1_with_new_deepspeed(cpu):
    cpu.pip("install", "--no-deps", "pydantic<2")
    cpu.assert_job_fails(saying="pydantic")
    cpu.check().assert_blocked_by("deps.pydantic-mismatch", "pydantic 1")


@pytest.mark.thorough
def test_numpy_2_with_old_deepspeed(old):
    old.pip("install", "numpy>=2")
    old.assert_job_fails(saying="BUFSIZE")
    old.check(*CPU_ADAM).assert_blocked_by("deps.numpy-2", "numpy 2")


@pytest.mark.thorough
def test_new_setuptools_with_old_torch(old):
    old.pip("install", "setuptools>=70")
    old.assert_job_fails(saying="pkg_resources")
    result = old.check(*CPU_ADAM)
    result.assert_blocked_by("deps.setuptools-mismatch")
    assert "setuptools<70" in result.findings[0]["fixes"][0]["commands"][0]


@pytest.mark.thorough
def test_no_setuptools(cpu):
    cpu.pip("uninstall", "setuptools")
    cpu.assert_job_fails(saying="setuptools")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("deps.setuptools-mismatch", "missing")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def test_old_deepspeed_with_new_torch(cpu):
    cpu.pip("install", "--no-deps", "deepspeed==0.13.5", "pynvml")
    cpu.assert_job_fails(saying="cannot import name 'log'")
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("torch.too-new", "0.13.5", "2.13")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


@pytest.mark.thorough
def test_deepspeed_that_compiles_as_cxx17_with_torch_2_14(cuda):
    cuda.pip("install", "--no-deps", "deepspeed==0.16.9")
    cuda.pip("uninstall", "triton")
    with_a_gpu = "CUDAOpBuilder.build_for_cpu = property(lambda _: False, lambda *_: None)"
    cuda.append(
        cuda.site / "deepspeed/ops/op_builder/builder.py",
        f"{with_a_gpu}; CUDAOpBuilder.nvcc_args = lambda _: ['-arch=sm_90']",
    )
    cuda.assert_job_fails(saying="C++20")
    cuda.check(*CPU_ADAM).assert_blocked_by("torch.too-new", "C++20")
    cuda.env["DS_ACCELERATOR"] = "cpu"
    cuda.check(*CPU_ADAM).assert_ready()  # This builder passes no standard, so torch's own applies.


@pytest.mark.thorough
def test_deepspeed_that_asks_triton_about_a_gpu_that_is_not_there(cuda):
    cuda.pip("install", "--no-deps", "deepspeed==0.16.9")
    cuda.assert_job_fails(saying="Found no NVIDIA driver")
    result = cuda.check(*CPU_ADAM)
    result.assert_blocked_by("deps.triton-no-driver", "0.16.9")
    cuda.assert_first_fix_works(result, *CPU_ADAM)


@pytest.mark.thorough
def test_no_ops_are_built_for_a_cpu_job_that_triton_would_stop(middle):
    middle.make_writable(middle.prefix)
    middle.use_index(network=True)
    isolated = ["--use-pep517", "--no-deps"]  # Beside this triton, its setup.py would fail in the same way.
    middle.must([middle.python, "-m", "pip", "install", *isolated, "deepspeed==0.16.3"], network=True)
    middle.env["DS_ACCELERATOR"] = "cpu"
    middle.assert_job_fails(saying="0 active drivers")
    middle.build_ops(*CPU_ADAM).assert_blocked_by("deps.triton-no-driver")


@pytest.mark.parametrize("package", ["hjson", "typing-extensions"])
def test_missing_package(cpu, package):
    cpu.pip("uninstall", package)
    cpu.assert_job_fails(saying="No module named")
    cpu.check(*CPU_ADAM).assert_blocked_by("deps.package-missing", package)


@pytest.mark.thorough
def test_missing_cpuinfo_stops_training_but_not_the_build(cpu):
    cpu.warm_cache()
    cpu.pip("uninstall", "py-cpuinfo")
    cpu.assert_job_fails("train", saying="cpuinfo")
    cpu.check().assert_blocked_by("deps.package-missing", "py-cpuinfo")


def test_no_deepspeed(cpu):
    cpu.pip("uninstall", "deepspeed")
    cpu.assert_job_fails(saying="No module named 'deepspeed'")
    cpu.check().assert_blocked_by("deps.deepspeed-missing")


def test_torch_lost_a_library(cpu):
    cpu.remove(cpu.site / "torch/lib/libc10.so")
    cpu.assert_job_fails(saying="libc10.so")
    cpu.check().assert_blocked_by("deps.install-damaged", "torch", "libc10.so")


def test_a_package_that_an_installer_left_half_written(cpu):
    cpu.remove(cpu.site / "pydantic/__init__.py")
    cpu.assert_job_fails(saying="unknown location")
    cpu.check().assert_blocked_by("deps.install-damaged", "pydantic/__init__.py")


def test_library_path_hides_a_library_of_torchs(old):
    folder = old.folder / "old-cuda"
    folder.mkdir()
    (folder / "libcublasLt.so.11").symlink_to(next(stacks.ROOT.glob("libaio/lib/libaio.so.1")))
    old.env["LD_LIBRARY_PATH"] = f"{folder}:/opt/harmless"
    old.assert_job_fails(saying="libcublasLt")
    result = old.check(*CPU_ADAM)
    result.assert_blocked_by("torch.cuda-libs-shadowed", folder / "libcublasLt.so.11")
    old.assert_first_fix_works(result, *CPU_ADAM)


def test_import_that_segfaults(cpu):
    cpu.append(cpu.site / "deepspeed/__init__.py", "import ctypes; ctypes.string_at(0)")
    cpu.assert_job_fails()
    cpu.check().assert_blocked_by("deps.import-crashes", "import deepspeed", "SIGSEGV")


def test_import_that_raises_something_new(cpu):
    cpu.append(cpu.site / "torch/__init__.py", "raise SystemExit('[red]licence[/red] expired')")
    cpu.assert_job_fails(saying="expired")
    cpu.check().assert_blocked_by("deps.import-failed", "[red]licence[/red] expired")


@pytest.mark.parametrize("name", ["deepspeed.py", "torch/__init__.py", "random.py"])
def test_shadowing_file_is_named_and_never_run(cpu, name):
    path = cpu.workdir / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("open('ran', 'w')")
    result = cpu.check(*CPU_ADAM)
    assert not (cpu.workdir / "ran").exists()
    cpu.assert_job_fails()
    result.assert_blocked_by("python.module-shadowed", cpu.workdir / name.removesuffix("/__init__.py"))
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def test_unknown_accelerator(cpu):
    cpu.env["DS_ACCELERATOR"] = "gpu"
    cpu.assert_job_fails(saying="DS_ACCELERATOR")
    result = cpu.check()
    result.assert_blocked_by("accelerator.invalid", "'gpu'")


@pytest.mark.thorough
def test_triton_cache_that_the_import_cannot_create(cuda):
    cuda.pip("install", "--no-deps", "deepspeed==0.16.9")
    gpu = "CUDA_Accelerator.is_triton_supported = lambda self: True"  # As on any GPU from Ampere on.
    cuda.append(cuda.site / "deepspeed/accelerator/cuda_accelerator.py", gpu)
    cuda.env["TRITON_CACHE_DIR"] = "/proc/triton"
    cuda.assert_job_fails(saying="/proc/triton")
    cuda.check(*CPU_ADAM).assert_blocked_by("ops.cache-not-writable", "/proc/triton")


def test_no_torch_at_all(cpu):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cpu.folder / "empty"], check=True)
    cpu.python = str(cpu.folder / "empty/bin/python")
    cpu.assert_job_fails(saying="No module named")
    result = cpu.check()
    result.assert_blocked_by("torch.missing", "torch and DeepSpeed")
    torch, deepspeed = result.findings[0]["fixes"][0]["commands"]
    assert "install 'torch==" in torch and deepspeed.endswith("install deepspeed")
