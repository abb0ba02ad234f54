import io
import json
import math
from pathlib import Path

import pytest
from jobs import TRAIN
from machines import MACHINES, builtin_registry, report_on
from markdown_it import MarkdownIt

from dsdoctor._util.records import from_json
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts
from dsdoctor.render import markdown, text

MARKUP = "[bold]x[/bold] <img src=x> *a* _b_ `c` ``` | :smile: [l](http://u)"


def rendered(renderer, report, verbose=False, terminal=False):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    renderer.write(report, stream, verbose)
    return stream.getvalue()


def hostile_report():
    failure = {"step": "import torch", "message": f"OSError: {MARKUP}", "output": f"```\n{MARKUP}"}
    return report_on(import_failure=failure, torch=None, deepspeed=None, ops=None)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("columns", [60, 80])
def test_a_healthy_report_fits_one_screen(machine, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = rendered(text, report_on(machine)).splitlines()
    assert lines[0].startswith("READY") and len(lines) <= 24 and max(map(len, lines)) <= columns


def test_colour_only_on_a_terminal_without_no_color(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in rendered(text, report_on(), terminal=True) and "\x1b" not in rendered(text, report_on())
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in rendered(text, report_on(), terminal=True)


def test_commands_are_never_wrapped_and_evidence_waits_for_verbose(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    report = hostile_report()
    page = rendered(text, report)
    assert all(command in page for command in report.cause.fixes[0].commands)
    assert MARKUP in " ".join(page.split()) and "| ```" not in page and "| ```" in rendered(text, report, verbose=True)


GPU_CASES = json.loads((Path(__file__).parents[1] / "data/gpu/h100.json").read_text())
WITH_ONE_FAULT = [name for name, case in GPU_CASES["cases"].items() if not case["trains"]]


def recorded_report(name):
    facts = from_json(Facts, {**GPU_CASES["base"], **GPU_CASES["cases"][name]["facts"]})
    return judge(facts, builtin_registry(), Redactor({}), Selection(), strict=False)


@pytest.mark.parametrize("name", WITH_ONE_FAULT)
def test_a_report_of_one_fault_fits_one_screen_and_breaks_no_word(name, monkeypatch):
    report = recorded_report(name)
    monkeypatch.setenv("COLUMNS", "100")
    lines = rendered(text, report).splitlines()
    assert sum(max(1, math.ceil(len(line) / 100)) for line in lines) <= 24
    monkeypatch.setenv("COLUMNS", "80")
    assert rendered(text, report).split() == " ".join(lines).split()


def test_a_fault_that_fix_can_fix_leads_with_that_command_for_this_job(project):
    project.write("my job.sh", TRAIN)
    broken = {"ops": [{"name": "cpu_adam", "source": "jit", "failures": [{"step": "compile", "message": "127"}]}]}
    broken["toolchain"] = {"compiler": {"name": "c++", "path": "", "version": ""}, "ninja": {"name": "ninja"}}
    report = project.judged(script="my job.sh", facts=broken)
    page = rendered(text, report)
    assert "\n        dsdoctor fix --script 'my job.sh'\n" in page and "Download gcc 12" in page
    assert "curl" not in page and "curl" in rendered(text, report, verbose=True)


def test_users_text_stays_text_in_markdown():
    html = MarkdownIt("commonmark").enable("table").render(rendered(markdown, hostile_report()))
    assert not any(tag in html for tag in ("<img", "<em>", "<a ")) and html.count("*a* _b_ `c`") == 3


def test_json_follows_the_contract_and_its_facts_read_back():
    report = hostile_report()
    document = json.loads(json.dumps(report.to_json()))
    assert (document["schema"], document["verdict"]) == (1, "blocked")
    assert {"id", "status", "summary", "evidence", "fixes"} <= set(document["findings"][0])
    assert set(document["findings"][0]["fixes"][0]) == {"title", "commands", "safety"}
    assert from_json(Facts, document["facts"]) == report.facts
