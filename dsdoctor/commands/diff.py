"""`dsdoctor.diff`: what changed between two saved reports, by the traits that a cluster's nodes are compared by."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.phrases import size
from dsdoctor._util.records import from_json
from dsdoctor._util.redact import Redactor
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
from dsdoctor.job.plan import StrPath
from dsdoctor.knowledge.traits import differences, traits_of

LARGEST = 64 << 20
ABSENT = "-"
COMPARED_FACTS = (
    "cluster", "deepspeed", "devices", "machine", "nvidia", "ops", "packages", "python", "target", "toolchain", "torch",
    "variables",
)  # fmt: skip


class Change(NamedTuple):
    what: str
    before: str
    after: str


def diff(before: StrPath, after: StrPath) -> list[Change]:
    """Verdicts and problems first; then the machine, the config, variables and packages."""
    old, new = _described(before), _described(after)
    names = {**old, **new}
    sides = {side: {name: own.get(name, ABSENT) for name in names} for side, own in (("a", old), ("b", new))}
    order = ("verdict", "problem", "", "node", "op", "config", "variable", "package")
    changes = [Change(each.trait, *each.shown) for each in differences(sides)]
    return sorted(changes, key=lambda each: order.index(kind if (kind := each.what.split()[0]) in order else ""))


def _described(path: StrPath) -> dict[str, str]:
    try:
        with open(path, "rb") as stream:
            content = stream.read(LARGEST + 1)
        if len(content) > LARGEST:
            raise UsageError(f"{path} is over {size(LARGEST)}, the limit for a report")
        report = json.loads(content)
        if report["schema"] > SCHEMA:
            raise UsageError(f"{path} was written by a newer dsdoctor")
        redactor = Redactor(os.environ)
        return {redactor.text(name): redactor.text(value) for name, value in _traits(report)}
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        why = f": {error}" if isinstance(error, json.JSONDecodeError) else ""
        raise UsageError(f"{path} is not a report of `dsdoctor check --format json`{why}") from None


def _compared_parts(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The other facts may have another form in a report of another release."""
    parts = {name: facts[name] for name in COMPARED_FACTS if name in facts}
    return {**parts, "job": {name: facts["job"].get(name) for name in ("launch", "config")}}


def _traits(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    facts = from_json(Facts, _compared_parts(report["facts"]))
    yield "verdict", report["verdict"]
    problems = (each for each in reversed(report["findings"]) if each["status"] in ("fail", "unknown", "warn"))
    yield from ((f"problem {each['id']}", each["status"]) for each in problems)
    own = traits_of(facts)
    yield from own.items()
    yield "interpreter", facts.target.python
    if launch := facts.job.launch:
        yield from (
            ("launcher", launch.launcher.value),
            ("script", launch.script),
            ("arguments", shlex.join(launch.arguments)),
        )
        yield from ((f"launcher's --{name}", value or "given") for name, value in launch.flags.items())
    for node in facts.cluster.nodes if facts.cluster else ():
        yield (
            f"node {node.name}",
            str(node.obstacle or "")
            or ", ".join(f"{k} {v}" for k, v in node.traits.items() if own.get(k) != v)
            or "as above",
        )
    yield from ((f"op {op.name}", op.source.value) for op in facts.ops or ())
    yield from _settings("config ", (facts.job.config and facts.job.config.written) or {})
    yield from ((f"variable {name}", value) for name, value in facts.variables.items())
    installed = facts.packages.installed if facts.packages else {}
    yield from (
        (f"package {name}", each.version)
        for name, each in installed.items()
        if name not in ("torch", "deepspeed") or not getattr(facts, name)
    )


def _settings(prefix: str, block: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in block.items():
        if isinstance(value, Mapping) and value:
            yield from _settings(f"{prefix}{name}.", value)
        else:
            yield prefix + name, json.dumps(value, ensure_ascii=False)
