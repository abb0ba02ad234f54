"""What the installed packages' own metadata asks of each other."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dsdoctor.facts import Facts
from dsdoctor.versions import major_minor


class Unmet(NamedTuple):
    of: str
    of_version: str
    package: str
    requirement: str
    installed: str

    @property
    def sentence(self) -> str:
        found = f"{self.installed} is installed" if self.installed else "it is not installed"
        return f"{self.of} {self.of_version} requires {self.requirement}, but {found}"


def unmet_requirements(facts: Facts) -> Iterator[Unmet]:
    if not facts.packages or not facts.python:
        return
    from packaging.requirements import Requirement

    python = {"python_version": major_minor(facts.python.version), "python_full_version": facts.python.version}
    for name, distribution in facts.packages.installed.items():
        for line in distribution.requires:
            try:
                requirement = Requirement(line)
                package = re.sub(r"[_.]+", "-", requirement.name).lower()
                installed, marker = facts.packages.version(package), requirement.marker
                required = not marker or marker.evaluate({**python, "extra": ""})
                # An extra's bounds matter once the package is there.
                bounded = required or (
                    marker and any(marker.evaluate({**python, "extra": extra}) for extra in ("torch", "deepspeed"))
                )
                met = (
                    requirement.specifier.contains(_release(installed), prereleases=True) if installed else not required
                )
            except ValueError:  # Metadata or a version that pip would not accept either.
                continue
            if bounded and not met:
                yield Unmet(
                    name, distribution.version, package, f"{requirement.name}{requirement.specifier}", installed
                )


def _release(version: str) -> str:
    """NGC's 2.6.0a0+ecf3bae stands in for 2.6.0. The label stays, for requirements such as ==2.1.0+cu118."""
    return re.sub(r"(?<=\d)(a|b|rc|\.dev)\d+(?=\+)", "", version)
