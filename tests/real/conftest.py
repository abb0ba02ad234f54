import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import stacks
from lab import UNSHARE, Lab
from rig import PROGRAMS, Rig


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.real)


@functools.cache
def obstacle(stack):
    needed = [name for name in stacks.PARTS if name not in stacks.ONLY_FOR_THOROUGH_TESTS]
    if missing := [name for name in (*needed, stack) if not stacks.is_built(name)]:
        return f"run tests/support/stacks.py to build {', '.join(missing)}"
    trial = subprocess.run([*UNSHARE, "--net", "true"], capture_output=True, text=True)
    return trial.returncode and f"private namespaces are not allowed here: {trial.stderr.strip()}"


def lab_on(stack):
    @pytest.fixture
    def fixture(tmp_path):
        if reason := obstacle(stack):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        return Lab(stack, tmp_path)

    return fixture


cpu, cuda, hf, middle, old, older = map(lab_on, ("cpu", "cuda", "hf", "middle", "old", "older"))


@pytest.fixture
def rig(cpu, request):
    if not (PROGRAMS / "usr/sbin/sshd").exists() or os.geteuid():
        pytest.skip("sshd and Slurm need root, and Debian's packages")
    return Rig(cpu, getattr(request, "param", 3))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """Gives a folder that all workers share. The first to ask for it builds it."""
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent

    def get(name, build):
        with open(base / f"{name}.lock", "a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.path.getsize(lock.name):
                shutil.rmtree(base / name, ignore_errors=True)
                build(base / name)
                lock.write("built")
        return base / name

    return get


@pytest.fixture
def cached(cpu, shared_folder, tmp_path_factory):
    """A DeepSpeed of its own, and an op cache that another venv has filled with the ops of training."""

    def fill(folder):
        first = Lab("cpu", tmp_path_factory.mktemp("first"))
        first.use_own_deepspeed()
        first.build_ops().assert_ready()
        (first.home / ".cache").rename(folder)

    shutil.copytree(shared_folder("op-cache", fill), cpu.home / ".cache")
    cpu.use_own_deepspeed()
    return cpu
