"""A finding about one key of the config."""

import json
from collections.abc import Iterable
from typing import Any

from dsdoctor._util.unknowns import is_known
from dsdoctor.facts.details import Details
from dsdoctor.facts.job import Config, lookup
from dsdoctor.findings import Finding, fail_if, problem

from .._locations import as_written, with_location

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
    block: str | None = None,
    evidence: Iterable[str] = (),
    follows: Iterable[str] = (),
    needs_environment: bool = False,
) -> Finding:
    """`value`, `rename` or `block` is the correction. Nothing is fatal in a config that DeepSpeed may never get."""
    at = config.at(key)
    current = lookup(config.written, key)
    details = Details(
        file=at.file,
        line=at.line,
        key=key,
        current=as_written(current) if current is not None and is_known(current) else "",
        value="" if value is None or value is REMOVE else json.dumps(value),
        rename=rename,
        block=block,
        remove=value is REMOVE,
    )
    doubt = f" But {config.doubt}." if fatal and config.doubt else ""
    status, summary = fail_if(fatal and not config.doubt), with_location(at, sentence) + doubt
    return problem(
        status, id, summary, evidence, details=details, at=at, follows=follows, needs_environment=needs_environment
    )
