"""The small tables of a report, as cells that any format can show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dsdoctor.memory import Estimate
from dsdoctor.phrases import size


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def memory_table(estimates: Sequence[Estimate]) -> Table:
    rows = [
        (
            each.name + " (this job)" * each.is_the_jobs,
            size(each.per_gpu) if each.per_gpu else "-",
            size(each.per_host) if each.per_host else "-",
            {True: "yes", False: "no", None: "not known"}[each.fits],
        )
        for each in estimates
    ]
    note = "Weights, gradients and Adam's state, with every weight trained. Activations are not counted."
    return Table("Memory", ("Model state", "Per GPU", "Per host", "Fits here"), rows, note)
