"""The completion scripts, in the real shells."""

import os
import shlex
import shutil
import subprocess

import pytest
from lab import DSDOCTOR

IN_BASH = """
eval "$(dsdoctor completion bash)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$(complete -p dsdoctor | sed 's/.*-F \\([^ ]*\\).*/\\1/')"
printf '%s\\n' "${COMPREPLY[@]}"
"""
CASES = [
    ("dsdoctor bu", ["build-ops"]),
    ("dsdoctor check --dee", ["--deep"]),
    ("dsdoctor check --format j", ["json", "junit"]),
    ("dsdoctor build-ops --ops fused_ad", ["fused_adam"]),
    ("dsdoctor check --config ds", ["ds.json"]),
    ("dsdoctor explain job", ["job.log"]),
]


@pytest.mark.parametrize("shell", ["bash", "fish"])
@pytest.mark.parametrize(("typed", "offered"), CASES)
def test_what_is_offered(tmp_path, shell, typed, offered):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    for name in ("ds.json", "job.log"):
        (tmp_path / name).touch()
    command = {
        "bash": ["bash", "-c", IN_BASH, "-", *typed.split()],
        "fish": ["fish", "-c", f"dsdoctor completion fish | source; complete -C {shlex.quote(typed)}"],
    }[shell]
    env = {"PATH": f"{os.path.dirname(DSDOCTOR)}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    said = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert sorted(line.partition("\t")[0] for line in said.splitlines()) == offered
