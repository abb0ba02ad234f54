"""The command, and what it may be given."""

import gzip
import json
import random
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import DSDOCTOR
from machines import builtin_registry

import dsdoctor
from dsdoctor._util.redact import Redactor
from dsdoctor.engine.recognition import Recogniser
from dsdoctor.engine.verdict import with_causes_in_output
from dsdoctor.findings import fail, unexplained
from dsdoctor.logs.diagnosis import Diagnosis
from dsdoctor.logs.searching import BEFORE_COMPILING, Searcher
from dsdoctor.logs.sources import BLOCK

CAUSE = b"RuntimeError: Ninja is required to load C++ extensions\n"
TIMEOUT = b"[Rank 1] Watchdog caught collective operation timeout\n"
FILLER = b"step 1 of many, at a steady pace\n"
SCHEMA = json.loads(Path(dsdoctor.__file__).with_name("report.schema.json").read_text())


def explain(*arguments, data=b""):
    done = subprocess.run([DSDOCTOR, "explain", *map(str, arguments)], input=data, capture_output=True)
    assert b"Traceback" not in done.stderr
    return done.returncode, (done.stdout or done.stderr).decode()


def test_ranks_files_in_a_folder_beside_source_code(tmp_path):
    folder = tmp_path / "日志 1"
    (folder / "1").mkdir(parents=True)
    (folder / "rank0.log").write_bytes(TIMEOUT)
    (folder / "1/stderr.log.gz").write_bytes(gzip.compress(FILLER + CAUSE))
    (folder / "train.py").write_text("print('CUDA out of memory')")
    status, output = explain(folder, "--format", "json")
    report = json.loads(output)
    jsonschema.validate(report, SCHEMA)
    assert status == 1 and [each["status"] for each in report["findings"]] == ["fail", "skip"]
    assert report["findings"][0]["location"] == {"file": str(folder / "1/stderr.log.gz"), "line": 2}


def test_standard_input_and_each_exit_status():
    assert [explain("-", data=data)[0] for data in (FILLER, gzip.compress(CAUSE), b"KeyError: 1\n")] == [0, 1, 3]


def test_what_is_not_a_log(tmp_path):
    (tmp_path / "weights.bin").write_bytes(random.Random(0).randbytes(300_000))
    (tmp_path / "cut.gz.part").write_bytes(gzip.compress(CAUSE)[:6])
    said = {"weights.bin": "binary data", "cut.gz.part": "cut short", "gone.log": "No such file", ".": "no file"}
    for name, reason in said.items():
        with pytest.raises(dsdoctor.UsageError, match=reason):
            dsdoctor.explain(tmp_path / name)


def flushed(data):
    """A gzip file whose writer was killed before it could close it."""
    packer = zlib.compressobj(wbits=31)
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize("steps", [0, 3000])
@pytest.mark.parametrize(
    "damaged",
    [
        flushed,
        lambda data: flushed(data + FILLER * 1000) + bytes(100),
        lambda data: gzip.compress(data)[:-3],
        lambda data: gzip.compress(data)[:-8] + bytes(8),
        lambda data: gzip.compress(data) + b"appended as text",
    ],
    ids=["unclosed", "padded", "cut", "checksum", "appended"],
)
def test_a_damaged_gzip_is_read_up_to_there(tmp_path, damaged, steps):
    (log := tmp_path / "job.log.gz").write_bytes(damaged(FILLER * steps + CAUSE))
    report = dsdoctor.explain(log)
    assert (report.cause.id, report.cause.location.line) == ("toolchain.ninja-missing", steps + 1)
    assert report.to_json()["facts"]["damaged"] == [str(log)] and str(log) in report.footnotes.values()


def test_the_log_is_never_the_output(tmp_path):
    (log := tmp_path / "job.log").write_bytes(CAUSE)
    assert explain(log, "--output", log)[0] == 2 and log.read_bytes() == CAUSE


