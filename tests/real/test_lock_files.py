"""`check` judges the environment of a uv, Poetry or pixi project, and advises that tool's command."""

import functools
import os
import shlex
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import stacks
import thin_index
from killing import UV
from lab import DSDOCTOR, Result
from packaging.utils import canonicalize_name
from tiny_venv import write_wheel

pytestmark = pytest.mark.thorough
PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = f"""
[project]
name = "My.Job"
version = "1"
requires-python = "=={PYTHON}.*"
dependencies = ["torch", "setuptools"]
"""
SETTINGS = {
    "uv": '[[tool.uv.index]]\nurl = "{index}"\ndefault = true',
    "poetry": '[tool.poetry]\npackage-mode = false\n[[tool.poetry.source]]\nname = "local"\nurl = "{index}"',
    "pixi": '[tool.pixi.workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
    'conda-pypi-map = {{conda-forge = "names.json"}}\n'
    '[tool.pixi.pypi-options]\nindex-url = "{index}"',
}


@pytest.fixture
def index(cpu, tmp_path):
    thin_index.build(tmp_path / "wheels")
    write_wheel(tmp_path / "wheels", "colorama-1.0", [], ["colorama.py"])  # A lock file covers Windows too.
    for wheel in (tmp_path / "wheels").glob("*.whl"):
        page = tmp_path / "simple" / canonicalize_name(wheel.name.partition("-")[0])
        page.mkdir(parents=True, exist_ok=True)
        wheel.rename(page / wheel.name)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "simple")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("kind", ["uv", "poetry", "poetry-in-project", "pixi"])
def test_a_fault_is_fixed_through_the_tool_and_stays_fixed(cpu, index, kind):
    tool = kind.partition("-")[0]
    cpu.use_index(network=True)
    cpu.script(tool, f'exec {UV if tool == "uv" else stacks.ROOT / "lock-tools/bin" / tool} "$@"')
    base_python = os.path.dirname(os.path.realpath(cpu.python))
    cpu.env.update(
        PATH=f"{cpu.folder}/bin:{base_python}:/usr/bin:/bin", PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring"
    )
    cpu.env["PYTHONDONTWRITEBYTECODE"] = ""
    if kind == "poetry-in-project":
        cpu.write("poetry.toml", "[virtualenvs]\nin-project = true\n")
    cpu.write("pyproject.toml", PROJECT + SETTINGS[tool].format(index=index))
    cpu.write("names.json", {})  # Without it, pixi asks its makers' server for conda's names of PyPI's packages.
    cpu.write("train.py", "import deepspeed\n")
    cpu.must([tool, "sync" if tool == "uv" else "install"], network=True)
    job = [tool, "run", "python", "train.py"]
    prefix = cpu.must([tool, "run", "python", "-c", "import sys; print(sys.prefix)"], network=True).strip()

    def assert_fixed_by_the_advice(cause):
        assert cpu.run(job, network=True).returncode
        result = cpu.check_job(shlex.join(job))
        assert (result.report["facts"]["python"]["prefix"], result.ids("fail")) == (prefix, [cause]), result
        refused = Result(cpu.run([DSDOCTOR, "fix", "--yes", "--format", "json", "--", *job], network=True))
        assert refused.status == 1 and "done" not in [step["outcome"] for step in refused.report["steps"]]
        fix = result.findings[0]["fixes"][0]
        assert f"{tool}.lock" in fix["title"]
        cpu.must(["bash", "-ec", "\n".join(fix["commands"])], network=True)
        cpu.must(job, network=True)

    assert_fixed_by_the_advice("deps.deepspeed-missing")
    os.remove(f"{prefix}/lib/python{PYTHON}/site-packages/pydantic/fields.py")
    assert_fixed_by_the_advice("deps.install-damaged")
    cpu.check_job(shlex.join(job)).assert_ready()
