"""Writes the parts of the manual that come from the program itself.

python docs/generate.py problems   # problems.md, from the recipes and symptoms
python docs/generate.py facts      # facts.md, from the source of dsdoctor/facts
python docs/generate.py picture    # report.svg, from a real check; it needs tests/support/stacks.py
"""

import ast
import io
import os
import re
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from dsdoctor.commands.explain.page import ids_with_a_page, page_of
from dsdoctor.plugins import Registry
from dsdoctor.render.explanation import page_in_markdown

DOCS = Path(__file__).parent
WIDTH = 104
INTRODUCTION = """\
# Problems

Every problem that dsdoctor reports, by id. `dsdoctor explain ID` shows the same page. These fixes are general: a report
fills in your own paths and versions, and may offer others. `python docs/generate.py problems` writes this file."""
FACTS_INTRODUCTION = """\
# Facts

What a [check](plugins.md#checks) can read. A check names the fields of `Facts` that it needs as its parameters:
`def my_check(machine, torch)`. The `facts` of a JSON report have the same names. These fields may change between
releases. `python docs/generate.py facts` writes this file."""


def problems():
    registry = Registry()
    for package in ("dsdoctor.checks", "dsdoctor.recipes"):
        registry.add(package)
    ids = sorted(ids_with_a_page(registry))
    index = [
        f"- **{area}**: " + ", ".join(f"[{id.partition('.')[2]}](#{id.replace('.', '')})" for id in group)
        for area, group in groupby(ids, lambda id: id.partition(".")[0])
    ]
    return (
        "\n\n".join([INTRODUCTION, "\n".join(index), *(page_in_markdown(page_of(id, registry)) for id in ids)]) + "\n"
    )


def facts():
    """It reads the source, because the comment on a field is not kept at run time."""
    sources = {path: path.read_text() for path in sorted((DOCS.parent / "dsdoctor/facts").glob("*.py"))}
    modules = {path: ast.parse(source) for path, source in sources.items()}
    names = {each.name for module in modules.values() for each in classes_in(module)}
    parts = [FACTS_INTRODUCTION]
    for path, module in modules.items():
        name = f"dsdoctor.facts.{path.stem}".removesuffix(".__init__")
        parts += [f"## `{name}`", ast.get_docstring(module)]
        for each in classes_in(module):
            parts += [f"### {each.name}", ast.get_docstring(each), table_of(each, sources[path].splitlines(), names)]
    return "\n\n".join(parts) + "\n"


def classes_in(module):
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    if undocumented := [each.name for each in classes if not ast.get_docstring(each)]:
        raise ValueError(f"these classes in dsdoctor/facts need a docstring: {', '.join(undocumented)}")
    return classes


def table_of(definition, lines, names):
    """The members of an enum, or the fields and properties of a record."""
    header, rows = ("Field", "Type", "Meaning"), []
    for node in definition.body:
        comment = lines[node.end_lineno - 1].partition("  # ")[2]
        if isinstance(node, ast.Assign):
            header = ("Member", "In JSON", "Meaning")
            rows.append((f"`{node.targets[0].id}`", f"`{node.value.value}`", comment))
        elif isinstance(node, ast.AnnAssign):
            rows.append((f"`{node.target.id}`", type_in_words(node.annotation, names), comment))
        elif isinstance(node, ast.FunctionDef) and "property" in map(ast.unparse, node.decorator_list):
            rows.append((f"`{node.name}` (property)", type_in_words(node.returns, names), ast.get_docstring(node)))
    rows = [[" ".join((cell or "").split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * 3, *rows])


def type_in_words(node, names):
    """For example, `tuple[Op, ...] | None` becomes "tuple of Op, or None", with a link to Op."""
    match node:
        case ast.BinOp(left, _, right):
            return f"{type_in_words(left, names)}, or {type_in_words(right, names)}"
        case ast.Subscript(ast.Name("Mapping"), ast.Tuple([key, value])):
            return f"mapping from {type_in_words(key, names)} to {type_in_words(value, names)}"
        case ast.Subscript(ast.Name("tuple"), ast.Tuple([item, ast.Constant()])):
            return f"tuple of {type_in_words(item, names)}"
        case ast.Subscript(ast.Name("list"), item):
            return f"list of {type_in_words(item, names)}"
        case ast.Name(name) if name in names:
            return f"[{name}](#{name.lower()})"
    return ast.unparse(node)


def real_report(folder):
    """A job that ds_report calls OKAY: a killed build has left its lock, and the config has a misspelt key."""
    sys.path.insert(0, str(DOCS.parent / "tests/support"))
    from jobs import CONFIG, TRAIN
    from lab import DSDOCTOR, Lab

    lab = Lab("cpu", folder).with_job(warm=False)
    lab.write("ds.json", {**CONFIG, "gradient_acumulation_steps": 4})
    (lab.cache / "cpu_adam").mkdir(parents=True)
    (lab.cache / "cpu_adam/lock").touch()
    os.utime(lab.cache / "cpu_adam/lock", (time.time() - 7200,) * 2)
    # So that the report names no path of this machine's.
    lab.mount("-t", "tmpfs", "tmpfs", "/srv")
    for name, source in (("env", lab.prefix), ("jit", lab.cache), ("project", lab.workdir)):
        lab.mount("--mkdir", "--bind", source, f"/srv/{name}")
    lab.workdir = "/srv/project"
    lab.env.update(DSDOCTOR_DATA_DIR="/srv/data", TORCH_EXTENSIONS_DIR="/srv/jit", COLUMNS=str(WIDTH), TERM="xterm")
    command = f"{DSDOCTOR} check --python /srv/env -- {TRAIN} 2>/dev/null"
    said = lab.run(["script", "--quiet", "--command", command, "/dev/null"]).stdout
    return f"$ dsdoctor check --python /srv/env -- {TRAIN}\n{said}"


def picture():
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    with tempfile.TemporaryDirectory() as folder:
        console.print(Text.from_ansi(real_report(Path(folder)).rstrip()))
    svg = console.export_svg(title="", theme=MONOKAI)
    return re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.S)  # It would fetch a font.


FILES = {"problems": ("problems.md", problems), "facts": ("facts.md", facts), "picture": ("report.svg", picture)}

if __name__ == "__main__":
    for wanted in sys.argv[1:] or sys.exit(__doc__):
        name, make = FILES[wanted]
        (DOCS / name).write_text(make(), encoding="utf-8")
