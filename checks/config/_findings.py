"""A finding about one key of the config."""

import json
from collections.abc import Iterable
from typing import Any

from dsdoctor.facts.job import Config
from dsdoctor.findings import Finding, fail_if, problem

from .._locations import led_by

REMOVE = object()


def about_key(
    config: Config,
    key: str,
    id: str,
    sentence: str,
    *,
    fatal: object = True,
    value: Any = None,
    rename: str = "",
    evidence: Iterable[str] = (),
    follows: Iterable[str] = (),
    needs_environment: bool = False,
) -> Finding:
    """`value` or `rename` is the correction. Nothing is fatal in a config that DeepSpeed may never get."""
    at = config.at(key)
    values = {
        "file": at.file,
        "line": str(at.line or ""),
        "key": key,
        "rename": rename,
        "remove": "yes" * (value is REMOVE),
    }
    values["value"] = "" if value is None or value is REMOVE else json.dumps(value)
    doubt = f" But {config.doubt}." if fatal and config.doubt else ""
    status, summary = fail_if(fatal and not config.doubt), led_by(at, sentence) + doubt
    return problem(
        status, id, summary, evidence, values=values, at=at, follows=follows, needs_environment=needs_environment
    )