def test_a_problems_page():
    status, page = explain("ops.stale-lock")
    assert status == 0 and "as PyTorch extensions root" in page and "-name lock" in page and "ops.locks" in page
    status, error = explain("ops.stale-lok")
    assert status == 2 and "Did you mean 'ops.stale-lock'" in error


@pytest.mark.parametrize("format", ["text", "json", "markdown", "junit", "github"])
def test_quoted_lines_hold_no_secrets_or_escapes(format):
    log = (
        "['python', 'a.py', '--hub_token', 'sesame1', '--api-key=sesame2'] exits with return code = -9\n"
        "ValueError: AWS_SECRET_ACCESS_KEY: sesame6 {'password': b'sesame7'} {\\\"api_key\\\": \\\"sesame8\\\"}\n"
        f"OSError: https://me:sesame3@host/x {'.' * 150} hf_{'sesame4' * 40} password: sesame5 \x1b]0;title\x07\x1b[2J[red]\n"
    )
    status, output = explain("-", "-v", "--format", format, data=log.encode())
    assert status == 3 and "sesame" not in output and "\x1b" not in output and "ValueError" in output


@pytest.mark.parametrize("filler", [FILLER, b"x" * 33, b"KeyError: 'skipped a sample'\n" + FILLER * 20 + b"loss=1.0\n"])
def test_a_cause_deep_in_a_large_log_takes_little_memory(filler):
    block = filler * (BLOCK // len(filler))
    # In one long line, the message is cut by the end of a block.
    blocks = [*[block] * 1500, block + CAUSE[:25], CAUSE[25:] + FILLER, *[FILLER * 500] * 500]
    diagnosis = Diagnosis(builtin_registry().symptoms, Redactor({}))
    tracemalloc.start()
    diagnosis.read("log", blocks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    cause = diagnosis.findings()[0]
    assert (cause.id, cause.location.line) == ("toolchain.ninja-missing", block.count(b"\n") * 1501 + 1)
    assert peak < 25 << 20 and len(cause.evidence[0]) < 500


PIECES = [
    'File "a", line 1, in f',
    "Traceback (most recent call last):",
    "│",
    "[rank1]: ",
    "node: ",
    "\r",
    "\n",
    "\n",
    " ",
]
PIECES += [
    "KeyError: ",
    "\x1b[",
    "Killed",
    "the above exception",
    '{"log":"',
    '","stream":',
    "\\u",
    "{x}",
    "FAILED: ",
    "1",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=40))
def test_no_text_hides_a_cause_after_it(pieces):
    diagnosis = Diagnosis(builtin_registry().symptoms, Redactor({}))
    diagnosis.read_text("log", "".join(pieces) + "\n" + CAUSE.decode())
    assert diagnosis.findings()[0].id == "toolchain.ninja-missing"


def test_a_failure_that_no_check_explains_goes_through_the_symptoms():
    failure = unexplained(
        fail("smoke.failed", "It failed.", ["AssertionError: You are using an untested ZeRO Optimizer"])
    )
    found = with_causes_in_output([failure], Recogniser(builtin_registry()))
    assert [each.id for each in found] == ["config.untested-optimizer", "smoke.failed"]


@given(st.sets(st.binary(min_size=1, max_size=3).filter(lambda text: b"\0" not in text)), st.binary(max_size=300))
def test_the_compiled_search_finds_what_the_plain_one_does(texts, haystack):
    searcher = Searcher(texts)
    plain = searcher.found_in(haystack)
    searcher.found_in(b"\0" * BEFORE_COMPILING)
    assert searcher.found_in(haystack) == plain == {text for text in texts if text in haystack}


def test_a_large_log_is_explained_without_hyperscan(monkeypatch):
    monkeypatch.setitem(sys.modules, "hyperscan", None)  # Importing it now raises ImportError.
    steps = 2 * BEFORE_COMPILING // len(FILLER)
    cause = dsdoctor.explain(text=(FILLER * steps + CAUSE + FILLER * steps).decode()).cause
    assert (cause.id, cause.location.line) == ("toolchain.ninja-missing", steps + 1)
