"""`dsdoctor install`, from this machine's package index."""

import os
import re
import shlex
from pathlib import Path

import pytest
import stacks
from jobs import TRAIN
from lab import DSDOCTOR, SOURCED, Result

thorough = pytest.mark.thorough


@pytest.fixture
def lab(cpu):
    """An empty folder, with no torch on PATH. Downloads are cached where this machine's user has them."""
    cpu.use_index(network=True)
    cache = Path.home() / ".cache"
    cpu.env.update(PATH="/usr/bin:/bin", UV_CACHE_DIR=str(cache / "uv"), PIP_CACHE_DIR=str(cache / "pip"))
    cpu.env["DSDOCTOR_CACHE_DIR"] = str(cpu.folder / "our-cache")
    cpu.base_python, cpu.python = os.path.realpath(cpu.python), str(cpu.workdir / "环境/bin/python")
    cpu.wrapper = SOURCED
    return cpu


def with_uv(lab):
    lab.script("uv", f'exec {Path(DSDOCTOR).with_name("uv")} "$@"')
    lab.put_first_on_path(lab.folder / "bin")


def install(lab, *arguments, network=True, base=True):
    options = ["--venv", "环境", "--yes", "--format", "json", *["--python", lab.base_python] * base]
    return Result(lab.run([DSDOCTOR, "install", *options, *arguments], timeout=1500, network=network))


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=thorough)])
def test_from_an_empty_folder_to_a_job_that_trains(lab, installer):
    if installer == "uv":
        with_uv(lab)
    request = ("--torch", "2.13.0", "--ops", "cpu_adam")
    result = install(lab, *request)
    result.assert_ready()
    assert result.report["facts"]["smoke"]["ranks"] == 2
    lab.with_job(warm=False).must(shlex.split(TRAIN))
    assert not list(lab.cache.glob("*/*.so"))
    if installer == "pip":
        again = install(lab, *request)
        assert (again.status, again.report["steps"]) == (0, [])
    (notes,) = (venv / "notes.txt" for venv in lab.workdir.iterdir() if (venv / "pyvenv.cfg").exists())
    notes.touch()
    assert lab.undo().returncode == 1
    notes.unlink()
    assert lab.undo().returncode == 0
    assert sorted(path.name for path in lab.workdir.iterdir()) == ["ds.json", "train.py"]


def test_without_a_network_nothing_is_left(lab):
    with_uv(lab)
    lab.env.update(UV_CACHE_DIR=str(lab.folder / "uv"), UV_HTTP_RETRIES="0")
    result = install(lab, "--torch", "2.13.0", network=False)
    assert result.status == 1 and "cannot be reached" in result.findings[0]["summary"]
    assert not list(lab.workdir.iterdir())


@thorough
def test_on_a_full_disk_nothing_is_left(lab):
    with_uv(lab)
    lab.mount("-t", "tmpfs", "-o", "size=30m", "tmpfs", lab.workdir)
    lab.wrapper = ["sh", "-c", '"$@"; status=$?; ls -A | sed "s/^/LEFT /" >&2; exit $status', "-"]
    result = install(lab, "--torch", "2.13.0")
    assert (
        result.status == 1 and "the disk is full" in result.report["steps"][0]["reason"] and "LEFT" not in result.stderr
    )


@thorough
def test_the_2023_stack_on_a_python_that_it_fetches(lab):
    with_uv(lab)
    lab.env["PATH"] += f":{os.path.dirname(lab.base_python)}"
    install(lab, "--torch", "1.13.1", "--deepspeed", "0.9.2", "--ops", "cpu_adam", base=False).assert_ready()
    lab.assert_job_works("step")


@thorough
@pytest.mark.parametrize(("torch", "cuda"), [("2.6.0", "12.4"), ("2.14.1", "13.0")])
def test_cuda_with_the_machines_own_toolkit_hidden(lab, torch, cuda):
    with_uv(lab)
    lab.mount("-t", "tmpfs", "tmpfs", "/usr/local")
    result = install(lab, "--torch", torch, "--cuda", cuda, "--arch", "9.0", "--ops", "fused_adam")
    result.assert_ready()
    assert (result.report["facts"]["torch"]["cuda"], result.op("fused_adam")["source"]) == (cuda, "prebuilt")
    lab.assert_job_works("fused_adam")


