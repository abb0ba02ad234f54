"""A probe. It runs in the job's interpreter, which can be Python 3.8 and has neither dsdoctor nor this plugin."""

import importlib.util


def run():
    return {"has_sqlite": importlib.util.find_spec("_sqlite3") is not None}
