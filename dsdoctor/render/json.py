"""The report as JSON, in the form that report.schema.json describes."""

import json
from typing import TextIO

from dsdoctor.report import Report


def write(report: Report, stream: TextIO, verbose: bool) -> None:
    stream.write(json.dumps(report.to_json(), indent=2) + "\n")
