"""What pip cannot install: packages from the system's package manager, or from conda-forge."""

import os

from dsdoctor import actions
from dsdoctor.facts.hardware import Place
from dsdoctor.findings import Proposal, manual
from dsdoctor.knowledge.places import CONTAINERS
from dsdoctor.situation import Situation

from .commands import as_root

INSTALL = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "yum": "yum install -y",
    "zypper": "zypper install -y",
    "pacman": "pacman -S --needed",
    "apk": "apk add",
}


def system_packages(situation: Situation, what: str, apt: str, rpm: str, **others: str) -> Proposal | None:
    manager = situation.package_manager
    if situation.is_from_log and not manager:
        manager, what = "apt-get", f"{what} (shown for Debian and Ubuntu)"
    if manager not in INSTALL:
        return None
    if manager == "apt-get":
        commands = ["apt-get update", f"{INSTALL[manager]} {apt}"]
    else:
        commands = [f"{INSTALL[manager]} {others.get(manager, rpm)}"]
    if Place.APPTAINER in situation.places:
        return manual(f"Add {what} to the image, under %post in its definition file", *commands)
    title = f"As root, install {what}"
    if CONTAINERS.intersection(situation.places):
        title += ". To keep it, add it to the image"
    return manual(title, *(as_root(situation, command) for command in commands))


def conda_prefix(
    situation: Situation, name: str, *specs: str, megabytes: int = 40, no_deps: bool = False
) -> actions.CondaPrefix:
    return actions.CondaPrefix(os.path.join(situation.data_dir, name), specs, megabytes << 20, no_deps)
