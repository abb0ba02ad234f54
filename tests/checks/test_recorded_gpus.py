"""Facts recorded on real GPUs, each with what the real job then did."""

import json
from pathlib import Path

import pytest
from dsdoctor.checks._diagnosis.visible_devices import first_unusable_entry
from jobs import DATA
from machines import builtin_registry

from dsdoctor._util.records import from_json
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import judge
from dsdoctor.facts import Facts

MACHINES = {path.stem: json.loads(path.read_text()) for path in Path(DATA, "gpu").glob("*.json")}
UUID = "GPU-a0000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize(("gpu", "name"), [(gpu, name) for gpu, kept in MACHINES.items() for name in kept["cases"]])
def test_the_verdict_is_what_the_job_did(gpu, name):
    case = MACHINES[gpu]["cases"][name]
    facts = from_json(Facts, {**MACHINES[gpu]["base"], **case["facts"]})
    report = judge(facts, builtin_registry(), Redactor({}), Selection(), strict=False)
    assert (report.verdict == "ready", report.cause.id if report.cause else "") == (case["trains"], case["cause"])


# As driver 580 read them, on a machine with one GPU.
LEAVE_ONE = ["0", "0,1", " 0", "0 ", "0,", "00", "+0", "0x", "0;1", "0 1", "0,-1", "0\uff0c1", "0.1", "0,1,1", "0,1,0",
             UUID, UUID[:5], f"{UUID},0", f"0,{UUID}"]  # fmt: skip
LEAVE_NONE = ["0,0", "1,0", "'0'", "[0]", "all", "cuda:0", UUID[4:]]


@pytest.mark.parametrize("value", LEAVE_ONE + LEAVE_NONE)
def test_visible_devices_is_read_as_the_driver_reads_it(value):
    unusable = first_unusable_entry(value, from_json(Facts, MACHINES["h100"]["base"]).nvidia)
    assert bool(unusable and unusable.leaves_none) == (value in LEAVE_NONE)
