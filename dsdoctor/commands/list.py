"""What `dsdoctor list` shows."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dsdoctor._util.redact import Redactor
from dsdoctor.job.target import choose_target, working_folder
from dsdoctor.knowledge.deepspeed import KNOWN_OPS
from dsdoctor.plugins import load_plugins
from dsdoctor.probes.transport.runner import RunningProbe

Catalogue = dict[str, dict[str, str]]  # Section, name, description.


def build_catalogue(sections: Sequence[str], python: str | None, timeout: float) -> Catalogue:
    registry, redactor = load_plugins(), Redactor(os.environ)
    catalogue = {
        "checks": {check.name: check.description for check in registry.checks},
        "problems": {id: recipe.explanation for id, recipe in sorted(registry.recipes.items())},
        "ops": _ops(python, timeout) if "ops" in sections else {},
    }
    wanted = {section: catalogue[section] for section in sections}
    if registry.broken:
        wanted["broken_plugins"] = {name: redactor.text(repr(error)) for name, error in registry.broken.items()}
    return wanted


def _ops(python: str | None, timeout: float) -> dict[str, str]:
    target = choose_target(python, os.environ, working_folder())
    with RunningProbe([target.python], {"probe": "interpreter"}, os.environ, target.workdir, timeout) as probe:
        packages = probe.wait().get("packages", {})
    if not packages.get("op_names"):
        return dict.fromkeys(KNOWN_OPS, "in some DeepSpeed releases (DeepSpeed is not installed here)")
    version = packages["installed"].get("deepspeed", {}).get("version", "")
    return dict.fromkeys(packages["op_names"], f"in DeepSpeed {version}".strip())
