"""Files that a package's record lists and that are gone, as after a killed installer or a purge of scratch space."""

from __future__ import annotations

import csv
import os
import re
from importlib import metadata
from typing import Any


def behind(failure: dict[str, Any]) -> dict[str, Any] | None:
    """Looks only at the packages that the error is about, or was raised in."""
    raised_in = re.search(r"-packages/(\w+)", failure["origin"])
    for package in (failure["module"].partition(".")[0], raised_in[1] if raised_in else ""):
        missing = _missing_code(package) if package else []
        if missing:
            return {"package": package, "count": len(missing), "example": missing[0]}
    return None


def _missing_code(package: str) -> list[str]:
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return []
    # From Python 3.12, `distribution.files` leaves out what is missing.
    listed = [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]
    # Container images often delete the tests of their packages.
    code = [path for path in listed if path.endswith((".py", ".so")) and not {"test", "tests"} & set(path.split("/"))]
    return [path for path in code if not os.path.exists(str(distribution.locate_file(path)))]
