"""One Python file, indexed: its calls, and what each name is bound to."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dsdoctor.facts.job import Location

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
BRANCHES = (ast.If, ast.IfExp, ast.Try, ast.While, ast.Match)
INDEXED = (ast.Name, ast.Call, ast.Attribute, ast.arg, ast.Return, ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom)
LEAVES = (ast.Name, ast.Constant)


@dataclass(eq=False)
class Scope:
    node: ast.AST
    parent: Scope | None = None
    # An expression, a definition, a parameter, the dotted name of an import, or None for anything else.
    bindings: defaultdict[str, list[ast.AST | str | None]] = field(default_factory=lambda: defaultdict(list))
    returns: list[ast.expr | None] = field(default_factory=list)


class Call(NamedTuple):
    node: ast.Call
    scope: Scope
    is_conditional: bool

    @property
    def name(self) -> str:
        """The last part of the called name, as written."""
        function = self.node.func
        return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")

    def argument(self, keyword: str, position: int | None = None) -> ast.expr | None:
        named = next((given.value for given in self.node.keywords if given.arg == keyword), None)
        return named or (self.node.args[position] if position is not None and position < len(self.node.args) else None)

    @property
    def spreads(self) -> bool:
        """Whether the call has `*arguments` or `**keywords`."""
        starred = any(isinstance(argument, ast.Starred) for argument in self.node.args)
        return starred or any(keyword.arg is None for keyword in self.node.keywords)


class Module:
    def __init__(self, path: str, file: str, source: str, tree: ast.Module) -> None:
        self.path, self.file, self.source = path, file, source
        self.scope = Scope(tree)
        self.scopes: dict[ast.AST, Scope] = {}
        self._calls: list[Call] = []
        self._calls_like: dict[str, list[Call]] = {}
        self._mentions: dict[str, bool] = {}
        self._calls_of: defaultdict[str, list[Call]] = defaultdict(list)
        self._runs: dict[ast.AST, bool] = {}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.loads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self.assigned_attributes: set[str] = set()
        self._visit(tree, self.scope, False)

    def location(self, node: ast.AST) -> Location:
        return Location(self.file, getattr(node, "lineno", 0))

    def mentions(self, pattern: str) -> bool:
        if pattern not in self._mentions:
            self._mentions[pattern] = bool(re.search(pattern, self.source))
        return self._mentions[pattern]

    def calls_like(self, pattern: str) -> list[Call]:
        """Returns the calls whose whole `name` matches the pattern, in source order."""
        if pattern not in self._calls_like:
            fits = re.compile(pattern).fullmatch
            self._calls_like[pattern] = [call for call in self._calls if fits(call.name)]
        return self._calls_like[pattern]

    def definition(self, name: str) -> ast.AST | str | None:
        """Returns the first value that the top level of the file binds to that name."""
        return (self.scope.bindings.get(name) or [None])[0]

    def surely_runs(self, call: Call) -> bool:
        function = call.scope.node
        if call.is_conditional or call.scope is self.scope:
            return not call.is_conditional
        if function not in self._runs:
            self._runs[function] = False  # This ends the recursion if the function calls itself.
            is_named = isinstance(function, ast.FunctionDef)
            self._runs[function] = is_named and any(map(self.surely_runs, self.calls_of(getattr(function, "name", ""))))
        return self._runs[function]

    def conditions_of(self, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
        """The tests of the `if` statements around it, each with the outcome that leads here."""
        while parent := self.parents.get(node):
            if isinstance(parent, ast.If) and node is not parent.test and not _is_main_guard(parent):
                yield parent.test, not parent.orelse or getattr(node, "lineno", 0) < parent.orelse[0].lineno
            node = parent

    def calls_of(self, name: str) -> list[Call]:
        return self._calls_of[name]

    def _visit(self, node: ast.AST, scope: Scope, is_conditional: bool) -> None:
        if isinstance(node, INDEXED):
            self._index(node, scope, is_conditional)
        elif isinstance(node, SCOPES):
            scope.bindings[getattr(node, "name", "")].append(node)
            scope, is_conditional = self.scopes.setdefault(node, Scope(node, scope)), False
        elif isinstance(node, BRANCHES) and not _is_main_guard(node):
            is_conditional = True
        if isinstance(node, LEAVES):
            return
        for child in ast.iter_child_nodes(node):
            self.parents[child] = node
            self._visit(child, scope, is_conditional)

    def _index(self, node: ast.AST, scope: Scope, is_conditional: bool) -> None:
        match node:
            case ast.Call():
                self._calls.append(Call(node, scope, is_conditional))
                self._calls_of[getattr(node.func, "id", "")].append(self._calls[-1])
            case ast.Name(name, ast.Load()):
                self.loads[name].append(node)
            case ast.Name(name):
                scope.bindings[name].append(
                    None if is_conditional and name in self.scope.bindings else self._bound(node)
                )
            case ast.Attribute(_, name, ast.Store() | ast.Del()):
                self.assigned_attributes.add(name)
            case ast.arg(name):
                scope.bindings[name].append(node)
            case ast.Return(value):
                scope.returns.append(value)
            case ast.Global(names) | ast.Nonlocal(names):
                for name in names:
                    self.scope.bindings[name].append(None)
                    scope.bindings[name].append(None)
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    scope.bindings[alias.asname or top].append(alias.name if alias.asname else top)
            case ast.ImportFrom(package, aliases):
                for alias in aliases:
                    scope.bindings[alias.asname or alias.name].append(f"{package or ''}.{alias.name}")

    def _bound(self, name: ast.Name) -> ast.AST | None:
        match self.parents[name]:
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.withitem(context_expr=value):
                return value
            case ast.Tuple([first, *_]) as names if first is name:  # args, rest = parser.parse_known_args()
                value = getattr(self.parents[names], "value", None)
                is_parse = isinstance(value, ast.Call) and getattr(value.func, "attr", "") == "parse_known_args"
                return value if is_parse else None
        return None


def _is_main_guard(node: ast.AST) -> bool:
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return True
    return False
