"""Environments where the job works, many of them looking as if it should not."""

import shutil

import pytest
import stacks

CPU_ADAM = ("--ops", "cpu_adam")


def test_current_stack(cpu):
    result = cpu.check(*CPU_ADAM)
    result.assert_ready()
    assert result.op("cpu_adam")["state"] == "should build" and not result.ids("warn")
    cpu.warm_cache()  # What this very job built, when the stacks were made.
    cpu.assert_job_works()
    assert cpu.check(*CPU_ADAM).op("cpu_adam")["source"] == "JIT cache"


def test_training_with_a_dead_cuda_home_and_small_shm(cpu):
    cpu.env["CUDA_HOME"] = "/opt/cuda-gone"
    cpu.mount("-t", "tmpfs", "-o", "size=256m", "tmpfs", "/dev/shm")
    cold = cpu.check()
    cold.assert_ready()
    assert cold.ids("warn") == ["system.shm-too-small"]
    assert [op["name"] for op in cold.report["ops"]] == ["cpu_adam", "fused_adam", "deepspeed_shm_comm"]
    cpu.warm_cache()
    cpu.assert_job_works("train")


@pytest.mark.thorough
def test_2023_stack_with_a_cuda_13_toolkit(old):
    old.env["CUDA_HOME"] = str(stacks.TOOLKIT)
    old.check(*CPU_ADAM).assert_ready()
    old.assert_job_works()
    assert old.check(*CPU_ADAM, "--deep").op("cpu_adam")["state"] == "loaded, numbers match torch"


@pytest.mark.thorough
def test_cuda_build_without_a_gpu_past_a_leftover_lock(cuda):
    (cuda.cache / "fused_adam").mkdir(parents=True)
    cuda.must(["touch", "-d", "2 days ago", cuda.cache / "fused_adam/lock"])
    result = cuda.check("--ops", "fused_adam")
    result.assert_ready()
    assert not result.ids("warn")
    cuda.assert_job_works("fused_adam")
    (op,) = cuda.check("--ops", "fused_adam").report["facts"]["ops"]
    assert (op["source"], op["proof"], op["gpu_code"]) == ("cached", "loaded", ["compute_90", "sm_90"])


@pytest.mark.thorough
def test_leftover_lock_on_a_torch_that_uses_flock_and_no_toolkit_for_a_cpu_op(cuda):
    cuda.env["CUDA_HOME"] = "/opt/cuda-gone"
    (cuda.cache / "cpu_adam").mkdir(parents=True)
    cuda.must(["touch", "-d", "2 days ago", cuda.cache / "cpu_adam/lock"])
    result = cuda.check(*CPU_ADAM)
    result.assert_ready()
    assert not result.ids("warn")
    cuda.assert_job_works()


def test_lock_of_an_op_that_is_not_needed(cpu):
    cpu.warm_cache()
    (cpu.cache / "fused_adam/lock").touch()
    cpu.check(*CPU_ADAM).assert_ready()
    cpu.assert_job_works()


def test_warm_cache_needs_no_compiler_or_headers(cpu):
    cpu.warm_cache()
    cpu.remove(shutil.which("c++", path="/usr/bin"))
    cpu.check(*CPU_ADAM).assert_ready()
    cpu.assert_job_works("step")


@pytest.mark.thorough
def test_prebuilt_op_needs_no_toolchain_or_cache(cpu):
    cpu.pip("install", "--force-reinstall", "--no-deps", *(stacks.ROOT / "prebuilt").glob("*.whl"))
    cpu.env.update(CXX="/gone/g++", TORCH_EXTENSIONS_DIR="/proc/none")
    result = cpu.check(*CPU_ADAM)
    result.assert_ready()
    assert result.op("cpu_adam")["source"] == "prebuilt"
    cpu.assert_job_works("step")


