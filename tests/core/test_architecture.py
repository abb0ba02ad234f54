"""The rules that the layout rests on."""

import ast
import sys
from pathlib import Path

import pytest

from dsdoctor.cluster.link import SENT

ROOT = Path(__file__).parents[2]


# A part may import only those before it.
LAYERS = """
defaults phrases versions unknowns errors locations saving records redact probes
target job knowledge actions findings facts ranks memory coverage tables traits situation symptoms report plugins
reading env_file plan selection cures allowances advice gather logs engine
cluster api catalogue comparison prebuilt smoketest debugger repair installation
render cli
""".split()  # noqa: SIM905
IMPURE = ("dsdoctor.gather", "dsdoctor.probes", "dsdoctor.render", "subprocess", "rich", "torch", "deepspeed")


def imports(folder):
    """Wherever they stand, as dotted names down to what is imported."""
    for path in [ROOT / folder] if folder.endswith(".py") else (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "part", sorted({path.relative_to(ROOT).parts[1] for path in ROOT.glob("dsdoctor/**/[a-z]*.py")})
)
def test_the_cores_imports_run_one_way(part):
    imported = {name.split(".")[1] for name in imports(f"dsdoctor/{part}") if name.startswith("dsdoctor.")}
    assert imported <= {"__version__", *LAYERS[: LAYERS.index(part.removesuffix(".py")) + 1]}


@pytest.mark.parametrize(("folder", "other"), [("checks", "dsdoctor.recipes"), ("recipes", "dsdoctor.checks")])
def test_checks_and_recipes_are_pure_and_do_not_meet(folder, other):
    assert [name for name in imports(folder) if name.startswith((other, *IMPURE))] == []


def test_what_a_node_is_sent_needs_nothing_else():
    sent = {f"dsdoctor.{name.removesuffix('.py').replace('/', '.')}" for name in SENT}
    for name in (*SENT, "cluster/landing.py"):
        for module in imports(f"dsdoctor/{name}"):
            assert module.startswith((*sent, "dsdoctor.probes")) or module.partition(".")[0] in sys.stdlib_module_names


def test_probes_need_only_python_3_8_and_the_patient():
    assert {name.partition(".")[0] for name in imports("dsdoctor/probes")} - sys.stdlib_module_names == {"torch"}
    for path in (ROOT / "dsdoctor/probes").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 8))
