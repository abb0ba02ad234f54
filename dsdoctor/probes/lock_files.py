"""Environments that are managed by a lock file. The managing tool reverts any change that pip makes there."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from typing import NamedTuple


class Owner(NamedTuple):
    tool: str  # "uv", "poetry" or "pixi".
    lock: str


def owner_of(prefix: str) -> Owner | None:
    in_pixi = re.fullmatch(r"(.*)/\.pixi/envs/[^/]+", prefix)
    if in_pixi:
        return _first_with_a_lock(in_pixi[1], "pixi")
    if os.path.basename(prefix) == ".venv":
        return _first_with_a_lock(os.path.dirname(prefix), "uv", "poetry")
    # These two tools keep the environment outside the project, so we look in the working folder.
    project = project_around(os.getcwd())
    named = os.environ.get("UV_PROJECT_ENVIRONMENT")
    if project and named and os.path.realpath(os.path.join(project, named)) == os.path.realpath(prefix):
        return _first_with_a_lock(project, "uv")
    if "/pypoetry/virtualenvs/" in prefix or (project and poetry_mark(project) in os.path.basename(prefix)):
        return Owner("poetry", os.path.join(project, "poetry.lock"))
    return None


def poetry_mark(project: str) -> str:
    """Poetry names a project's environment NAME-HASH-pyX.Y, where HASH comes from the project's path."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(project))).digest()
    return f"-{base64.urlsafe_b64encode(digest).decode()[:8]}-py"


def project_around(folder: str, names: tuple[str, ...] = ("uv.lock", "poetry.lock")) -> str:
    """The nearest folder that holds one of these, or nothing."""
    while not any(os.path.isfile(os.path.join(folder, name)) for name in names):
        if os.path.dirname(folder) == folder:
            return ""
        folder = os.path.dirname(folder)
    return folder


def _first_with_a_lock(project: str, *tools: str) -> Owner | None:
    owners = (Owner(tool, os.path.join(project, tool + ".lock")) for tool in tools)
    return next((owner for owner in owners if os.path.isfile(owner.lock)), None)
