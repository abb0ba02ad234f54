import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import dsdoctor.checks
import pytest
from machines import builtin_registry, report_on
from packaging.requirements import Requirement

from dsdoctor.actions import Packages
from dsdoctor.commands.explain.page import page_of
from dsdoctor.engine.advice import fixes_of
from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import Place
from dsdoctor.facts.software import EnvironmentKind
from dsdoctor.knowledge.deepspeed import LATEST_PATCHES, incompatibilities
from dsdoctor.logs.clues import situation_in
from dsdoctor.situation import Situation, situation_of

RECIPES = builtin_registry().recipes
HOSTILE = "/a b/$(touch pwned)'\"`touch pwned`;touch pwned"
NOT_SHELL = re.compile(r"(resources|volumes|volumeMounts|securityContext|shm_size):|\"|parser\.add_argument|torch\.")
WRONG_ADVICE = re.compile(
    r"allow-unsupported-compiler|DS_SKIP_CUDA_CHECK|chmod|NCCL_(SHM|IB)_DISABLE|CUDA_HOME=\S*\$CUDA_HOME|DS_BUILD_OPS=0"
    r"|nvidia-cuda-nvcc-cu1[12]|install six|triton==1\.0|LD_LIBRARY_PATH=\S*cuda|sudo .*pip|install dsdoctor"
)


def fixes(id, situation):
    return fixes_of(RECIPES[id], situation)


def situations():
    details = Details(variable="TORCH_EXTENSIONS_DIR", package="torchvision", module="torch", lock="/cache/lock")
    usual = replace(situation_of(report_on().facts, "/data"), details=details, ops=("fused_adam",))
    yield usual
    yield Situation(details=details, ops=("cpu_adam",), versions={"torch": "2.6.0"})
    for place in Place:
        conda = {"conda": "/opt/conda/bin/conda", "python_kind": EnvironmentKind.CONDA}
        yield replace(usual, places=(place,), package_manager="dnf", **conda)
    texts = ("path", "file", "folder", "lock", "home", "library", "tool", "root", "host", "script", "add_folder")
    details = replace(details, files=(HOSTILE,), drop_folders=(HOSTILE,), **dict.fromkeys(texts, HOSTILE))
    paths = dict.fromkeys(("python", "prefix", "site_packages", "data_dir", "conda"), HOSTILE)
    yield replace(usual, details=details, job_options=("--script", HOSTILE), **paths)


def test_every_problem_has_a_recipe_and_a_check_or_symptom_that_declares_it():
    declared = {id for check in builtin_registry().checks for id in check.problems}
    declared |= {each.id for each in builtin_registry().symptoms if not each.id.startswith("log.")}
    declared |= {"dsdoctor.plugin-broken", "install.not-done"}
    source = "".join(path.read_text() for path in Path(dsdoctor.checks.__file__).parent.rglob("*.py"))
    reported = set(re.findall(r'(?:fail|warn|unknown|problem)\(\s*(?:[\w.() <]+,\s*)?"([a-z]+\.[a-z0-9-]+)"', source))
    assert not declared - set(RECIPES), "add a @recipe for each of these ids in recipes/"
    assert not set(RECIPES) - declared, "no check or symptom declares these ids"
    assert not reported - declared, "list these ids in the @check(...) that reports them"
    assert len(reported) > 50


@pytest.mark.parametrize("id", RECIPES)
def test_fixes_are_commands_ready_to_paste(id):
    assert RECIPES[id].explanation.endswith(".")
    commands = set()
    for situation in situations():
        given = fixes(id, situation)
        assert given and all(fix.title and fix.commands for fix in given)
        assert all(fix.actions for fix in given if fix.safety != "manual"), "`dsdoctor fix` could not apply it"
        assert all(fix.safety == "manual" for fix in given if "sudo " in " ".join(fix.commands))
        commands.update(command for fix in given for command in fix.commands if not NOT_SHELL.match(command))
    script = "\n".join(commands)
    assert not WRONG_ADVICE.search(script)
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for command in commands:
        # Inside quotes, the whole of the hostile path is one word's text.
        assert "touch pwned" not in command.replace(shlex.quote(HOSTILE)[1:-1], "").replace(
            shlex.quote(HOSTILE.rpartition("/")[2])[1:-1], ""
        )


def test_a_uv_environment_without_pip_gets_uv_commands():
    (fix,) = fixes("deps.deepspeed-missing", Situation(python="/e/python", uv="/bin/uv", versions={"torch": "1.13.1"}))
    assert fix.commands == ("/bin/uv pip install --python /e/python 'deepspeed>=0.9.2'",)


def test_a_system_python_is_never_ours_to_change_outside_a_container():
    system = Situation(python_kind=EnvironmentKind.SYSTEM, versions={"pip": "25"})
    safeties = [
        fixes("deps.deepspeed-missing", replace(system, places=places))[0].safety for places in ((), (Place.DOCKER,))
    ]
    assert safeties == ["manual", "confirm"]
    assert list(package_changes(replace(system, torch_cuda="12.4"))) == []


@pytest.mark.parametrize("id", RECIPES)
def test_a_value_that_a_log_lacks_leaves_no_hole(id):
    for values in [each.values for each in builtin_registry().symptoms if each.id == id] or [{}]:
        given = fixes(id, situation_in({}, values))
        said = "\n".join(line for fix in given for line in (fix.title, *fix.commands))
        assert given and not re.search(
            r"''(\s|$)|\S  \S|[=<-]$|==[.']|export =| $", re.sub(" --$", "", said, flags=re.M), re.M
        ), said


def package_changes(situation):
    """Each problem id, with each change to Python packages that `dsdoctor fix` would make for it."""
    for id in RECIPES:
        for fix in fixes(id, situation):
            yield from ((id, action) for action in fix.actions if isinstance(action, Packages))


@pytest.mark.parametrize(
    "versions",
    [
        {"python": "3.10.4", "torch": "1.13.1", "deepspeed": "0.19.0"},
        {"python": "3.8.10", "torch": "2.4.1", "deepspeed": "0.19.4"},
        {"python": "3.14.0", "torch": "2.9.1", "deepspeed": "0.16.9"},
    ],
)
def test_a_deepspeed_that_is_advised_exists_and_runs_here(versions):
    situation = Situation(details=Details(at_import=True), versions={"pip": "25", **versions})
    advised = {
        (id, text) for id, change in package_changes(situation) for text in change.install if "deepspeed>" in text
    }
    assert "deps.deepspeed-missing" in dict(advised)
    for id, text in advised:
        newest = next(Requirement(text).specifier.filter(LATEST_PATCHES), None)
        assert newest, (id, text)
        assert not any(incompatibilities(newest, name, versions[name]) for name in ("torch", "python")), (id, text)


@pytest.mark.parametrize(
    ("id", "said"),
    [
        ("deps.triton-cache-on-nfs", "export TRITON_CACHE_DIR="),
        ("ops.stale-lock", "-name lock -delete"),
        ("launch.flag-after-script", "--master_port 29501 train.py"),
    ],
)
def test_a_page_has_a_true_fix_without_a_findings_values(id, said):
    assert said in page_of(id, builtin_registry()).fixes[0].commands[-1]
