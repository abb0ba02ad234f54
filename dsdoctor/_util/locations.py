"""dsdoctor's own folders."""

import os
from collections.abc import Callable

import platformdirs

from dsdoctor.errors import UsageError


def cache_dir() -> str:
    """It is always safe to delete this folder."""
    return _folder("DSDOCTOR_CACHE_DIR", platformdirs.user_cache_dir, "cache")


def data_dir() -> str:
    """Fixes put their toolchains in this folder."""
    return _folder("DSDOCTOR_DATA_DIR", platformdirs.user_data_dir, "data")


def _folder(variable: str, usual: Callable[[str], str], name: str) -> str:
    if os.environ.get(variable):
        return os.path.abspath(os.environ[variable])
    if os.path.isabs(os.path.expanduser("~")):
        return os.path.abspath(usual("dsdoctor"))
    import tempfile

    # A container may run as a uid that has no name and no home.
    home = os.path.join(tempfile.gettempdir(), f"dsdoctor-{os.getuid()}")
    os.makedirs(home, 0o700, exist_ok=True)
    if os.lstat(home).st_uid != os.getuid():
        raise UsageError(f"there is no home folder, and {home} belongs to another user. Set HOME or {variable}")
    return os.path.join(home, name)