def test_users_files_that_hide_nothing_needed_are_never_run(cpu):
    cpu.warm_cache()
    for name in ("test.py", "utils.py", "train.py", "antigravity.py"):
        (cpu.workdir / name).write_text("open('ran', 'w')")
    (cpu.workdir / "project.egg-info").mkdir()
    (cpu.workdir / "project.egg-info/PKG-INFO").write_text("Version: 1\nRequires-Dist: not-installed\n")
    (cpu.workdir / "deepspeed").mkdir()
    (cpu.workdir / "deepspeed/config.json").write_text("{}")
    result = cpu.check(*CPU_ADAM)
    result.assert_ready()
    assert not result.ids("warn") and not (cpu.workdir / "ran").exists()
    cpu.assert_job_works()


def test_broken_torchvision_only_warns(cpu):
    cpu.warm_cache()
    cpu.pip("install", "--no-deps", "torchvision", "pillow")
    assert cpu.run([cpu.python, "-c", "import torchvision"]).returncode
    result = cpu.check()
    result.assert_ready()
    assert result.ids("warn") == ["deps.torchvision-mismatch"]
    assert "torchvision==0.28.*" in result.findings[0]["fixes"][0]["commands"][1]
    assert cpu.check("--strict").status == 1
    cpu.assert_job_works("step")


def test_cflags_are_ignored_as_jit_ignores_them(cpu):
    cpu.warm_cache()
    cpu.env.update(CXXFLAGS="-fno-such-flag", LDFLAGS="-lno-such-library")
    cpu.assert_job_works()
    shutil.rmtree(cpu.cache)
    cpu.check(*CPU_ADAM).assert_ready()


def test_hanging_nvcc_does_not_touch_a_cpu_op(cpu):
    cpu.warm_cache()
    cpu.script("nvcc", "sleep 1000")
    cpu.env["CUDA_HOME"] = str(cpu.folder)
    cpu.assert_job_works()
    shutil.rmtree(cpu.cache)
    cpu.check("--timeout", "60").assert_ready()


def test_chinese_and_spaces_in_the_cache_and_working_folder(cpu):
    cpu.cache = cpu.folder / "缓存 cache"
    cpu.workdir = cpu.folder / "我的 [bold]project"
    cpu.workdir.mkdir()
    cpu.env["TORCH_EXTENSIONS_DIR"] = str(cpu.cache)
    cpu.warm_cache()
    result = cpu.check(*CPU_ADAM)
    result.assert_ready()
    assert result.op("cpu_adam")["source"] == "JIT cache"
    cpu.assert_job_works()


def test_noexec_tmp(cpu):
    cpu.mount("-t", "tmpfs", "-o", "noexec", "tmpfs", cpu.tmp)
    cpu.check(*CPU_ADAM).assert_ready()


def test_outdated_cached_op_is_rebuilt_by_the_job(cpu):
    cpu.warm_cache()
    (cpu.cache / "cpu_adam/cpu_adam.so").write_text("damaged")
    cpu.must(["touch", "-d", "2020-01-01", cpu.cache / "cpu_adam/cpu_adam.so"])
    cpu.check(*CPU_ADAM).assert_ready()
    assert (cpu.cache / "cpu_adam/cpu_adam.so").read_text() == "damaged"
    cpu.assert_job_works()


@pytest.mark.thorough
def test_deep_builds_in_a_temporary_folder_and_compares_numbers(cpu):
    result = cpu.check("--ops", "cpu_lion", "--deep")
    result.assert_ready()
    assert result.op("cpu_lion")["state"] == "built and loaded, numbers match torch"
    assert not cpu.cache.exists() and not list(cpu.tmp.iterdir())


@pytest.mark.thorough
def test_all_ops_only_warns_of_optional_libraries(cpu):
    result = cpu.check("--ops", "all")
    result.assert_ready()
    assert "ops.library-missing" in result.ids("warn")
    assert not result.op("deepspeed_ccl_comm")["works"] and result.op("cpu_adagrad")["works"]
