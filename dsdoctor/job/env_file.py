"""dsdoctor.env: the variables that `fix` and `install` chose, as a POSIX file to source. It is parsed, never run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from shlex import quote

from dsdoctor.errors import UsageError

NAME = "dsdoctor.env"
HEADER = "# Written by dsdoctor. Load it with `. ./dsdoctor.env`, or start the job with `dsdoctor run -- COMMAND`.\n"


def setting(name: str, value: str | None) -> str:
    return f"unset {name}" if value is None else f"export {name}={quote(value)}"


def without_folders(name: str, value: str, folders: Iterable[str]) -> str:
    unwanted = set(map(os.path.normpath, folders))
    kept = [entry for entry in value.split(":") if entry and os.path.normpath(entry) not in unwanted]
    return setting(name, ":".join(kept) or None)


def addition(name: str, folder: str, last: bool = False) -> str:
    """Returns a line that adds a folder to a path. It avoids an empty entry, which means the working folder."""
    if last:
        return f'export {name}="${{{name}:+${name}:}}"{quote(folder)}'
    return f'export {name}={quote(folder)}"${{{name}:+:${name}}}"'


def applied(env: Mapping[str, str], folder: str) -> dict[str, str]:
    """Returns `env` after sourcing the folder's file, if it has one. Sourcing it twice changes nothing more."""
    path = os.path.join(folder, NAME)
    if not os.path.exists(path):
        return dict(env)
    from dsdoctor.job.variables import after_sourcing

    changed = after_sourcing(path, env)
    for name, value in changed.items():
        if name.endswith("PATH") and name in env and value != env[name]:
            entries = value.split(":")
            # Activating an environment afterwards puts its folder first, and the file is still in effect.
            if set(entries) == set(env[name].split(":")) and len(set(entries)) < len(entries):
                changed[name] = env[name]
    return changed


def is_pending(folder: str, *envs: Mapping[str, str]) -> bool:
    """Whether the folder has a file that is not in effect in any of these environments."""
    try:
        return all(applied(env, folder) != env for env in envs)
    except UsageError:
        return False  # `check` judges the job's variables, and does not need this file.
