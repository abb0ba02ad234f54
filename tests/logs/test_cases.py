"""Each log gives its cause, however a launcher or a paste has dressed it."""

import functools
import io
import json
import re
import textwrap
from pathlib import Path

import pytest
from machines import builtin_registry

from dsdoctor._util.redact import Redactor
from dsdoctor.findings import Status
from dsdoctor.logs.diagnosis import Diagnosis
from dsdoctor.logs.sources import blocks_in
from dsdoctor.symptoms import expression

DATA = Path(__file__).parents[1] / "data"
CASES = {
    str(listing.with_name(case["log"]).relative_to(DATA)): case
    for listing in sorted(DATA.glob("logs/**/cases.json"))
    for case in json.loads(listing.read_text())
}
STEPS = "".join(f"{{'loss': 1.{step:04}, 'learning_rate': 2e-05, 'epoch': 0.1}}\n" for step in range(2500))


def outcome(data):
    diagnosis = Diagnosis(builtin_registry().symptoms, Redactor({}))
    diagnosis.read("log", blocks_in(io.BytesIO(data if isinstance(data, bytes) else data.encode())))
    findings = diagnosis.findings()
    causes = list(dict.fromkeys(each.id for each in findings if each.status is Status.FAIL))
    return causes, 1 if causes else 3 if any(each.status is Status.UNKNOWN for each in findings) else 0


def by_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def in_colour(line):
    return re.sub(r"\b(\w*(?:Error|error|WARNING))\b", "\x1b[1;31m\\1\x1b[0m", line)


def at_width(width, line):
    return "\n".join(line[start : start + width] for start in range(0, len(line), width))


DRESSES = {
    "windows": lambda text: ("\ufeff" + text).replace("\n", "\r\n"),
    "powershell": lambda text: text.encode("ascii", "replace").decode().encode("utf-16"),
    "colour": by_line(in_colour),
    "colour, pasted": by_line(lambda line: in_colour(line).replace("\x1b", "")),
    "kubernetes": by_line(lambda line: f"[pod/train-0/main] 2026-01-02T03:04:05.678Z {line}"),
    "docker": by_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"}, separators=(",", ":"))),
    "srun": by_line(lambda line: f" 3: {line}"),
    "progress bar": by_line(lambda line: f" 10%|█    | 1/10\r{line}"),
    "terminal 100": by_line(functools.partial(at_width, 100)),
    "terminal 133": by_line(functools.partial(at_width, 133)),
    "mail": by_line(lambda line: textwrap.fill(line, 110, break_long_words=False, break_on_hyphens=False)),
    "chinese": lambda text: f"大佬们,运行时报错如下:\n{text}\n请问怎么解决?\n".encode(),
    "after long training": lambda text: STEPS + text,
}


@pytest.mark.parametrize("log", CASES)
def test_the_cause_comes_first_and_no_other_is_invented(log):
    case = CASES[log]
    causes, status = outcome((DATA / log).read_bytes())
    assert causes[:1] in [[each] if each else [] for each in (case["cause"], *case["also_ok"])]
    assert status == case["exit"] and causes[1:] == case.get("besides", [])


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("share", [6, pytest.param(1, marks=pytest.mark.thorough)])
def test_the_dress_changes_nothing(dress, share):
    sample = list(CASES)[list(DRESSES).index(dress) % share :: share]
    texts = {log: (DATA / log).read_text() for log in sample}
    texts = {log: text for log, text in texts.items() if dress != "powershell" or "│" not in text}
    changed = {log: got for log, text in texts.items() if (got := outcome(DRESSES[dress](text))) != outcome(text)}
    assert changed == {}


def test_every_reported_cause_has_a_symptom_that_compiles():
    symptoms = builtin_registry().symptoms
    assert set((DATA / "causes.txt").read_text().split()) <= {each.id for each in symptoms}
    for each in symptoms:
        assert each.summary(dict.fromkeys(re.findall(r"{(\w+)}", each.says), "x"))
        assert all(expression(template) for template in each.templates)
