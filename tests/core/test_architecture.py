"""The rules that the layout rests on."""

import ast
import sys
from pathlib import Path

import pytest

from dsdoctor.cluster.link import SENT

ROOT = Path(__file__).parents[2]


def imports(folder):
    for path in [ROOT / folder] if folder.endswith(".py") else (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("dsdoctor", ("dsdoctor.checks", "dsdoctor.recipes")),
        (
            "checks",
            ("dsdoctor.recipes", "dsdoctor.gather", "dsdoctor.probes", "subprocess", "rich", "torch", "deepspeed"),
        ),
        (
            "recipes",
            ("dsdoctor.checks", "dsdoctor.gather", "dsdoctor.probes", "subprocess", "rich", "torch", "deepspeed"),
        ),
    ],
)
def test_imports_run_one_way(folder, forbidden):
    assert [name for name in imports(folder) if name.startswith(forbidden)] == []


def test_what_a_node_is_sent_needs_nothing_else():
    sent = {f"dsdoctor.{name.removesuffix('.py').replace('/', '.')}" for name in SENT}
    for name in (*SENT, "cluster/landing.py"):
        for module in imports(f"dsdoctor/{name}"):
            assert module in sent or module == "dsdoctor.probes" or module.partition(".")[0] in sys.stdlib_module_names


def test_probes_need_only_python_3_8_and_the_patient():
    assert {name.partition(".")[0] for name in imports("dsdoctor/probes")} - sys.stdlib_module_names == {"torch"}
    for path in (ROOT / "dsdoctor/probes").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 8))
