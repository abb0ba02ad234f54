"""`dsdoctor diff` in each format."""

import json
from collections.abc import Sequence
from typing import TextIO

from rich.table import Table

from dsdoctor._util.defaults import SCHEMA
from dsdoctor.commands.diff import Change
from dsdoctor.render import markdown
from dsdoctor.render.console import make_console


def write(changes: Sequence[Change], header: Sequence[str], stream: TextIO, format: str) -> None:
    if format == "json":
        stream.write(
            json.dumps({"schema": SCHEMA, "changes": [change._asdict() for change in changes]}, indent=2) + "\n"
        )
    elif not changes:
        stream.write("The reports have no differences that affect a job.\n")
    elif format == "markdown":
        stream.write(markdown.table([markdown.escape(title) for title in header], changes) + "\n")
    else:
        table = Table(box=None, pad_edge=False)
        for title in header:
            table.add_column(title, overflow="fold")
        for change in changes:
            table.add_row(*change)
        make_console(stream).print(table)
