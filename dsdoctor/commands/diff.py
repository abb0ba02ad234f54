"""`dsdoctor.diff`: what changed between two saved reports. It compares them as it does the nodes of a cluster."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from typing import Any, NamedTuple

from dsdoctor._util.defaults import SCHEMA
from dsdoctor._util.phrases import size
from dsdoctor._util.records import from_json
from dsdoctor._util.redact import Redactor
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts, Node
from dsdoctor.findings import Status
from dsdoctor.job.plan import StrPath
from dsdoctor.knowledge.traits import Difference, traits_of

LARGEST_REPORT = 64 << 20
ABSENT = "-"
COMPARED_FACTS = (
    "cluster", "deepspeed", "devices", "machine", "nvidia", "ops", "packages", "python", "target", "toolchain", "torch",
    "variables",
)  # fmt: skip


class Change(NamedTuple):
    what: str
    before: str
    after: str


class _Section(IntEnum):
    """Changes are listed in this order."""

    VERDICT = auto()
    PROBLEMS = auto()
    ENVIRONMENT = auto()
    NODES = auto()
    OPS = auto()
    CONFIG = auto()
    VARIABLES = auto()
    PACKAGES = auto()


def diff(before: StrPath, after: StrPath) -> list[Change]:
    """The verdict and the problems come first, and then the machine, the config, variables and packages."""
    old, new = _described(before), _described(after)
    changes = []
    for key in sorted({**old, **new}, key=lambda key: key[0]):
        name, old_value, new_value = key[1], old.get(key, ABSENT), new.get(key, ABSENT)
        if old_value != new_value:
            changes.append(Change(name, *Difference(name, old_value, new_value, holders=()).shown))
    return changes


def _described(path: StrPath) -> dict[tuple[_Section, str], str]:
    try:
        with open(path, "rb") as stream:
            content = stream.read(LARGEST_REPORT + 1)
        if len(content) > LARGEST_REPORT:
            raise UsageError(f"{path} is larger than {size(LARGEST_REPORT)}, the limit for a report")
        report = json.loads(content)
        if report["schema"] > SCHEMA:
            raise UsageError(f"{path} was written by a newer dsdoctor")
        redactor = Redactor(os.environ)
        return {(section, redactor.text(name)): redactor.text(value) for section, name, value in _rows(report)}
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


def _rows(report: Mapping[str, Any]) -> Iterator[tuple[_Section, str, str]]:
    facts = from_json(Facts, _compared_parts(report["facts"]))
    traits = traits_of(facts)
    yield _Section.VERDICT, "verdict", report["verdict"]
    # The worst finding of an id comes first in the report. In reverse, it replaces the others.
    for finding in reversed(report["findings"]):
        if finding["status"] in (Status.FAIL, Status.UNKNOWN, Status.WARN):
            yield _Section.PROBLEMS, f"problem {finding['id']}", finding["status"]
    for name, value in (*traits.items(), *_launch(facts)):
        yield _Section.ENVIRONMENT, name, value
    for node in facts.cluster.nodes if facts.cluster else ():
        yield _Section.NODES, f"node {node.name}", _node_state(node, traits)
    for op in facts.ops or ():
        yield _Section.OPS, f"op {op.name}", op.source.value
    for name, value in _settings("config ", (facts.job.config and facts.job.config.written) or {}):
        yield _Section.CONFIG, name, value
    for name, value in facts.variables.items():
        yield _Section.VARIABLES, f"variable {name}", value
    for name, package in facts.packages.installed.items() if facts.packages else ():
        is_a_trait = name in ("torch", "deepspeed") and getattr(facts, name)
        if not is_a_trait:
            yield _Section.PACKAGES, f"package {name}", package.version


def _launch(facts: Facts) -> Iterator[tuple[str, str]]:
    yield "interpreter", facts.target.python
    if launch := facts.job.launch:
        yield "launcher", launch.launcher.value
        yield "script", launch.script
        yield "arguments", shlex.join(launch.arguments)
        for name, value in launch.flags.items():
            yield f"launcher's --{name}", value or "given"


def _node_state(node: Node, usual: Mapping[str, str]) -> str:
    if node.obstacle:
        return node.obstacle.value
    unusual = [f"{name} {value}" for name, value in node.traits.items() if usual.get(name) != value]
    return ", ".join(unusual) or "as above"


def _settings(prefix: str, block: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in block.items():
        if isinstance(value, Mapping) and value:
            yield from _settings(f"{prefix}{name}.", value)
        else:
            yield prefix + name, json.dumps(value, ensure_ascii=False)
