"""dsdoctor as a stranger gets it: from a wheel or a git URL, with pip, pipx or uv, and with a plugin."""

import glob
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import stacks
from lab import Result
from manual import EXAMPLES, PAGES, ROOT, blocks

import dsdoctor

thorough = pytest.mark.thorough
UV = Path(sys.executable).with_name("uv")
OLDEST, NEWEST = "python310", "python315"


def must(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, without what git ignores, as a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "--git-dir", folder / ".git", "--work-tree", ROOT, "-c", "user.name=t", "-c", "user.email=t@t"]
    must("git", "init", folder)
    must(*git, "add", "--all")
    must(*git, "commit", "--no-gpg-sign", "--message", "All")
    must("git", "-C", folder, "reset", "--hard")
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    must(UV, "build", "--out-dir", folder, repository)  # By way of the sdist, so that is tried too.
    return next(folder.glob("*.whl"))


def install(tool, python, source, folder):
    """The installed command. Its dependencies must all have wheels: a user may have no compiler."""
    python = stacks.ROOT / python / "bin/python"
    env = {**os.environ, "PIP_ONLY_BINARY": ":all:", "PIP_NO_BINARY": "dsdoctor"}
    if tool == "pip":
        must(python, "-m", "venv", folder)
        must(folder / "bin/pip", "install", source, env=env)
    elif tool == "pipx":
        env.update(PIPX_HOME=str(folder), PIPX_BIN_DIR=str(folder / "bin"), PIPX_MAN_DIR=str(folder / "man"))
        must(sys.executable, "-m", "pipx", "install", "--python", python, source, env=env)
    else:
        env.update(UV_TOOL_DIR=str(folder / "tools"), UV_TOOL_BIN_DIR=str(folder / "bin"))
        must(UV, "tool", "install", "--python", python, source, env=env)
    return folder / "bin/dsdoctor"


def test_the_wheel_claims_one_name_is_typed_and_has_every_source(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.partition("/")[0] for name in names} == {"dsdoctor", f"dsdoctor-{dsdoctor.__version__}.dist-info"}
    tracked = must("git", "-C", repository, "ls-files", "dsdoctor", "checks", "recipes").splitlines()
    assert {"dsdoctor/py.typed", *(f"dsdoctor/{name.removeprefix('dsdoctor/')}" for name in tracked)} <= names


IN_CI = [("pip", "wheel", NEWEST), ("uv", "git", OLDEST)]
WAYS = [
    (tool, kind, python) for tool in ("pip", "pipx", "uv") for kind in ("wheel", "git") for python in (OLDEST, NEWEST)
]


@pytest.mark.parametrize(
    ("tool", "kind", "python"), [pytest.param(*way, marks=[thorough] * (way not in IN_CI)) for way in WAYS]
)
def test_it_checks_a_job_without_its_checkout(cpu, wheel, repository, tool, kind, python):
    program = install(tool, python, wheel if kind == "wheel" else f"git+{repository.as_uri()}", cpu.folder / "tool")
    cpu.with_job().mount("-t", "tmpfs", "tmpfs", ROOT / "dsdoctor")
    cpu.write("train.sh", "deepspeed --num_gpus 2 train.py --deepspeed_config ds.json")
    cpu.write("pyproject.toml", '[tool.dsdoctor]\nscript = "train.sh"')
    cpu.write("job.log", "RuntimeError: Ninja is required to load C++ extensions")
    Result(cpu.run([program, "check", "--format", "json"])).assert_ready()
    assert "toolchain.ninja-missing" in cpu.run([program, "explain", "job.log"]).stdout
    assert "build-ops" in cpu.must([program, "completion", "bash"])
    for command in ([program], [program.resolve().with_name("python"), "-m", "dsdoctor"]):
        assert cpu.must([*command, "--version"]) == f"dsdoctor {dsdoctor.__version__}\n"


def test_a_plugin_adds_a_check_a_fix_and_a_symptom(cpu, wheel):
    program = install("uv", OLDEST, wheel, cpu.folder / "tool")
    plugin = shutil.copytree(EXAMPLES / "plugin", cpu.folder / "plugin")
    must(UV, "pip", "install", "--python", program.resolve().with_name("python"), plugin)
    cpu.env["TORCH_EXTENSIONS_DIR"] = str(cpu.folder / "archive/jit")
    job = ["--python", cpu.python, "--ops", "cpu_adam", "--format", "json"]
    found = Result(cpu.run([program, "check", "--only", "site", *job]))
    found.assert_blocked_by("site.cache-on-archive", "/archive/jit")
    Result(cpu.run([program, "fix", "--yes", *job])).assert_ready()
    assert "unset TORCH_EXTENSIONS_DIR" in (cpu.workdir / "dsdoctor.env").read_text()
    cpu.write("job.log", "archive-guard: refused to write /archive/jit/lock\n")
    explained = Result(cpu.run([program, "explain", "--format", "json", "job.log"]))
    explained.assert_blocked_by("site.cache-on-archive", "/archive/jit/lock")
    page = json.loads(cpu.must([program, "explain", "--format", "json", "site.cache-on-archive"]))
    assert page["checks"] == ["site.archive"]


def test_a_users_type_checker_sees_the_api_and_passes_the_plugin(wheel, tmp_path):
    python = install("uv", NEWEST, wheel, tmp_path / "tool").resolve().with_name("python")
    (tmp_path / "use.py").write_text("import dsdoctor\nstatus: str = dsdoctor.check().exit_status\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "--no-error-summary"]
    done = subprocess.run(
        [*mypy, "use.py", EXAMPLES / "plugin/site_checks.py"], cwd=tmp_path, capture_output=True, text=True
    )
    (complaint,) = done.stdout.splitlines()
    assert complaint.startswith("use.py:2") and 'has type "int"' in complaint


@thorough
def test_the_readmes_first_command_in_a_fresh_clone(cpu, repository):
    (command,) = [block for block in blocks(PAGES[0], "sh") if "-m venv" in block]
    must("git", "clone", repository, cpu.workdir)
    cpu.use_index(network=True)
    cpu.env["VIRTUAL_ENV"], cpu.unprivileged = str(cpu.prefix), True
    assert cpu.must(["sh", "-c", command], network=True).startswith("READY")


@thorough
def test_without_conda_it_fetches_its_own_reader_of_conda_forge(cpu, wheel):
    program = install("pipx", NEWEST, wheel, cpu.folder / "tool")
    cpu.remove(*glob.glob("/usr/include/libaio.h"), *glob.glob("/usr/lib/*/libaio.*"))
    cpu.use_index(network=True)
    fix = [program, "fix", "--yes", "--python", cpu.python, "--ops", "async_io", "--format", "json"]
    Result(cpu.run(fix, network=True)).assert_ready()
    assert list(cpu.home.glob(".local/share/dsdoctor/rattler/py_rattler-*"))