@thorough
@pytest.mark.parametrize(
    ("machine", "keeps_triton"), [(("--accelerator", "cpu"), False), (("--cuda", "12.4", "--arch", "9.0"), True)]
)
def test_a_pinned_deepspeed_that_triton_stops_without_a_gpu(lab, machine, keeps_triton):
    with_uv(lab)
    result = install(lab, "--torch", "2.6.0", "--deepspeed", "0.16.3", *machine)
    result.assert_ready()
    assert result.report["facts"]["deepspeed"]["version"] == "0.16.3"
    assert bool(list(lab.workdir.glob("环境/lib/*/site-packages/triton-*"))) == keeps_triton


@thorough
@pytest.mark.parametrize(("torch", "deepspeed", "cuda"), [("2.1.2", "0.12.6", "12.1"), ("2.5.1", "0.14.5", "12.4")])
def test_an_older_pair_for_gpus_beside_a_toolkit_of_another_cuda(lab, torch, deepspeed, cuda):
    with_uv(lab)
    lab.env["CUDA_HOME"] = str(stacks.TOOLKIT)
    pins = ("--torch", torch, "--deepspeed", deepspeed, "--cuda", cuda, "--arch", "a100")
    result = install(lab, *pins, "--ops", "fused_adam")
    result.assert_ready()
    assert (result.report["steps"][-1]["title"], result.op("fused_adam")["source"]) == ("Build the ops", "prebuilt")
    lab.assert_job_works("fused_adam")
    if deepspeed == "0.12.6":
        lab.assert_job_fails(saying="cuda_fp16.h")
        lab.check("--ops", "cpu_adam").assert_blocked_by("accelerator.no-gpu")
        install(lab, *pins, "--ops", "cpu_adam").assert_ready()
        lab.assert_job_fails("step", saying="cublas")
        lab.check("--ops", "cpu_adam").assert_blocked_by("accelerator.no-gpu", "prebuilt")
        lab.env["DS_ACCELERATOR"] = "cuda"
        lab.assert_job_fails("fused_adam", saying="RecursionError")
        lab.check("--ops", "fused_adam").assert_blocked_by("accelerator.invalid")


@thorough
def test_a_fault_that_only_smoke_meets_is_cured_too(lab):
    with_uv(lab)
    lab.script("numactl", "exit 1")
    result = install(lab, "--torch", "2.3.1", "--deepspeed", "0.14.2", "--accelerator", "cpu", "--ops", "cpu_adam")
    result.assert_ready()
    assert result.report["facts"]["smoke"]["ranks"] == 2
    assert "LOCAL_SIZE" in (lab.workdir / "dsdoctor.env").read_text()


@thorough
@pytest.mark.parametrize("kind", ["sh", "requirements"])
def test_an_emitted_plan_gives_a_job_that_trains(lab, kind):
    lab.env.update(PYTHON=lab.base_python, PIP_RETRIES="0")
    lab.write("plan", lab.must([DSDOCTOR, "install", "--emit", kind, "--venv", "环境", "--torch", "2.13.0"]))
    steps = {"sh": "sh plan", "requirements": '"$PYTHON" -m venv 环境 && 环境/bin/pip install -r plan'}[kind]
    lab.must(["sh", "-c", steps], timeout=1500, network=True)
    lab.put_first_on_path(lab.workdir / "环境/bin")
    lab.with_job(warm=False).must(shlex.split(TRAIN), timeout=1500)


@thorough
def test_emitted_plans_for_gpus_run_over_an_earlier_install_with_no_gpu_in_sight(lab):
    lab.env.update(PYTHON=lab.base_python, PIP_RETRIES="0", CUDA_HOME=str(stacks.TOOLKITS["middle"]))
    pins = ("--venv", "环境", "--torch", "2.6.0", "--deepspeed", "0.16.3", "--cuda", "12.4", "--arch", "a100")

    def emitted(kind, *ops):
        return lab.must([DSDOCTOR, "install", "--emit", kind, *pins, *ops])

    def built_by(script):
        lab.must(["sh", "-ec", script], timeout=1500, network=True)
        return {each.name.split("_op.")[0] for each in lab.workdir.glob("环境/lib/*/*/deepspeed/ops/**/*.so")}

    assert not built_by(emitted("sh"))
    assert not built_by(f"环境/bin/pip uninstall -y deepspeed\n{emitted('sh')}")
    assert built_by(emitted("sh", "--ops", "fused_adam")) == {"fused_adam"}
    afterwards = re.findall(r"^#   (.*)", emitted("requirements", "--ops", "fused_lamb"), re.MULTILINE)
    assert built_by("\n".join([". 环境/bin/activate", *afterwards])) == {"fused_lamb"}
