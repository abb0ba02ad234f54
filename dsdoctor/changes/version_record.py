"""The file in which DeepSpeed's setup.py notes which ops are prebuilt, and for which torch and accelerator."""

import ast
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

FILE_NAME = "git_version_info_installed.py"


class VersionRecord:
    def __init__(self, source: bytes) -> None:
        self._lines = source.splitlines(keepends=True)
        self._spans: dict[str, slice] = {}
        self.values: dict[str, Any] = {}
        for node in ast.parse(source).body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                with contextlib.suppress(ValueError):
                    self.values[node.targets[0].id] = ast.literal_eval(node.value)
                    self._spans[node.targets[0].id] = slice(node.lineno - 1, node.end_lineno)
        if not all(isinstance(self.values.get(name), dict) for name in ("installed_ops", "torch_info")):
            raise ValueError(f"{FILE_NAME} does not set installed_ops and torch_info")

    @property
    def prebuilt(self) -> list[str]:
        return [name for name, installed in self.values["installed_ops"].items() if installed]

    def with_ops(self, prebuilt: Iterable[str], built_for: Mapping[str, Any] | None = None, **changes: Any) -> bytes:
        """Returns the file with exactly these ops marked. Lines that need no change stay as they are."""
        changes["installed_ops"] = dict.fromkeys(self.values["installed_ops"], False) | dict.fromkeys(prebuilt, True)
        if built_for:
            changes["torch_info"] = self.values["torch_info"] | built_for["torch_info"]
            changes["accelerator_name"] = built_for["accelerator_name"]
        lines = list(self._lines)
        # Older releases record no accelerator, and get none.
        for name in sorted(changes.keys() & self._spans.keys(), key=lambda name: -self._spans[name].start):
            lines[self._spans[name]] = [f"{name}={changes[name]!r}\n".encode()]
        return b"".join(lines)
