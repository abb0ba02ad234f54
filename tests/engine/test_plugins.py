"""What a plugin can do, and that a broken one neither ends a run nor blocks a job."""

import json
import os
import sys

import pytest
from machines import builtin_registry, problems, report_on
from manual import EXAMPLES

import dsdoctor
from dsdoctor.cli import main
from dsdoctor.plugins import Registry
from dsdoctor.probing.site import Site

IMPORTS = """\
import pathlib, sys
from dsdoctor.actions import *
from dsdoctor.findings import *
from dsdoctor.plugins import *
from dsdoctor.symptoms import symptom
"""
A_WARNING = "@check('site.x', 'site.y')\ndef x(): yield warn('site.y', 'Take care.', values={'name': 'N'})\n"
BROKEN = {"dsdoctor.plugin-broken": "warn"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module under the entry-point group, as pip would."""

    def install(source, module="site_plugin"):
        (tmp_path / "site_plugin.py").write_text(IMPORTS + source)
        record = tmp_path / "site_plugin-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text("Name: site-plugin\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[dsdoctor.plugins]\nsite = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)

    builtin_registry()  # It is cached for other tests, so it must not see the plugin.
    monkeypatch.chdir(tmp_path)
    yield install
    for name in ("site_plugin", "site_checks"):
        sys.modules.pop(name, None)


@pytest.fixture
def judged_with(install):
    """The report on a healthy recorded machine, from the plugin's checks alone."""

    def judged_with(source, **options):
        install(source)
        registry = Registry()
        registry.add("site_plugin")
        registry.checks += builtin_registry().with_checks(lambda check: check.name == "system.shm").checks
        report = report_on(registry=registry, **options)
        json.dumps(report.to_json())
        return report

    return judged_with


def test_a_check_reads_any_variable_and_the_report_does_not_list_it(install):
    install("@check('site.x')\ndef x(variables): yield ok(f\"{len(variables['SITE_PROJECT'])} letters\")")
    report = dsdoctor.check(python=sys.executable, only="site", env={**os.environ, "SITE_PROJECT": "moonshot"})
    assert [finding.summary for finding in report.findings] == ["8 letters"]
    document = json.dumps(report.to_json())
    assert "SITE_PROJECT" not in document and "moonshot" not in document


def test_a_probe_runs_in_the_target_and_broken_probes_only_warn(install, tmp_path, monkeypatch):
    bodies = {
        "works": "print('noise'); return [sys.executable, os.getpid(), os.getcwd(), os.environ['SITE_PROJECT']]",
        "raises": "1 / 0",
        "exits": "sys.exit(0)",
        "dies": "os._exit(1)",
        "hangs": "time.sleep(600)",
        "returns_a_set": "return {1}",
    }
    source = "@check('site.x')\ndef x(probes): yield ok(probes['works'][3])\n"
    for name, body in bodies.items():
        path = tmp_path / f"probe_{name}.py"
        path.write_text(f"import os, sys, time\ndef run(): {body}")
        source += f"{name} = probe({name!r}, {str(path)!r})\n"
    install(source)
    start = Site.start

    def start_with_a_short_deadline(site, python, request, env, workdir, timeout, *listeners):
        """Only for the probe that hangs: on a busy machine, the others would miss it too."""
        if request.get("name") == "hangs":
            timeout = 0.5
        return start(site, python, request, env, workdir, timeout, *listeners)

    monkeypatch.setattr(Site, "start", start_with_a_short_deadline)
    env = {**os.environ, "SITE_PROJECT": "moonshot"}
    report = dsdoctor.check(python=sys.executable, only="site,python.probes", env=env)

    assert list(report.facts.probes) == ["works"]
    python, process, folder, _ = report.facts.probes["works"]
    assert (python, folder) == (sys.executable, str(tmp_path)) and process != os.getpid()
    assert report.findings[-1].summary == "moonshot"
    assert len(report.facts.interruptions) == 5
    assert (problems(report), report.exit_status) == ({"dsdoctor.probe-failed": "warn"}, 0)


@pytest.mark.parametrize(
    "source",
    ["x = check(7)(lambda: [])", "x = recipe(['site.y'])(lambda situation: [])", "x = probe('site.x', 'absent.py')"],
)
def test_a_wrong_declaration_only_warns(judged_with, source):
    assert problems(judged_with(source)) == BROKEN


@pytest.mark.parametrize(
    "body",
    [
        "1 / 0",
        "sys.exit(0)",
        "return 7",
        "return fail('site.y', 'No.')",
        "yield 'text'",
        "yield fail('site.y', 7)",
        "yield Finding('site.y', 'fail', 'No.')",
        "yield fail('site.y', 'No.', [7])",
        "yield fail('site.y', 'No.', at=Location(pathlib.Path('train.sh')))",
        "yield fail('site.y', 'No.', details=Details(files=7))",
        "yield fail('site.y', 'No.'); 1 / 0",
    ],
)
def test_a_broken_check_only_warns(judged_with, body):
    report = judged_with(f"@check('site.x', 'site.y')\ndef x(): {body}")
    assert (problems(report), report.exit_status) == (BROKEN, 0)


def test_a_broken_check_is_reported_when_only_it_was_asked_for(judged_with):
    assert problems(judged_with("@check('site.x')\ndef x(): 1 / 0", only=["site"])) == BROKEN


@pytest.mark.parametrize(
    "body",
    [
        "1 / 0",
        "sys.exit(0)",
        "return 7",
        "yield 'text'",
        "yield safe('Title', 7)",
        "yield safe(7, SetVariable('A', 'b'))",
        "yield Fix('Title', 'not a tuple', Safety.MANUAL)",
        "yield Fix('Title', ('true',), 'harmless')",
        "yield Fix('Title', (Command('true', 'not an action'),), Safety.SAFE)",
    ],
)
def test_a_broken_recipe_only_warns(judged_with, body):
    report = judged_with(f"{A_WARNING}@recipe('site.y')\ndef y(situation): {body}")
    assert (problems(report), report.exit_status) == ({"site.y": "warn", **BROKEN}, 0)


@pytest.mark.parametrize("body", ["1 / 0", "sys.exit(0)", "return None", "return 'text'", "yield finding"])
def test_a_broken_softener_only_warns(judged_with, body):
    report = judged_with(f"{A_WARNING}@softener\ndef soften(finding, facts): {body}")
    assert (problems(report), report.exit_status) == ({"site.y": "warn", **BROKEN}, 0)


@pytest.mark.parametrize(
    "fix",
    [
        "safe('Title', SetVariable(situation['name'], None))",
        "Fix('Title', (Command('unset N', SetVariable(situation['name'], None)),), Safety.SAFE)",
    ],
)
def test_both_ways_to_write_a_fix_give_the_same_fix(judged_with, fix):
    (finding,) = judged_with(f"{A_WARNING}@recipe('site.y')\ndef y(situation): yield {fix}").problems
    (given,) = finding.fixes
    assert (given.commands, given.safety, given.actions[0].name) == (("unset N",), "safe", "N")


def test_what_a_plugin_prints_stays_out_of_the_json(install, tmp_path, capsys):
    install("""
print("from the import")
@check("site.x", "site.y")
def x(): print("from the check"); yield warn("site.y", "Take care.")
@recipe("site.y")
def y(situation): print("from the recipe"); yield manual("Title", "true")
@softener
def soften(finding, facts): print("from the softener"); return finding
seen = symptom("site.y", "Refused.", "guard refused", when=[lambda context: print("from the condition") or {}])
""")
    assert main(["check", "--python", sys.executable, "--only", "site", "--format", "json"]) == 0
    checked = capsys.readouterr()
    (tmp_path / "job.log").write_text("guard refused\n")
    assert main(["explain", "--format", "json", "job.log"]) == 1
    explained = capsys.readouterr()
    for printed in (checked, explained):
        assert json.loads(printed.out)["findings"][0]["id"] == "site.y"
    for part in ("import", "check", "recipe", "softener", "condition"):
        assert f"from the {part}" in checked.err + explained.err


def test_the_example_plugin(install, monkeypatch):
    install("", module="site_checks")
    monkeypatch.syspath_prepend(EXAMPLES / "plugin")
    env = {**os.environ, "SITE_TRACKING": "1", "TORCH_EXTENSIONS_DIR": "/archive/jit"}
    report = dsdoctor.check(python=sys.executable, only="site", env=env)
    assert report.cause.fixes[0].commands == ("unset TORCH_EXTENSIONS_DIR",)
    assert [finding.check for finding in report.findings] == ["site.archive", "site.tracker"]
