"""dsdoctor's own folders."""

import os

import platformdirs


def cache_dir() -> str:
    """Always safe to delete."""
    return os.path.abspath(os.environ.get("DSDOCTOR_CACHE_DIR") or platformdirs.user_cache_dir("dsdoctor"))


def data_dir() -> str:
    """Where recipes put toolchains."""
    return os.path.abspath(os.environ.get("DSDOCTOR_DATA_DIR") or platformdirs.user_data_dir("dsdoctor"))
