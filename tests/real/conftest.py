import functools
import os
import subprocess
from pathlib import Path

import pytest
import stacks
from lab import UNSHARE, Lab


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.real)


@functools.cache
def obstacle():
    if missing := [name for name in stacks.PARTS if not stacks.is_built(name)]:
        return f"run tests/stacks.py to build {', '.join(missing)}"
    trial = subprocess.run([*UNSHARE, "--net", "true"], capture_output=True, text=True)
    return trial.returncode and f"private namespaces are not allowed here: {trial.stderr.strip()}"


def lab_on(stack):
    @pytest.fixture
    def fixture(tmp_path):
        if reason := obstacle():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
        return Lab(stack, tmp_path)

    return fixture


cpu, cuda, old = lab_on("cpu"), lab_on("cuda"), lab_on("old")
