"""The rules that the layout rests on."""

import ast
import sys
from pathlib import Path

import pytest

from dsdoctor.plugins import AREAS

ROOT = Path(__file__).parents[2]


# A part may import only those before it.
LAYERS = (
    "errors", "_util", "probes", "facts", "knowledge", "actions", "findings", "situation", "symptoms", "report",
    "plugins", "job", "logs", "engine", "probing", "cluster", "changes", "commands", "render", "cli",
)  # fmt: skip
PUBLIC_MODULES = {"actions", "errors", "findings", "plugins", "report", "situation", "symptoms"}
IMPURE = ("dsdoctor.probing", "dsdoctor.probes", "dsdoctor.render", "subprocess", "rich", "torch", "deepspeed")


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
    assert imported <= {"__version__", "_util", *LAYERS[: LAYERS.index(part.removesuffix(".py")) + 1]}


@pytest.mark.parametrize(("folder", "other"), [("checks", "dsdoctor.recipes"), ("recipes", "dsdoctor.checks")])
def test_checks_and_recipes_are_pure_and_do_not_meet(folder, other):
    assert [name for name in imports(folder) if name.startswith((other, *IMPURE))] == []


def test_only_the_public_modules_lie_loose():
    assert {path.stem for path in ROOT.glob("dsdoctor/[a-z]*.py")} == PUBLIC_MODULES


def test_checks_and_recipes_are_divided_into_the_same_areas():
    checks, recipes = ({path.stem for path in (ROOT / folder).glob("[a-z]*")} for folder in ("checks", "recipes"))
    assert checks == recipes - {"symptoms"} == set(AREAS)


def test_probes_need_only_python_3_8_and_the_patient():
    others = (name for name in imports("dsdoctor/probes") if not name.startswith("dsdoctor.probes."))
    assert {name.partition(".")[0] for name in others} - sys.stdlib_module_names == {"torch"}
    for path in (ROOT / "dsdoctor/probes").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 8))
