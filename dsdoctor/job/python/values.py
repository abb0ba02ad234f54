"""Evaluates an expression in the script, when the source and the command line determine its value."""

from __future__ import annotations

import ast
import functools
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dsdoctor._util.unknowns import is_known, unknown
from dsdoctor.facts.job import ConfigReader, Location
from dsdoctor.job.python.changes import changes_to
from dsdoctor.job.python.module import FUNCTIONS, Call, Module, Scope

UNKNOWN = unknown("computed")
MOST_STEPS = 20_000
_SIGNS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.USub: operator.neg, ast.Not: operator.not_, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not, ast.Gt: operator.gt,
}  # fmt: skip
_PURE: dict[str, Callable[..., Any]] = {
    "int": int, "float": float, "str": str, "bool": bool, "os.path.join": os.path.join,
    "os.path.dirname": os.path.dirname, "pathlib.Path": os.path.join,
}  # fmt: skip


@dataclass(frozen=True)
class Imported:
    name: str


@dataclass(frozen=True)
class CallResult:
    """What a call returns."""

    by: str  # The dotted name of the function.
    call: Call


@dataclass(frozen=True)
class LoadedFile:
    """The content of a file."""

    path: str
    reader: ConfigReader | None


class DictLiteral(dict[str, Any]):
    location: Location
    lines: dict[str, int]


def is_plain(value: Any) -> bool:
    return is_known(value) and isinstance(value, str | int | float | None)


