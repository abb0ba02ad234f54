"""The user's pip settings for indexes, mirrors and proxies, in the form that uv takes. uv reads none of pip's."""

from __future__ import annotations

import configparser
import contextlib
import os
from collections.abc import Mapping

VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX", "extra-index-url": "UV_INDEX", "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST", "constraint": "UV_CONSTRAINT", "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT", "proxy": "ALL_PROXY",
}  # fmt: skip
UV_OWN = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_CONFIG_FILE")


def _config_homes(env: Mapping[str, str]) -> list[str]:
    shared = (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*shared, env.get("XDG_CONFIG_HOME") or os.path.join(env.get("HOME", "/"), ".config")]


def read(env: Mapping[str, str], prefix: str) -> dict[str, str]:
    *shared, own = (os.path.join(home, "pip/pip.conf") for home in _config_homes(env))
    legacy = os.path.join(env.get("HOME", "/"), ".pip/pip.conf")
    files = [*shared, "/etc/pip.conf", legacy, own, os.path.join(prefix, "pip.conf"), env.get("PIP_CONFIG_FILE", "")]
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, UnicodeError):
        parser.read([] if files[-1] == os.devnull else files)
    sections = (parser[name] for name in ("global", "install") if parser.has_section(name))
    settings = {name.replace("_", "-"): value for section in sections for name, value in section.items()}
    return settings | {
        name[4:].lower().replace("_", "-"): value for name, value in env.items() if name.startswith("PIP_")
    }


def for_uv(env: Mapping[str, str], prefix: str, cwd: str) -> tuple[list[str], dict[str, str]]:
    """Returns flags and variables. Credentials stay in variables, where other users cannot see them."""
    settings = read(env, prefix)
    files = [os.path.join(cwd, "uv.toml"), "/etc/uv/uv.toml", *(f"{home}/uv/uv.toml" for home in _config_homes(env))]
    files.append(os.path.join(cwd, "pyproject.toml"))
    if any(map(env.get, UV_OWN)) or any(map(_names_an_index, files)):
        settings = {name: value for name, value in settings.items() if "index" not in name}
    variables = {
        variable: _value_for_uv(name, settings[name])
        for name, variable in VARIABLES.items()
        if settings.get(name) and variable not in env
    }
    if "UV_INDEX" in variables and "UV_INDEX_STRATEGY" not in env:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # This is how pip treats extra indexes.
    has_no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if has_no_index else [], variables


def _value_for_uv(name: str, value: str) -> str:
    if name in ("cert", "client-cert"):
        return value  # It is one path, which may contain spaces.
    separator = "," if name == "find-links" else " "
    return separator.join(value.split())


def _names_an_index(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        text = stream.read(1 << 20)
        return b"tool.uv.index" in text if path.endswith("pyproject.toml") else b"index" in text
    return False
