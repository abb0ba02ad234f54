"""`dsdoctor cache` in each format."""

import json
import time
from collections.abc import Sequence
from typing import TextIO

from rich.table import Table

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.phrases import duration, plural, size
from dsdoctor._util.records import to_json
from dsdoctor.commands.cache import CachedOp
from dsdoctor.render import markdown
from dsdoctor.render.console import make_console

HEADER = ("Op", "torch", "Built for", "Size", "Unused for")


def write(
    folder: str, kept: Sequence[CachedOp], pruned: Sequence[CachedOp] | None, stream: TextIO, format: str
) -> None:
    if format == "json":
        document = {"schema": SCHEMA, "folder": folder, "entries": to_json(kept), "pruned": to_json(pruned or [])}
        stream.write(json.dumps(document, indent=2) + "\n")
        return
    summary = f"{folder} holds {_total(kept)}."
    if pruned is not None:
        summary = f"Pruned {_total(pruned)}. {summary}"
    rows = [
        (op.op, op.torch, op.built_for, size(op.size), duration(max(0, round(time.time() - op.last_used))))
        for op in kept
    ]
    if format == "markdown":
        stream.write(f"{markdown.table(HEADER, rows)}\n\n{markdown.escape(summary)}\n")
        return
    table = Table(*HEADER, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = make_console(stream)
    if rows:
        console.print(table, "")
    console.print(summary, soft_wrap=True)


def _total(ops: Sequence[CachedOp]) -> str:
    return f"{plural(len(ops), 'built op')} ({size(sum(op.size for op in ops))})"
