"""Finds the keys of a dict that a script may change after it creates or loads the dict."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from dsdoctor.job.python.module import Call, Module

ANYTHING = ""  # Any key may change.
INSIDE = ".*"  # This follows a key whose value is passed to other code, which matters if the value is a dict.
ONLY_READ = (
    "initialize", "print", "pprint", "dump", "dumps", "info", "debug", "Init", "len", "deepcopy", "int", "float",
)  # fmt: skip


def changes_to(name: str, module: Module, followed: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yields dotted keys. All variables with that name in the file count as the same variable."""
    if name in followed:
        return
    passed_to: set[str] = set()
    for use in module.loads[name]:
        keys, end = _keys_read(use, module)
        key, parent = ".".join(keys), module.parents[end]
        if not isinstance(getattr(end, "ctx", ast.Load()), ast.Load):
            yield key
        elif isinstance(parent, ast.Attribute):
            if parent.attr not in ("keys", "get"):
                yield key and key + INSIDE
        elif isinstance(parent, ast.Return | ast.Compare | ast.FormattedValue | ast.If):
            continue
        elif keys or isinstance(end, ast.Subscript | ast.Call):
            yield key and key + INSIDE
        elif (others := _receivers(use, module)) is None or len(followed) > 4:
            yield ANYTHING
        else:
            passed_to.update(others)
    for other in passed_to:
        yield from changes_to(other, module, followed | {name})


def _keys_read(node: ast.AST, module: Module) -> tuple[list[str], ast.AST]:
    """Follows `[key]` and `.get(key)`. Returns the leading keys that are constants, and the last node."""
    keys: list[str] = []
    is_written_out = True
    while True:
        parent = module.parents[node]
        call = module.parents.get(parent)
        if isinstance(parent, ast.Subscript) and parent.value is node:
            node, key = parent, parent.slice
        elif getattr(parent, "attr", "") == "get" and isinstance(call, ast.Call) and call.args:
            node, key = call, call.args[0]
        else:
            return keys, node
        is_written_out &= isinstance(key, ast.Constant)
        if is_written_out:
            keys.append(str(getattr(key, "value", "")))


def _receivers(use: ast.AST, module: Module) -> list[str] | None:
    """Returns the names that receive the whole dict, or None if it goes somewhere that cannot be followed."""
    parent = module.parents[use]
    if isinstance(parent, ast.Assign):
        names = [target.id for target in parent.targets if isinstance(target, ast.Name)]
        return names if len(names) == len(parent.targets) else None
    taker = module.parents[parent] if isinstance(parent, ast.keyword) else parent
    if not isinstance(taker, ast.Call):
        return None
    name = Call(taker, module.scope, False).name
    if name in ONLY_READ or name.endswith(("Arguments", "Config", "Plugin")):
        return []
    function = module.definition(name)
    if not isinstance(function, ast.FunctionDef) or function.args.vararg or function.args.kwarg:
        return None
    parameters = [parameter.arg for parameter in function.args.args]
    return [str(parent.arg)] if isinstance(parent, ast.keyword) else parameters[taker.args.index(use) :][:1]  # type: ignore[arg-type]
