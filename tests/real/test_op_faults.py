"""Faults in the JIT cache and in prebuilt ops."""

import os
import subprocess

import pytest
import stacks
from jobs import TRAIN
from lab import DSDOCTOR, Result

CPU_ADAM = ("--ops", "cpu_adam")


def test_stale_lock(cpu):
    cpu.warm_cache()
    cpu.must(["touch", "-d", "3 days ago", cpu.cache / "cpu_adam/lock"])
    cpu.assert_job_hangs()
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("ops.stale-lock", cpu.cache / "cpu_adam/lock", "3 days")
    cpu.assert_first_fix_works(result, *CPU_ADAM)
    cpu.assert_job_works()


@pytest.mark.thorough
def test_fresh_lock_in_the_default_cache_of_the_2023_stack(old):
    del old.env["TORCH_EXTENSIONS_DIR"]
    lock = old.home / ".cache/torch_extensions/py310_cu117/cpu_adam/lock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    old.assert_job_hangs(seconds=45)
    old.check(*CPU_ADAM).assert_blocked_by("ops.stale-lock", lock)


@pytest.mark.parametrize(
    ("signal", "status", "id"), [("CONT", "warn", "ops.build-in-progress"), ("STOP", "fail", "ops.stale-lock")]
)
def test_lock_that_a_process_holds(cpu, signal, status, id):
    cpu.warm_cache()
    script = f'sleep 100 3>"$0" & sleep 0.5; kill -{signal} $!; {DSDOCTOR} check --ops cpu_adam --format json'
    assert Result(cpu.run(["sh", "-c", script, cpu.cache / "cpu_adam/lock"])).ids(status) == [id]


def test_the_lock_of_a_build_in_another_container_is_never_removed(cpu):
    cpu.warm_cache()
    lock = cpu.cache / "cpu_adam/lock"
    with open(lock, "w"):  # Commands run in a PID namespace of their own, and cannot see this process.
        assert cpu.check(*CPU_ADAM).ids("warn") == ["ops.build-in-progress"]
        cpu.fix(*CPU_ADAM)
    assert lock.exists()


@pytest.mark.thorough
def test_a_script_that_clears_the_lock_and_one_that_only_installs(cpu):
    cpu.with_job()
    lock = cpu.cache / "cpu_adam/lock"
    lock.touch()
    cpu.write("run.sh", f"pip install -q tqdm\n{TRAIN}\n")
    cpu.check("--script", "run.sh").assert_blocked_by("ops.stale-lock")
    cpu.write("run.sh", f"rm -f {lock}\n{TRAIN}\n")
    cpu.check("--script", "run.sh").assert_ready()
    cpu.must(["bash", "run.sh"])


@pytest.mark.parametrize("warm", [False, True])
def test_read_only_cache(cpu, warm):
    cpu.warm_cache() if warm else cpu.cache.mkdir()
    cpu.mount("--bind", "-o", "ro", cpu.cache, cpu.cache)
    cpu.assert_job_fails(saying="Read-only file system")
    result = cpu.check()
    result.assert_blocked_by("ops.cache-not-writable", cpu.cache, "read-only")
    cpu.mount("-t", "tmpfs", "tmpfs", "/var/tmp")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


def test_cache_that_this_user_may_not_write(cpu):
    cpu.unprivileged = True
    cpu.cache.mkdir(mode=0o555)
    cpu.assert_job_fails(saying="Permission denied")
    cpu.check(*CPU_ADAM).assert_blocked_by("ops.cache-not-writable", "not writable")


def test_cache_path_is_a_file(cpu):
    cpu.cache.touch()
    cpu.assert_job_fails(saying="Not a directory")
    cpu.check(*CPU_ADAM).assert_blocked_by("ops.cache-not-writable", "not a folder")


@pytest.mark.thorough
def test_full_cache(cpu):
    cpu.cache.mkdir()
    cpu.mount("-t", "tmpfs", "-o", "size=128k", "tmpfs", cpu.cache)
    cpu.assert_job_fails(saying="No space left")
    cpu.check(*CPU_ADAM).assert_blocked_by("system.disk-full", "128 KiB")


def test_noexec_cache(cpu):
    cpu.warm_cache()
    cpu.mount("--bind", "-o", "noexec", cpu.cache, cpu.cache)
    cpu.assert_job_fails(saying="failed to map segment")
    cpu.check(*CPU_ADAM).assert_blocked_by("ops.cache-noexec", cpu.cache)


@pytest.mark.parametrize(("file", "size"), [("cpu_adam.so", 0), ("cpu_adam.so", 20_000), ("cpu_adam.o", 2_000)])
def test_truncated_file_in_the_cache(cpu, file, size):
    cpu.warm_cache()
    path = cpu.cache / "cpu_adam" / file
    written = path.stat().st_mtime_ns
    os.truncate(path, size)
    os.utime(path, ns=(written, written))  # As a crash leaves it; ninja builds a file with a newer time again.
    if file.endswith(".o"):
        (cpu.cache / "cpu_adam/cpu_adam.so").unlink()
    cpu.assert_job_fails()
    result = cpu.check(*CPU_ADAM)
    result.assert_blocked_by("ops.library-damaged", cpu.cache / "cpu_adam")
    cpu.assert_first_fix_works(result, *CPU_ADAM)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("namespace c10 { extern int gone; } int* p = &c10::gone;", "ops.built-for-other-torch"),
        ("__attribute__((constructor)) void f() { __builtin_trap(); }", "ops.illegal-instruction"),
    ],
)
def test_cached_library_from_another_torch_or_cpu(cpu, source, cause):
    cpu.warm_cache()
    command = ["g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", cpu.cache / "cpu_adam/cpu_adam.so"]
    subprocess.run(command, input=source, text=True, check=True)
    cpu.assert_job_fails()
    cpu.check(*CPU_ADAM).assert_blocked_by(cause, cpu.cache / "cpu_adam")


def install_prebuilt(lab):
    lab.pip("install", "--force-reinstall", "--no-deps", *(stacks.ROOT / "prebuilt").glob("*.whl"))


@pytest.mark.thorough
def test_prebuilt_for_another_torch(cuda):
    install_prebuilt(cuda)
    cuda.env["DS_ACCELERATOR"] = "cpu"
    cuda.assert_job_fails(saying="PyTorch version mismatch")
    result = cuda.check(*CPU_ADAM)
    result.assert_blocked_by("ops.built-for-other-torch", "2.13", "2.14")
    assert "dsdoctor build-ops" in result.findings[0]["fixes"][0]["commands"][0]
    (command,) = result.findings[0]["fixes"][1]["commands"]
    assert all(flag in command for flag in ("DS_BUILD_CPU_ADAM=1", "--no-build-isolation", "--no-cache-dir"))


@pytest.mark.thorough
def test_prebuilt_for_another_accelerator_is_compiled_again(cuda):
    install_prebuilt(cuda)
    result = cuda.check(*CPU_ADAM)
    result.assert_ready()
    assert result.ids("warn") == ["ops.prebuilt-ignored"] and result.op("cpu_adam")["source"] == "to compile"


@pytest.mark.thorough
def test_prebuilt_library_is_gone(cpu):
    install_prebuilt(cpu)
    cpu.must(["sh", "-c", f"rm {cpu.site}/deepspeed/ops/adam/cpu_adam_op*.so"])
    cpu.assert_job_fails(saying="cpu_adam_op")
    cpu.check(*CPU_ADAM).assert_blocked_by("ops.library-damaged", "prebuilt")
