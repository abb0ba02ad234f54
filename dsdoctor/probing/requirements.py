"""Finds the requirements of installed packages that are not met."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement

from dsdoctor._util.versions import major_minor

# The version bounds of these extras matter if the package is installed.
EXTRAS = ("torch", "deepspeed")


def unmet_requirements(python: str, installed: dict[str, dict[str, Any]]) -> Iterator[dict[str, str]]:
    environment = {"python_version": major_minor(python), "python_full_version": python}
    for name, distribution in installed.items():
        for line in distribution.get("requires", ()):
            try:
                requirement = Requirement(line)
                package = re.sub(r"[_.]+", "-", requirement.name).lower()
                version = installed.get(package, {}).get("version", "")
                if _is_met(requirement, version, environment):
                    continue
            except ValueError:  # Metadata or a version that pip would not accept either.
                continue
            yield {
                "of": name,
                "of_version": distribution["version"],
                "package": package,
                "requirement": f"{requirement.name}{requirement.specifier}",
                "installed": version,
            }


def _is_met(requirement: Requirement, version: str, environment: dict[str, str]) -> bool:
    marker, extras = requirement.marker, ("", *EXTRAS) if version else ("",)
    if marker and not any(marker.evaluate({**environment, "extra": extra}) for extra in extras):
        return True
    # NGC's 2.6.0a0+ecf3bae stands in for 2.6.0. The label stays, for requirements such as ==2.1.0+cu118.
    release = re.sub(r"(?<=\d)(a|b|rc|\.dev)\d+(?=\+)", "", version)
    return bool(version) and any(
        requirement.specifier.contains(candidate, prereleases=True) for candidate in (version, release)
    )
