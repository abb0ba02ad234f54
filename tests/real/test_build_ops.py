"""`build-ops` on real stacks: what it builds works in a real job, and what it cannot build is explained."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import stacks
from lab import DSDOCTOR, snapshot

from dsdoctor.probes.processors import features_here

CPU_ADAM = ("--ops", "cpu_adam")
TRAINING_OPS = ["cpu_adam", "fused_adam", "deepspeed_shm_comm"]


def take_away_the_toolchain(lab):
    lab.remove("/usr/bin/c++", "/usr/bin/g++", "/usr/bin/gcc")
    lab.env.update(PATH="/usr/bin:/bin", TORCH_EXTENSIONS_DIR="/proc/none")
    lab.remove(*Path("/usr/bin").glob("ninja"))


def sources(result):
    return {op["name"]: op["source"] for op in result.report["ops"]}


def test_two_ranks_train_with_no_toolchain_and_remove_restores_every_byte(cached):
    twin = cached.folder / "twin"
    subprocess.run(["cp", "-al", cached.site, twin], check=True)
    before = snapshot(cached.site)
    (cached.cache / "cpu_adam").mkdir(parents=True)
    (cached.cache / "cpu_adam/lock").touch()
    cached.env["PATH"] = "/usr/bin:/bin"
    result = cached.build_ops()
    result.assert_ready()
    assert sources(result) == dict.fromkeys(TRAINING_OPS, "op cache")
    assert result.op("cpu_adam")["state"] == "loaded, numbers match torch" and snapshot(twin) == before

    shutil.rmtree(cached.home / ".cache")
    take_away_the_toolchain(cached)
    del cached.env["PYTHONDONTWRITEBYTECODE"]
    cached.assert_job_works("train")
    checked = cached.check()
    checked.assert_ready()
    assert sources(checked) == dict.fromkeys(TRAINING_OPS, "prebuilt")
    cached.build_ops("--remove").assert_ready()
    assert snapshot(cached.site) == before


def test_one_op_is_removed_and_the_others_still_need_no_toolchain(cached):
    before = snapshot(cached.site)
    cached.build_ops().assert_ready()
    removed = cached.build_ops("--remove", "--ops", "fused_adam")
    removed.assert_ready()
    assert removed.report["facts"]["op_install"]["ops"] == ["fused_adam"]
    assert [op for op, source in sources(cached.check()).items() if source != "prebuilt"] == ["fused_adam"]
    take_away_the_toolchain(cached)
    cached.assert_job_works("step")
    cached.build_ops("--remove").assert_ready()
    assert snapshot(cached.site) == before


@pytest.mark.thorough
def test_wheel_from_a_read_only_environment_trains_in_a_fresh_venv(cached):
    cached.mount("--bind", "-o", "ro", cached.prefix, cached.prefix)
    refused = cached.build_ops()
    refused.assert_blocked_by("ops.install-not-writable", cached.site / "deepspeed")
    assert "--wheel" in refused.findings[0]["fixes"][0]["commands"][0]
    cached.python = str(cached.stack_python)
    result = cached.build_ops("--wheel", "我的 wheels", "--cpu", "native")
    result.assert_ready()
    wheel = Path(result.report["wheel"])
    assert wheel.name.startswith("deepspeed-0.20.4+torch2.13.0.cpu") and wheel.parent == cached.workdir / "我的 wheels"
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("/METADATA"))).decode()
    assert "\nRequires-Dist: torch==2.13.0\n" in metadata and "\nRequires-Dist: hjson\n" in metadata

    cached.use_own_deepspeed("fresh")
    for copied in cached.site.glob("deepspeed*"):
        shutil.rmtree(copied)
    cached.pip("install", "--no-compile", wheel)
    take_away_the_toolchain(cached)
    cached.must([cached.prefix / "bin/deepspeed", *cached.job("train")[3:]])


def test_wheel_from_an_editable_checkout(cached):
    checkout = cached.folder / "checkout"
    checkout.mkdir()
    (cached.site / "deepspeed").rename(checkout / "deepspeed")
    (checkout / "deepspeed/ops/csrc").rename(checkout / "csrc")
    (checkout / "deepspeed/ops/csrc").symlink_to("../../csrc")
    (cached.site / "editable.pth").write_text(str(checkout))
    before = snapshot(checkout)
    cached.build_ops(*CPU_ADAM).assert_blocked_by("ops.install-not-writable", checkout)
    with zipfile.ZipFile(cached.build_ops(*CPU_ADAM, "--wheel", ".", "--cpu", "native").report["wheel"]) as wheel:
        assert "deepspeed/ops/csrc/adam/cpu_adam.cpp" in wheel.namelist()
        assert "'cpu_adam': True" in wheel.read("deepspeed/git_version_info_installed.py").decode()
    assert snapshot(checkout) == before


def test_pip_uninstalls_all_that_was_added(cached):
    cached.build_ops().assert_ready()
    cached.pip("uninstall", "deepspeed")
    assert [path.name for path in cached.site.iterdir()] == ["stack.pth"]


def test_missing_header_is_found_before_anything_is_built(cpu):
    cpu.use_own_deepspeed()
    before = snapshot(cpu.site)
    cpu.remove(cpu.python_include() + "/Python.h")
    result = cpu.build_ops(*CPU_ADAM)
    result.assert_blocked_by("toolchain.python-headers-missing", "Python.h")
    assert result.report["log"] is None and snapshot(cpu.site) == before


@pytest.mark.thorough
def test_changed_header_misses_the_cache_and_its_error_is_shown_and_logged(cached):
    cached.append(cached.site / "deepspeed/ops/csrc/includes/simd.h", "int broken = undeclared;")
    cached.env.update(CXXFLAGS="-Wfatal-errors -DMIRROR_URL=https://me:hunter2-password@proxy.invalid")
    result = cached.build_ops(*CPU_ADAM)
    result.assert_blocked_by("ops.build-failed", "simd.h", "undeclared")
    log = Path(result.report["log"]).read_text()
    assert "cpu_adam_impl.cpp" in log and "proxy.invalid" in log and "hunter2" not in log + result.stdout


@pytest.mark.parametrize("change", ["header", "flag", "compiler", "damage"])
def test_cache_misses_when_the_binary_would_differ(cached, change):
    """A compiler that refuses real work shows each miss at once."""
    hidden = "-DOTHER" * (change == "compiler")
    cached.env["CXX"] = cached.script("g++", f'case "$*" in *" -c "*) exit 1;; esac; exec c++ {hidden} "$@"')
    if change == "header":
        assert sources(cached.build_ops(*CPU_ADAM)) == {"cpu_adam": "op cache"}
        cached.append(cached.site / "deepspeed/ops/csrc/includes/simd.h", "// patched")
    elif change == "flag":
        cached.env["CXXFLAGS"] = "-ffast-math"
    elif change == "damage":
        (library,) = cached.home.glob(".cache/dsdoctor/ops/cpu_adam-*/op.so")
        library.write_bytes(library.read_bytes().replace(b"DeepSpeed", b"DeepSpeeD"))
    assert sources(cached.build_ops(*CPU_ADAM)) == {"cpu_adam": "none"}


@pytest.mark.thorough
def test_eight_builds_at_once(cached):
    before = snapshot(cached.site)
    each = f"{DSDOCTOR} build-ops --python {cached.python} --ops"
    cached.must(["sh", "-c", f"echo {' '.join((TRAINING_OPS * 3)[:8])} | xargs -n1 -P8 {each}"])
    assert sources(cached.check()) == dict.fromkeys(TRAINING_OPS, "prebuilt")
    cached.build_ops("--remove").assert_ready()
    assert snapshot(cached.site) == before


def test_full_disk_changes_nothing(cached):
    disk, before = cached.folder / "disk", snapshot(cached.site)
    disk.mkdir()
    cached.mount("-t", "tmpfs", "-o", "size=64m", "tmpfs", disk)
    script = f"""
        cp -a {cached.prefix}/. {disk}; fallocate -l 300k {disk}/room; cat /dev/zero >{disk}/rest; rm {disk}/room
        {DSDOCTOR} build-ops --python {disk} --ops cpu_adam >report; cp -a {disk}/lib/*/site-packages after"""
    cached.must(["sh", "-c", script])
    assert "its disk is full" in (cached.workdir / "report").read_text()
    assert snapshot(cached.workdir / "after") == before


def test_kill_while_compiling_leaves_nothing(cpu):
    cpu.use_own_deepspeed()
    before = snapshot(cpu.site)
    script = f"""
        {DSDOCTOR} build-ops --python {cpu.python} --ops cpu_adam 2>progress &
        until grep -q compiling progress; do sleep 0.1; done; kill -9 $!; sleep 2; cat /proc/[0-9]*/cmdline"""
    assert "cc1plus" not in cpu.must(["sh", "-c", script]).replace(script, "")
    assert snapshot(cpu.site) == before and not list(cpu.tmp.iterdir()) and not list(cpu.home.glob(".cache/*/ops/*"))


def test_after_torch_is_upgraded_check_says_so_and_its_fix_repairs_every_op(cached):
    """The repair is served by the cache: what changes is the record, as if the ops came from torch 2.12."""
    cached.build_ops().assert_ready()
    record = cached.site / "deepspeed/git_version_info_installed.py"
    record.write_text(record.read_text().replace("'2.13'", "'2.12'"))
    cached.assert_job_fails(saying="PyTorch version mismatch")
    result = cached.check(*CPU_ADAM)
    result.assert_blocked_by("ops.built-for-other-torch", "2.12", "2.13")
    cached.assert_first_fix_works(result, *CPU_ADAM)
    assert sources(cached.check()) == dict.fromkeys(TRAINING_OPS, "prebuilt")


def test_cuda_torch_without_a_gpu_asks_which_machine_is_meant(cuda):
    cuda.use_own_deepspeed()
    del cuda.env["DS_ACCELERATOR"]
    result = cuda.build_ops(*CPU_ADAM)
    assert result.status == 2 and "--arch" in repr(result) and "DS_ACCELERATOR=cpu" in repr(result)


def test_arch_with_a_cpu_torch(cpu):
    cpu.use_own_deepspeed()
    cpu.build_ops(*CPU_ADAM, "--arch", "a100").assert_blocked_by("torch.cpu-only-build")


@pytest.mark.thorough
def test_build_for_gpus_on_a_node_that_has_none_and_drop_what_no_longer_fits(cached):
    """DeepSpeed moves from the CPU stack to the CUDA stack, with an op that only the cpu accelerator has."""
    cached.build_ops("--ops", "deepspeed_shm_comm").assert_ready()
    (cached.site / "stack.pth").write_text(str(stacks.site_packages("cuda")))
    cached.env["CUDA_HOME"] = str(stacks.TOOLKIT)
    result = cached.build_ops("--ops", "fused_adam", "--arch", "sm_90")
    result.assert_ready()
    assert result.op("fused_adam")["state"].startswith("built, not run") and "ops.prebuilt-dropped" in result.ids(
        "warn"
    )
    take_away_the_toolchain(cached)
    cached.env["DS_ACCELERATOR"] = "cuda"
    cached.assert_job_works("fused_adam")
    (op,) = cached.check("--ops", "fused_adam").report["facts"]["ops"]
    assert (op["source"], op["gpu_code"]) == ("prebuilt", ["compute_90", "sm_90"])


def test_2023_stack(old):
    old.use_own_deepspeed("my envs 环境")
    result = old.build_ops(*CPU_ADAM)
    result.assert_ready()
    assert sources(result) == {"cpu_adam": "lean build"} and result.report["facts"]["destination"]["cpu"] != "native"
    take_away_the_toolchain(old)
    old.assert_job_works("step")


@pytest.mark.thorough
@pytest.mark.skipif("avx512f" in features_here() or "avx2" not in features_here(), reason="needs AVX2 and no AVX-512")
def test_op_for_a_newer_processor_is_not_run_and_check_says_so_until_it_is_repaired(cached):
    result = cached.build_ops(*CPU_ADAM, "--cpu", "avx512")
    result.assert_ready()
    assert result.op("cpu_adam")["state"].startswith("built, not run: this processor lacks avx512f")
    cached.assert_job_fails("step")
    checked = cached.check(*CPU_ADAM)
    checked.assert_blocked_by("ops.illegal-instruction")
    cached.assert_first_fix_works(checked, *CPU_ADAM)
    cached.assert_job_works("step")


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("binding", "step"),
    [
        ('m.def("extra", [] { return torch::ones({2}); });', "compile"),
        ('m.def("extra", [](std::function<int()> f) { return f(); });', "verify"),
    ],
)
def test_lean_build_falls_back_to_stock(cpu, binding, step):
    cpu.use_own_deepspeed()
    source = cpu.site / "deepspeed/ops/csrc/lion/cpu_lion.cpp"
    source.write_text(source.read_text().replace("    m.def(", f"{binding}\n    m.def(", 1))
    op = cpu.build_ops("--ops", "cpu_lion").op("cpu_lion")
    assert op["source"] == "stock build" and op["state"].endswith(f"did not {step}")


@pytest.mark.thorough
def test_op_with_wrong_numbers_is_not_installed(cpu):
    cpu.use_own_deepspeed()
    source = cpu.site / "deepspeed/ops/csrc/includes/simd.h"
    source.write_text(source.read_text().replace("_sqrt_ps(x)", "_sqrt_ps(x + x)"))
    before = snapshot(cpu.site)
    cpu.build_ops(*CPU_ADAM).assert_blocked_by("ops.wrong-results", "AdamW")
    assert snapshot(cpu.site) == before


@pytest.mark.thorough
def test_all_says_what_it_left_out(cached):
    result = cached.build_ops("--ops", "all", timeout=900)
    result.assert_ready()
    assert result.op("deepspeed_ccl_comm")["state"] == "left out: ops.library-missing"
    assert "stock build" not in sources(result).values()
    assert result.op("reflow_cpu_lion")["state"].startswith("loaded, numbers match torch")
    listed = json.loads(cached.must([DSDOCTOR, "cache", "--format", "json"]))["entries"]
    assert {entry["op"] for entry in listed} == {op["name"] for op in result.report["ops"] if op["works"]}


@pytest.mark.thorough
def test_release_that_cannot_be_imported_without_a_gpu_builds_on_a_login_node(middle):
    middle.pip("install", "--no-deps", "deepspeed==0.16.9")
    del middle.env["DS_ACCELERATOR"], middle.env["TORCH_CUDA_ARCH_LIST"]
    result = middle.build_ops("--ops", "cpu_adam,fused_lamb", "--arch", "a100")
    result.assert_ready()
    assert sources(result) == {"cpu_adam": "lean build", "fused_lamb": "stock build"}
    assert result.op("cpu_adam")["state"].startswith("loaded, numbers match torch")
