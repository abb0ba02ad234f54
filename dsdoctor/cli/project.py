"""A project's defaults: `[tool.dsdoctor]` in the nearest pyproject.toml."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from dsdoctor.cli.common import FORMATS
from dsdoctor.cli.job import JOB_OPTIONS
from dsdoctor.errors import UsageError

LARGEST_FILE = 1 << 20
SETTING_TYPES: dict[str, type] = {
    "python": str, "ops": list, "config": str, "ranks": int, "model": str, "hostfile": str, "script": str,
    "command": list, "static": bool, "strict": bool, "min-gpus": int, "only": list, "skip": list, "timeout": float,
    "format": str,
}  # fmt: skip
TYPE_NAMES = {
    str: "a string",
    list: "a list of strings",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def apply_defaults(options: argparse.Namespace) -> None:
    """Fills the options that the command line left as None. A job on the command line replaces the project's job."""
    path, settings = _find_settings()
    has_own_job = any(getattr(options, name, None) for name in ("ops", "script", "command", "launch_json", "remove"))
    is_python_the_projects = getattr(options, "python", "") is None
    for key, value in settings.items():
        name = key.replace("-", "_")
        value = _checked(path, key.replace("_", "-"), value)
        if getattr(options, name, False) is not None or (has_own_job and name in ("ops", *JOB_OPTIONS)):
            continue
        in_project = os.path.join(os.path.dirname(path), os.path.expanduser(value)) if isinstance(value, str) else ""
        is_path = name in ("config", "hostfile", "script") or (
            name in ("python", "model") and os.path.exists(in_project)
        )
        setattr(options, name, in_project if is_path else value)
        if name in ("script", "command"):
            options.cwd = os.path.dirname(path)
    if is_python_the_projects and getattr(options, "static", False) and options.python:
        from dsdoctor.job.target import is_in_project

        # In CI, --static must not run an interpreter that came with the checkout.
        if is_in_project(os.path.abspath(options.python), os.path.dirname(path)) and os.path.exists(options.python):
            options.python = None
    options.project_file = path


def _checked(path: str, key: str, value: Any) -> Any:
    if key not in SETTING_TYPES:
        raise UsageError(
            f"{path}: [tool.dsdoctor] has no setting {key!r}. The settings are {', '.join(SETTING_TYPES)}."
        )
    kind = SETTING_TYPES[key]
    if kind is list and isinstance(value, str):
        value = [value]
    elif kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (isinstance(value, list) and not all(isinstance(item, str) for item in value)):
        raise UsageError(f"{path}: {key} in [tool.dsdoctor] must be {TYPE_NAMES[kind]}")
    if key == "format" and value not in FORMATS:
        raise UsageError(f"{path}: format in [tool.dsdoctor] must be one of {', '.join(FORMATS)}")
    return value


def _find_settings() -> tuple[str, dict[str, Any]]:
    from dsdoctor.job.target import working_folder

    folder = working_folder()
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if os.path.dirname(folder) == folder or os.path.exists(os.path.join(folder, ".git")):
            return "", {}
        folder = os.path.dirname(folder)
    try:
        # The file names an interpreter to run, so we ignore another user's file in a folder such as /tmp.
        if hasattr(os, "geteuid") and os.stat(folder).st_mode & 0o002 and os.stat(path).st_uid != os.geteuid():
            return "", {}
        with open(path, "rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
        if "dsdoctor".encode("utf-16-le")[:-1] in content:
            raise ValueError("it is saved as UTF-16, and TOML must be UTF-8")
        if b"dsdoctor" not in content:
            return "", {}
        if len(content) > LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        return path, dict(tomllib.loads(content.decode("utf-8-sig")).get("tool", {}).get("dsdoctor", {}))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