class Resolver:
    def __init__(self, module: Module, parsed: Mapping[str, Any]) -> None:
        """`parsed` holds the values that the module's own parser gets from the command line."""
        self.module, self.parsed = module, parsed
        self.changes: set[str] = set()  # The keys that may change in the dicts seen so far.
        self._changes_to = functools.cache(lambda name: frozenset(changes_to(name, module)))
        self._steps = 0

    def value(self, node: ast.AST | None, scope: Scope) -> Any:
        self._steps = 0
        try:
            return self._of(node, scope)
        except RecursionError:
            return UNKNOWN

    def argument(self, call: Call, keyword: str, position: int | None = None) -> Any:
        """Returns None if the argument is not given."""
        given = call.argument(keyword, position)
        return given and self.value(given, call.scope)

    def callee(self, call: Call) -> str:
        found = self.value(call.node.func, call.scope)
        return found.name if isinstance(found, Imported) else ""

    @functools.cached_property
    def files_written(self) -> set[str]:
        opened = (call for call in self.module.calls_like("open") if "w" in str(self.argument(call, "mode", 1)))
        return {path for call in opened if isinstance(path := self.argument(call, "file", 0), str)}

    def _of(self, node: ast.AST | None, scope: Scope) -> Any:
        self._steps += 1
        if self._steps >= MOST_STEPS:
            return UNKNOWN
        match node:
            case ast.Constant(str() | int() | float() | None as constant):
                return constant
            case ast.List(items) | ast.Tuple(items):
                return [self._of(item, scope) for item in items]
            case ast.Dict(keys, items) as literal:
                return self._dict(
                    literal,
                    [(key and self._of(key, scope), item) for key, item in zip(keys, items, strict=True)],
                    scope,
                )
            case ast.Name(name):
                return self._name(name, scope)
            case ast.Attribute(base, name):
                return self._attribute(self._of(base, scope), name)
            case ast.IfExp(test, taken, otherwise):
                truth = self._of(test, scope)
                if not is_plain(truth):
                    return UNKNOWN
                return self._of(taken if truth else otherwise, scope)
            case ast.UnaryOp(sign, operand):
                return _apply(_SIGNS.get(type(sign)), self._of(operand, scope))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                operands = self._of(left, scope), self._of(right, scope)
                repeats = isinstance(sign, ast.Mult) and any(isinstance(value, str) for value in operands)
                return UNKNOWN if repeats else _apply(_SIGNS.get(type(sign)), *operands)
            case ast.JoinedStr(parts):
                return _apply(lambda *texts: "".join(map(str, texts)), *(self._of(part, scope) for part in parts))
            case ast.FormattedValue(inner, -1, None):
                return self._of(inner, scope)
            case ast.Call() as call:
                return self._call(Call(call, scope, False))
        return UNKNOWN

    def _dict(self, node: ast.AST, pairs: list[tuple[Any, ast.expr]], scope: Scope) -> DictLiteral:
        literal = DictLiteral()
        literal.location, literal.lines = self.module.location(node), {}
        for key, item in pairs:
            value = self._of(item, scope)
            if key is None and isinstance(value, DictLiteral):
                literal.update(value)
                literal.lines.update(value.lines)
            elif isinstance(key, str):
                literal[key], literal.lines[key] = _as_json(value), item.lineno
                literal.lines.update({f"{key}.{name}": line for name, line in getattr(value, "lines", {}).items()})
            else:
                literal[UNKNOWN] = UNKNOWN
        return literal

    def _name(self, name: str, scope: Scope) -> Any:
        owner: Scope | None = scope
        while owner and not owner.bindings.get(name):
            owner = owner.parent
        if owner is None:
            return self.module.path if name == "__file__" else Imported(name)
        bound = owner.bindings[name][0]
        if bound is None or any(other != bound for other in owner.bindings[name]):
            return UNKNOWN
        if isinstance(bound, str | ast.ClassDef | ast.FunctionDef):
            return Imported(bound if isinstance(bound, str) else f".{name}")
        value = self._parameter(bound, owner) if isinstance(bound, ast.arg) else self._of(bound, owner)
        if isinstance(value, DictLiteral | LoadedFile):
            self.changes.update(self._changes_to(name))
        return value

    def _parameter(self, parameter: ast.arg, scope: Scope) -> Any:
        """Returns the value of a parameter, which is known only if its function is called in one place."""
        function = scope.node
        if not isinstance(function, ast.FunctionDef) or len(self.module.loads[function.name]) != 1:
            return UNKNOWN
        calls, names = self.module.calls_of(function.name), [declared.arg for declared in function.args.args]
        if not calls or calls[0].spreads or parameter.arg not in names or function.decorator_list:
            return UNKNOWN
        if given := calls[0].argument(parameter.arg, names.index(parameter.arg)):
            return self._of(given, calls[0].scope)
        defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        return self._of(defaults.get(parameter.arg), self.module.scope)

    def _attribute(self, base: Any, name: str) -> Any:
        if isinstance(base, Imported):
            return Imported(f"{base.name}.{name}")
        is_parsed = isinstance(base, CallResult) and base.call.name in ("parse_args", "parse_known_args")
        return self.parsed.get(name, UNKNOWN) if is_parsed and name not in self.module.assigned_attributes else UNKNOWN

    def _call(self, call: Call) -> Any:
        function = self._of(call.node.func, call.scope)
        name = function.name if isinstance(function, Imported) else ""
        if name == "dict" and not call.node.args:
            return self._dict(call.node, [(keyword.arg, keyword.value) for keyword in call.node.keywords], call.scope)
        if name in _PURE:
            return _apply(_PURE[name], *(self._of(argument, call.scope) for argument in call.node.args))
        if name in ("os.path.abspath", "os.path.realpath") and call.node.args:
            path = self._of(call.node.args[0], call.scope)
            return os.path.normpath(path) if isinstance(path, str) and os.path.isabs(path) else UNKNOWN
        if name in ("json.load", "hjson.load") and call.node.args:
            opened = self._of(call.node.args[0], call.scope)
            if isinstance(opened, CallResult) and opened.by == "open":
                path = self._of(opened.call.argument("file", 0), opened.call.scope)
                skips_bom = "sig" in str(self._of(opened.call.argument("encoding"), opened.call.scope))
                reader = ConfigReader.STRICT_JSON if name == "json.load" else ConfigReader.HJSON
                if not isinstance(path, str):
                    return UNKNOWN
                return LoadedFile(path, None if skips_bom else reader)
        definition = self.module.definition(name[1:]) if name.startswith(".") else None
        if isinstance(definition, FUNCTIONS) and len((inner := self.module.scopes[definition]).returns) == 1:
            return self._of(inner.returns[0], inner)
        return CallResult(name, call)


def _apply(function: Callable[..., Any] | None, *operands: Any) -> Any:
    try:
        result = function(*operands) if function and all(map(is_plain, operands)) else UNKNOWN
        return result if len(str(result)) < 4096 else UNKNOWN
    except (TypeError, ValueError, ArithmeticError):
        return UNKNOWN


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value if isinstance(value, dict | str | int | float | None) else UNKNOWN
