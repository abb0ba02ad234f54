"""`dsdoctor list` in each format."""

import json
from typing import TextIO

from rich.table import Table

from dsdoctor._util.defaults import SCHEMA
from dsdoctor.commands.list import Catalogue
from dsdoctor.render import markdown
from dsdoctor.render.console import make_console


def write(catalogue: Catalogue, stream: TextIO, format: str) -> None:
    if format == "json":
        lists = {
            section: [{"id": name, "description": text} for name, text in entries.items()]
            for section, entries in catalogue.items()
        }
        stream.write(json.dumps({"schema": SCHEMA, **lists}, indent=2) + "\n")
        return
    for section, entries in catalogue.items():
        title = section.replace("_", " ").capitalize()
        if format == "markdown":
            stream.write(f"## {title}\n\n{markdown.table(('Name', 'Meaning'), entries.items())}\n\n")
            continue
        table = Table(box=None, pad_edge=False)
        table.add_column(title, style="cyan", no_wrap=True)
        table.add_column(overflow="fold")
        for name, text in entries.items():
            table.add_row(name, text)
        make_console(stream).print(table, "")
