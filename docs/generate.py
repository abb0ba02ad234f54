"""Writes the parts of the manual that come from the program itself.

python docs/generate.py problems   # problems.md, from the recipes and symptoms
python docs/generate.py picture    # report.svg, from a real check; it needs tests/support/stacks.py
"""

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


if __name__ == "__main__":
    for wanted in sys.argv[1:] or sys.exit(__doc__):
        name, make = {"problems": ("problems.md", problems), "picture": ("report.svg", picture)}[wanted]
        (DOCS / name).write_text(make(), encoding="utf-8")
