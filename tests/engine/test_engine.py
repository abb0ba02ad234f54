import pickle
import sys

import pytest
from machines import builtin_registry, problems, report_on, skipped

import dsdoctor
from dsdoctor.plugins import Registry, check

NO_BF16 = {"deepspeed": {"bf16": False}}
NO_IMPORT = {
    "import_failure": {"step": "import torch", "message": "OSError: x"},
    "torch": None,
    "deepspeed": None,
    "ops": None,
}


@pytest.fixture
def with_plugin(tmp_path, monkeypatch):
    def load(source):
        (tmp_path / "site_plugin.py").write_text(
            f"from dsdoctor.plugins import *\nfrom dsdoctor.findings import *\n{source}"
        )
        monkeypatch.syspath_prepend(tmp_path)
        registry = Registry(list(builtin_registry().checks), _recipes=dict(builtin_registry().recipes))
        registry.add("site_plugin")
        report = report_on(registry=registry)
        sys.modules.pop("site_plugin", None)
        return report

    return load


def test_a_plugin_adds_a_check_and_its_recipe(with_plugin):
    report = with_plugin("""
@check("site.cores", "site.too-few-cores")
def cores(machine):
    yield fail("site.too-few-cores", f"{machine.cores} cores.", values={"wanted": "64"})
@recipe("site.too-few-cores")
def more(here):
    yield Fix("Ask for more", (f"salloc -c {here['wanted']}",), Safety.MANUAL)
""")
    assert (report.headline, report.cause.fixes[0].commands) == ("32 cores.", ("salloc -c 64",))


@pytest.mark.parametrize(
    "source",
    [
        "import absent_module",
        "raise SystemExit(3)",
        "def broken(:",
        "@check('site.x')\ndef x(no_such_fact): yield",
        "@check('site.x')\ndef x(machine): yield 1 / 0",
        "@check('site.x')\ndef x(machine): yield 'not a finding'",
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_run(with_plugin, source):
    report = with_plugin(source)
    assert problems(report) == {"dsdoctor.plugin-broken": "warn"}
    assert report.findings[1:] == report_on().findings


def test_a_recipe_that_gives_no_fix_breaks_only_itself(with_plugin):
    source = "@check('site.x', 'site.y')\ndef x(machine): yield fail('site.y', 'No.')\n"
    report = with_plugin(f"{source}@recipe('site.y')\ndef y(here): yield 'text'")
    assert problems(report) == {"site.y": "fail", "dsdoctor.plugin-broken": "warn"}


def test_a_package_of_recipes_is_imported_only_when_a_fix_is_needed(with_plugin, tmp_path):
    (tmp_path / "fixes").mkdir()
    (tmp_path / "fixes/broken.py").write_text("1 / 0")
    package = f"HOLDS, __path__ = 'recipes', [{str(tmp_path / 'fixes')!r}]\n"
    assert problems(with_plugin(package)) == {}
    report = with_plugin(f"{package}@check('site.x', 'site.y')\ndef x(machine): yield fail('site.y', 'No.')")
    assert problems(report) == {"site.y": "fail", "dsdoctor.plugin-broken": "warn"}
    assert "ZeroDivisionError" in str(report.findings)


def test_a_broken_check_of_ours_is_not_a_pass():
    def broken(machine):
        raise KeyError("x")

    broken.__module__ = "dsdoctor.checks.system"
    assert report_on(registry=Registry([check("system.broken")(broken)])).exit_status == 3
    assert report_on(registry=Registry()).exit_status == 3


def test_failures_outrank_unknowns_and_come_in_the_order_of_causes():
    timeout = {"probe": "machine", "cause": "timeout", "detail": "5 s"}
    assert report_on(interruptions=[timeout]).exit_status == 3
    lock = {"/ext/fused_adam": {"lock": {"path": "/l", "age": 9}}}
    no_interface = {"library_failure": {"step": "nccl", "message": ""}, "cure": {"unset": ["NCCL_SOCKET_IFNAME"]}}
    report = report_on(interruptions=[timeout], folders=lock, devices=no_interface, **NO_BF16)
    assert report.exit_status == 1
    assert list(problems(report)) == [
        "nccl.socket-interface",
        "ops.stale-lock",
        "dsdoctor.probe-failed",
        "config.bf16-unsupported",
    ]
    assert [each.summary for each in skipped(report)] == ["fused_adam will not work because of ops.stale-lock."]


def test_strict_lets_warnings_block():
    assert report_on(**NO_BF16).exit_status == 0
    assert report_on(strict=True, **NO_BF16).cause.id == "config.bf16-unsupported"


@pytest.mark.parametrize("name", ["config.bf16-unsupported", "accelerator.bf16", "accelerator", "config"])
def test_selection_by_id_check_area_or_prefix(name):
    assert problems(report_on(skip=[name], **NO_BF16)) == {}
    assert problems(report_on(only=[name], **NO_BF16)) == {"config.bf16-unsupported": "warn"}


def test_only_does_not_pass_what_a_hidden_fault_kept_from_being_judged():
    assert report_on(only=["toolchain.cxx-missing"], **NO_IMPORT).verdict == "unknown"
    assert report_on(only=["system"], **NO_IMPORT).verdict == "ready"


def test_not_ready_carries_the_report_across_processes():
    report_on().raise_unless_ready()
    with pytest.raises(dsdoctor.NotReady, match="blocked: `import torch` fails") as raised:
        report_on(**NO_IMPORT).raise_unless_ready()
    assert pickle.loads(pickle.dumps(raised.value)).report == raised.value.report
