"""dsdoctor's cache, deadlines and footprint, on a real stack."""

import json
import shutil
import sys

import pytest
from lab import DSDOCTOR, Result

CPU_ADAM = ("--ops", "cpu_adam")


def count_imports(lab):
    """Every real import of DeepSpeed adds a line to the file that this returns."""
    log = lab.folder / "imports"
    lab.append(lab.site / "deepspeed/__init__.py", f"open({str(log)!r}, 'a').write('imported\\n')")
    return lambda: len(log.read_text().splitlines())


def remove_header(lab):
    lab.must(["rm", lab.site / "torch/include/ATen/core/Tensor.h"])


def remove_what_the_wrapper_runs(lab):
    (lab.folder / "bin/real-g++").unlink()


def add_a_lock(lab):
    (lab.cache / "cpu_adam").mkdir(parents=True)
    (lab.cache / "cpu_adam/lock").touch()


CHANGES = {
    "deps.install-damaged": remove_header,
    "toolchain.cxx-missing": remove_what_the_wrapper_runs,
    "deps.package-missing": lambda lab: lab.pip("uninstall", "hjson"),
    "accelerator.invalid": lambda lab: lab.env.update(DS_ACCELERATOR="none"),
    "python.module-shadowed": lambda lab: (lab.workdir / "torch.py").touch(),
    "toolchain.ninja-missing": lambda lab: lab.script("ninja", "exit 1"),
    "ops.stale-lock": add_a_lock,
}


@pytest.mark.parametrize("cause", CHANGES)
def test_cache_never_hides_a_fault(cpu, cause):
    imports = count_imports(cpu)
    real = cpu.script("real-g++", 'exec /usr/bin/g++ "$@"')
    cpu.env["CXX"] = cpu.script("wrapped-g++", f'exec {real} "$@"')
    cpu.put_first_on_path(cpu.folder / "bin")
    cpu.check(*CPU_ADAM).assert_ready()
    cpu.check(*CPU_ADAM).assert_ready()
    assert imports() == 1
    CHANGES[cause](cpu)
    cpu.check(*CPU_ADAM).assert_blocked_by(cause)


@pytest.mark.thorough
def test_cache_misses_after_a_lower_limit_or_an_edit_of_a_pth_file(cpu):
    cpu.append(cpu.site / "mine.pth", "# nothing")
    cpu.check(*CPU_ADAM).assert_ready()
    cpu.wrapper = ["prlimit", f"--as={400 << 20}"]
    assert cpu.check(*CPU_ADAM).status != 0
    cpu.wrapper = []
    cpu.check(*CPU_ADAM).assert_ready()
    cpu.append(cpu.site / "mine.pth", "import sys; sys.modules['hjson'] = None")
    assert cpu.check(*CPU_ADAM).status == 1


def test_failures_are_not_cached_and_a_damaged_or_read_only_cache_changes_only_the_speed(cpu):
    imports = count_imports(cpu)
    healthy = cpu.check(*CPU_ADAM).findings[:-1]
    (entry,) = cpu.home.glob(".cache/dsdoctor/probes/*")
    assert entry.stat().st_mode & 0o077 == 0
    entry.write_bytes(entry.read_bytes().replace(b"0.20.4", b"0.20.5"))
    cpu.mount("--bind", "-o", "ro", cpu.home, cpu.home)
    assert cpu.check(*CPU_ADAM).findings[:-1] == healthy and imports() == 2
    cpu.setup.pop()
    cpu.env["CXX"] = "gone"
    assert [cpu.check(*CPU_ADAM).status for _ in range(2)] == [1, 1] and imports() == 4


def test_looking_changes_nothing(cuda):
    del cuda.env["TORCH_EXTENSIONS_DIR"], cuda.env["PYTHONDONTWRITEBYTECODE"]
    cuda.make_writable(cuda.prefix)
    cuda.check("--ops", "cpu_adam,fused_adam", "--no-cache").assert_ready()
    folders = (cuda.home, cuda.tmp, cuda.workdir, cuda.folder / "overlay0/upper")
    assert [path for folder in folders for path in folder.iterdir()] == []


def check_then_list_processes(lab, arguments, interrupt=""):
    """The result, and the processes that are left in our private PID namespace."""
    script = f"""
import json, os, signal, subprocess, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit it ignored.
check = subprocess.Popen({[DSDOCTOR, "check", "--format", "json", *arguments]!r})
if {interrupt!r}:
    while not os.path.exists("hanging"): time.sleep(0.1)
    check.send_signal(getattr(signal, {interrupt!r}))
status = check.wait()
time.sleep(1 if {interrupt!r} == "SIGKILL" else 0)
later = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) > os.getpid()]
commands = [open(f"/proc/{{pid}}/cmdline").read() for pid in later]
json.dump([command for command in commands if command], open("left.json", "w"))
raise SystemExit(status)
"""
    done = lab.run([sys.executable, "-c", script], timeout=90)
    assert json.loads((lab.workdir / "left.json").read_text()) == [] and not list(lab.tmp.iterdir())
    return Result(done)


