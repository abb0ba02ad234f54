"""What the first release wrote still opens: its journal, receipt, op cache, notes on ops and report."""

import json
import os
from pathlib import Path

import pytest
from jobs import DATA

import dsdoctor
from dsdoctor.changes.distribution import Distribution
from dsdoctor.changes.journal import Journal
from dsdoctor.cli import main
from dsdoctor.commands import cache
from dsdoctor.commands.build_ops.install import remove
from dsdoctor.probes import op_notes

WRITTEN_IN = "/tmp/stored"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DSDOCTOR_CACHE_DIR", str(tmp_path / "cache"))
    journal = Journal.new(str(tmp_path / "my venv/bin/python")).folder
    for name, (modified, text) in json.loads(Path(DATA, "stored_format_1.json").read_text()).items():
        path = Path(journal, *Path(name).parts[4:]) if name.startswith("data/journals") else tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            (text.replace(WRITTEN_IN, str(tmp_path)) if path.name == "journal.json" else text).encode("latin-1")
        )
        os.utime(path, ns=(modified, modified))
    return tmp_path


def test_a_journal_is_undone(root):
    assert dsdoctor.undo(python=root / "my venv/bin/python") == ["Set a variable", "Upgrade lib"]
    records = sorted(path.name for path in root.glob("my venv/lib/*/site-packages/*.dist-info"))
    assert records == ["lib-1.0.dist-info", "torch-1.0.dist-info", "user-1.0.dist-info"]
    assert not (root / "dsdoctor.env").exists()


def test_installed_ops_are_described_and_removed(root):
    package = root / "site/deepspeed"
    assert op_notes.read(str(package))["cpu_adam"]["torch"] == "2.13.0"
    remove(Distribution(package, root / "site/deepspeed-0.20.4.dist-info"))
    assert not list(package.rglob("*.so")) and "'cpu_adam': False" in next(package.glob("git_version*.py")).read_text()


def test_a_cached_op_is_listed(root):
    assert [(each.op, each.built_for, each.damaged) for each in cache.cached_ops()] == [("cpu_adam", "cpu avx2", False)]


def test_a_report_is_compared_with_one_of_today(root, capsys, project):
    (root / "now.json").write_text(json.dumps(project.check(config="ds.json", ranks=2).to_json()))
    main(["diff", str(root / "report.json"), str(root / "now.json")])
    assert "config.batch" in capsys.readouterr().out
