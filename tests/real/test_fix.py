"""Each row of faults is cured by one `fix --yes`, for a user without root; the real job works; and it is undone."""

import glob
import os
import shlex
import shutil

import pytest
import stacks
from jobs import CONFIG, TRAIN
from lab import DSDOCTOR, SOURCED

thorough = pytest.mark.thorough
# Every file of the environment and the project, with its size and time.
LISTING = """find "$0" . ! -type d ! -name '*.pyc' -printf '%p %s %T@ %l\\n' | sort"""


def assert_cured(lab, op="cpu_adam", *, network=False, steps=1):
    lab.make_writable(lab.prefix)
    lab.unprivileged = True
    before = set(lab.must(["sh", "-c", LISTING, lab.prefix]).splitlines())
    result = lab.fix("--yes", "--ops", op, network=network)
    result.assert_ready()
    assert [step["outcome"] for step in result.report["steps"]].count("done") == steps, result.report["steps"]
    lab.must([*SOURCED, *lab.job(op)], timeout=900)
    again = lab.fix("--yes", "--ops", op)
    assert (again.status, again.report["steps"]) == (0, [])
    assert lab.undo().returncode == 0
    assert set(lab.must(["sh", "-c", LISTING, lab.prefix]).splitlines()) ^ before == set()
    return result


def hide_every_compiler(lab):
    lab.remove(*{*glob.glob("/usr/bin/*g++*"), "/usr/bin/c++"})


def test_faults_behind_each_other_are_cured_in_one_run(cpu):
    """A missing package hides the rows no-ninja-on-path, old-libstdcxx and stale-lock."""
    cpu.warm_cache()
    (cpu.cache / "cpu_adam/lock").touch()
    (cpu.folder / "oldcxx").mkdir()
    (cpu.folder / "oldcxx/libstdc++.so.6").symlink_to(stacks.ROOT / "gcc9/lib/libstdc++.so.6")
    cpu.pip("uninstall", "setuptools")
    cpu.env.update(PATH="/usr/bin:/bin", LD_LIBRARY_PATH=f"{cpu.folder}/oldcxx")
    if os.path.exists("/usr/bin/ninja"):
        cpu.remove("/usr/bin/ninja")
    cpu.assert_job_fails()
    assert_cured(cpu, steps=4)
    assert (cpu.cache / "cpu_adam/lock").exists()


@thorough
def test_old_deepspeed_new_torch_gets_the_nearest_release(cpu):
    cpu.pip("install", "--no-deps", "deepspeed==0.13.5", "pynvml")
    cpu.make_writable(cpu.prefix)
    before = cpu.must(["sh", "-c", LISTING, cpu.prefix])
    result = cpu.fix("--yes", "--ops", "cpu_adam")
    result.assert_ready()
    assert result.report["steps"][0]["changes"] == ["install deepspeed 0.16.9, in place of 0.13.5"]
    assert cpu.undo().returncode == 0 and cpu.must(["sh", "-c", LISTING, cpu.prefix]) == before


def test_an_edited_deepspeed_is_never_replaced(cpu):
    cpu.pip("install", "--no-deps", "deepspeed==0.13.5", "pynvml")
    cpu.append(cpu.site / "deepspeed/runtime/engine.py", "# my patch")
    result = cpu.fix("--yes", "--ops", "cpu_adam")
    assert result.status == 1 and "edited (deepspeed/runtime/engine.py)" in result.report["steps"][0]["reason"]


def test_run_applies_the_file_gates_and_becomes_the_job(cpu):
    cpu.with_job().env.update(GLOO_SOCKET_IFNAME="eth7")
    run = [DSDOCTOR, "run", "--", *shlex.split(TRAIN)]
    blocked = cpu.run(run)
    assert (blocked.returncode, blocked.stdout) == (1, "") and "eth7" in blocked.stderr
    assert cpu.fix("--", *shlex.split(TRAIN)).status == 1 and not (cpu.workdir / "dsdoctor.env").exists()
    cpu.fix("--yes", "--", *shlex.split(TRAIN)).assert_ready()
    assert "python.env-file-not-loaded" in cpu.check_job(TRAIN).ids("warn")
    assert cpu.must(run).count("exits successfully") == 2


@thorough
@pytest.mark.parametrize("has_conda", [True, False])
def test_no_compiler(cpu, has_conda):
    hide_every_compiler(cpu)
    if has_conda:
        cpu.script("micromamba", f'exec {shutil.which("micromamba") or pytest.skip("needs micromamba")} "$@"')
        cpu.put_first_on_path(cpu.folder / "bin")
    assert_cured(cpu, network=True)


@thorough
def test_no_python_h(cpu):
    cpu.remove(cpu.python_include() + "/Python.h")
    assert_cured(cpu, network=True)


@thorough
def test_gcc_too_old(cpu):
    cpu.env["CXX"] = str(next((stacks.ROOT / "gcc9/bin").glob("*-conda-linux-gnu-g++")))
    assert assert_cured(cpu).report["steps"][0]["download"] == 0


@thorough
def test_no_libaio(cpu):
    cpu.remove(*glob.glob("/usr/include/libaio.h"), *glob.glob("/usr/lib/*/libaio.*"))
    assert_cured(cpu, "async_io", network=True)


@thorough
def test_read_only_cache(cpu):
    cpu.cache.mkdir()
    cpu.mount("--bind", "-o", "ro", cpu.cache, cpu.cache)
    assert_cured(cpu)