HANG = "import ctypes, os; os.system('setsid sleep 1000 & touch hanging'); ctypes.PyDLL(None).sleep(1000)"


def test_hanging_import_ends_at_its_deadline(cpu):
    cpu.append(cpu.site / "deepspeed/__init__.py", HANG)
    result = check_then_list_processes(cpu, ["--timeout", "12"])
    assert (result.status, result.ids("unknown")) == (3, ["deps.import-hangs"]), result
    assert "deepspeed/__init__.py:" in result.findings[0]["summary"]


def test_hanging_nvcc_ends_at_its_deadline(cuda):
    nvcc = cuda.script("nvcc", "trap '' TERM INT; sleep 1000")
    cuda.env["CUDA_HOME"] = str(cuda.folder)
    result = check_then_list_processes(cuda, ["--ops", "fused_adam", "--timeout", "15"])
    assert (result.status, result.ids("unknown")) == (3, ["toolchain.hangs"]), result
    assert nvcc in result.findings[0]["summary"]


@pytest.mark.parametrize("signal", ["SIGINT", "SIGKILL"])
def test_ending_dsdoctor_ends_its_probes(cpu, signal):
    cpu.append(cpu.site / "deepspeed/__init__.py", HANG)
    assert check_then_list_processes(cpu, [], interrupt=signal).status == {"SIGINT": 130, "SIGKILL": 247}[signal]


def test_no_secret_reaches_a_report_or_the_cache(cpu):
    secrets = ["hunter2-password", "plain-value-of-a-key", "hf_" + "a1B2" * 9]
    cpu.env.update(NCCL_PROXY=f"https://me:{secrets[0]}@proxy.invalid", WANDB_API_KEY=secrets[1], DS_NOTE=secrets[2])
    printed = cpu.check(*CPU_ADAM).stdout
    cpu.append(cpu.site / "deepspeed/__init__.py", "import os; raise RuntimeError(sorted(os.environ.values()))")
    for format in ("text", "json", "markdown"):
        printed += cpu.run([DSDOCTOR, "check", "-v", "--format", format]).stdout
    (entry,) = cpu.home.glob(".cache/dsdoctor/probes/*")
    assert "proxy.invalid" in printed and not [secret for secret in secrets if secret in printed + entry.read_text()]


def test_leftovers_in_dev_shm(cpu):
    cpu.warm_cache()
    cpu.mount("-t", "tmpfs", "-o", "size=512m", "tmpfs", "/dev/shm")
    script = (
        "fallocate -l 300m /dev/shm/nccl-dead; fallocate -l 100m /dev/shm/nccl-live; sleep 60 </dev/shm/nccl-live &"
    )
    result = Result(cpu.run(["sh", "-c", f"{script} {DSDOCTOR} check --format json"]))
    leftovers = next(each for each in result.findings if each["id"] == "system.shm-leftovers")
    assert result.status == 0 and leftovers["fixes"][0]["commands"] == ["rm -- /dev/shm/nccl-dead"]


def test_python_api_never_imports_the_patient_and_stays_small(cpu):
    code = (
        "import dsdoctor, resource, sys; report = dsdoctor.check(raise_on_blocked=True)\n"
        "print(report.facts.torch.version, 'torch' in sys.modules, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    version, imported, kilobytes = cpu.must([sys.executable, "-c", code]).split()
    assert version.startswith("2.13.0") and imported == "False" and int(kilobytes) < 60_000


def test_check_compiles_nothing_for_a_source_checkout(older):
    """Its top-level op_builder is the copy that the accelerator serves."""
    checkout = older.folder / "checkout"
    shutil.copytree(older.site / "deepspeed", checkout / "deepspeed")
    for name in ("op_builder", "csrc"):
        (checkout / "deepspeed/ops" / name).rename(checkout / name)
        (checkout / "deepspeed/ops" / name).symlink_to(f"../../{name}")
    record = checkout / "deepspeed/git_version_info_installed.py"
    record.write_text(record.read_text().replace("True", "False"))
    older.env["PYTHONPATH"] = str(checkout)
    served = "from deepspeed.accelerator import get_accelerator as a; print(a().op_builder_dir())"
    assert older.must([older.python, "-c", served]).split()[-1] == "op_builder.cpu"
    result = older.with_job(warm=False).check("--config", "ds.json")
    assert result.op("cpu_adam")["state"] == "should build" and not older.cache.exists()
