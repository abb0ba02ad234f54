"""What pip cannot install: from the system's package manager, or from conda."""

import os
from shlex import join, quote

from dsdoctor import actions
from dsdoctor.actions import Command
from dsdoctor.findings import Fix
from dsdoctor.knowledge.places import CONTAINERS
from dsdoctor.situation import Situation

from .commands import as_root
from .grades import manual

MICROMAMBA = "https://micro.mamba.pm/api/micromamba"
INSTALL = {
    "apt-get": "apt-get install -y",
    "dnf": "dnf install -y",
    "yum": "yum install -y",
    "zypper": "zypper install -y",
    "pacman": "pacman -S --needed",
    "apk": "apk add",
}


def system_packages(here: Situation, what: str, apt: str, rpm: str, **others: str) -> Fix | None:
    manager = here.package_manager
    if here.is_from_log and not manager:
        manager, what = "apt-get", f"{what} (shown for Debian and Ubuntu)"
    if manager not in INSTALL:
        return None
    command = f"{INSTALL[manager]} {apt if manager == 'apt-get' else others.get(manager, rpm)}"
    update = ["apt-get update"] if manager == "apt-get" else []
    if "apptainer" in here.places:
        return manual(f"Add {what} to the image, under %post in its definition file", *update, command)
    lasting = "; add it to the image to keep it" if CONTAINERS.intersection(here.places) else ""
    return manual(f"As root, install {what}{lasting}", *(as_root(here, each) for each in (*update, command)))


def conda_install(here: Situation, *arguments: str) -> str:
    specs = tuple(each for each in arguments if not each.startswith("-"))
    text = join([here.conda or "conda", "install", "-y", "-p", here.prefix, *arguments])
    return Command(text, actions.Packages(specs, with_conda=True))


def conda_prefix(
    here: Situation, name: str, *packages: str, megabytes: int = 40, channel: str = "conda-forge"
) -> tuple[str, list[str]]:
    """A folder of dsdoctor's, and the commands that fill it, with or without conda on the machine."""
    prefix, conda, commands = os.path.join(here.data_dir, name), here.conda, []
    if not conda:
        platform = "linux-aarch64" if here.arch == "aarch64" else "linux-64"
        conda = os.path.join(here.data_dir, "bin", "micromamba")
        commands = [
            join(["mkdir", "-p", here.data_dir]),
            f"curl -fLs {MICROMAMBA}/{platform}/latest | tar -xj -C {quote(here.data_dir)} bin/micromamba",
        ]
    create = join([conda, "create", "-y", "-p", prefix, "--override-channels", "-c", channel, *packages])
    if channel != "conda-forge":
        return prefix, [*commands, create]
    specs = tuple(each for each in packages if each != "--no-deps")
    action = actions.CondaPrefix(prefix, specs, megabytes << 20, no_deps=specs != packages)
    return prefix, [*map(Command, commands), Command(create, action)]