@thorough
def test_damaged_op(cpu):
    cpu.warm_cache()
    library = cpu.cache / "cpu_adam/cpu_adam.so"
    written = library.stat().st_mtime_ns
    os.truncate(library, 20_000)
    os.utime(library, ns=(written, written))
    assert_cured(cpu)
    assert library.stat().st_size > 20_000  # The job built it again, and the undo left that.


@thorough
@pytest.mark.parametrize("home", ["nvcc12", "absent", "headers"])
def test_cuda_toolkit(cuda, home):
    cuda.mount("-t", "tmpfs", "tmpfs", "/usr/local")
    if home == "headers":
        cuda.remove(*stacks.TOOLKIT.glob("include/cusparse.h"), *stacks.TOOLKIT.glob("include/cublas_v2.h"))
    else:
        cuda.env["CUDA_HOME"] = str(stacks.ROOT / home)
    assert_cured(cuda, "fused_adam", network=True)


@thorough
def test_a_v100_on_cuda_13_is_left_to_the_user(cuda):
    cuda.env["TORCH_CUDA_ARCH_LIST"] = "7.0"
    result = cuda.fix("--yes", "--ops", "fused_adam")
    result.assert_blocked_by("cuda.arch-unsupported", "compute_70")
    assert result.report["steps"] == [] and "whl/cu126" in str(result.findings[0]["fixes"][0]["commands"])


@thorough
def test_pydantic_2_old_deepspeed(old):
    old.pip("install", "pydantic>=2")
    assert_cured(old, network=True)


@thorough
def test_old_deepspeed_new_torch(cpu):
    cpu.pip("install", "--no-deps", "deepspeed==0.13.5", "pynvml")
    assert "0.16.9" in str(assert_cured(cpu, network=True).report["steps"])


@thorough
def test_prebuilt_for_another_torch(cached):
    cached.build_ops("--ops", "cpu_adam").assert_ready()
    record = cached.site / "deepspeed/git_version_info_installed.py"
    record.write_text(record.read_text().replace("'2.13'", "'2.12'"))
    cached.assert_job_fails(saying="PyTorch version mismatch")
    assert_cured(cached)


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 1)])
def test_on_a_terminal_it_asks(cpu, answer, status):
    cpu.warm_cache()
    lock = cpu.cache / "cpu_adam/lock"
    lock.touch()
    fix = shlex.join([DSDOCTOR, "fix", "--python", cpu.python, "--ops", "cpu_adam"])
    done = cpu.run(["sh", "-c", 'echo "$0" | script -qec "$1" /dev/null', answer, fix])
    assert "Apply it? [y/N]" in done.stdout and (done.returncode, lock.exists()) == (status, bool(status))


@thorough
def test_a_package_of_condas_is_changed_with_conda(old):
    conda = shutil.which("micromamba") or pytest.skip("needs micromamba")
    old.use_index(network=True)
    old.env["MAMBA_ROOT_PREFIX"], old.prefix = str(old.folder / "mamba"), old.folder / "env"
    old.write("../home/.condarc", "channels: [conda-forge]")
    old.must([conda, "create", "-qy", "-p", old.prefix, "python=3.10", "pydantic=2"], network=True)
    (old.prefix / "lib/python3.10/site-packages/stack.pth").write_text(str(old.site))
    old.python = str(old.prefix / "bin/python")
    old.script("micromamba", f'exec {conda} "$@"')
    old.put_first_on_path(old.folder / "bin")
    old.assert_job_fails(saying="FieldInfo")
    assert_cured(old, network=True)
    assert "conda" in str(old.fix("--dry-run", "--ops", "cpu_adam", network=True).findings[0]["fixes"][0])


@thorough
def test_an_older_launcher_on_the_cpu_without_numactl(cpu):
    cpu.make_writable(cpu.prefix)
    cpu.use_index(network=True)
    cpu.must([cpu.python, "-m", "pip", "install", "--no-deps", "deepspeed==0.15.4"], network=True)
    cpu.remove(*glob.glob("/usr/bin/numactl"))
    cpu.with_job(warm=False).assert_command_fails(TRAIN, saying="numactl")
    cpu.check().assert_blocked_by("accelerator.numactl-missing", "0.15.4")
    cpu.check_job(TRAIN).assert_blocked_by("accelerator.numactl-missing")
    cpu.fix("--yes", "--", *shlex.split(TRAIN)).assert_ready()
    cpu.must([*SOURCED, *shlex.split(TRAIN)], timeout=900)


@thorough
def test_a_release_whose_zero_cannot_gather_over_gloo(cpu):
    cpu.make_writable(cpu.prefix)
    cpu.use_index(network=True)
    cpu.must([cpu.python, "-m", "pip", "install", "--no-deps", "deepspeed==0.18.9"], network=True)
    optimizer = {"type": "AdamW", "params": {"torch_adam": True}}
    cpu.with_job(warm=False).write("ds.json", {**CONFIG, "optimizer": optimizer, "zero_optimization": {"stage": 2}})
    failed = cpu.run(["sh", "-c", f"{TRAIN} > job.log 2>&1"])
    assert failed.returncode and "deps.zero-on-gloo" in cpu.run([DSDOCTOR, "explain", "job.log"]).stdout
    cpu.check().assert_blocked_by("deps.zero-on-gloo", "0.18.9")
    cpu.fix("--yes", "--", *shlex.split(TRAIN), network=True).assert_ready()
    cpu.must(shlex.split(TRAIN), timeout=900)
