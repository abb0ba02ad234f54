"""Evaluates `$(( ))`. The commonly used part of its syntax can be parsed as Python."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from dsdoctor._util.unknowns import unknown, whole_number
from dsdoctor.job.shell.state import State

_CHANGE = re.compile(r"([A-Za-z_]\w*)\s*(?:([-+*/%]?)=(?!=)(.+)|(\+\+|--))|(\+\+|--)\s*(\w+)", re.S)


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: _divide,
    ast.Mod: lambda left, right: left - right * _divide(left, right),
    ast.Pow: lambda left, right: left ** range(64).index(right),
    ast.LShift: lambda left, right: left << range(64).index(right), ast.RShift: operator.rshift,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Not: operator.not_,
    ast.And: all, ast.Or: any,
}  # fmt: skip


def calculate(text: str, state: State) -> int | None:
    """The `$` expansions in `text` must already be done."""
    return [_one_formula(formula, state) for formula in text.split(",")][-1]


def _one_formula(text: str, state: State) -> int | None:
    change = _CHANGE.fullmatch(text.strip())
    if change:
        name, step = change[1] or change[6], change[4] or change[5]
        operator_sign, operand = change[2], change[3]
        if step:
            formula = f"{name}{step[0]}1"
        elif operator_sign:
            formula = f"{name}{operator_sign}({operand})"
        else:
            formula = operand
        result = _one_formula(formula, state)
        state.assign(name, unknown(name) if result is None else str(result))
        if result is not None and text.strip().endswith(("++", "--")):
            return result - int(f"{step[0]}1")  # `x++` gives the old value.
        return result
    python = re.sub(r"!(?!=)", " not ", text).replace("&&", " and ").replace("||", " or ")
    try:
        return _value(ast.parse(" ".join(python.split()) or "0", mode="eval").body, state)
    except (SyntaxError, ValueError, LookupError, ArithmeticError, MemoryError):
        return None


def _value(node: ast.expr, state: State) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            found = whole_number(state.value(name) or state.when_unset(name) or 0)
            if found is not None:
                return found
        case ast.UnaryOp(sign, operand):
            return int(_OPERATORS[type(sign)](_value(operand, state)))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            result = int(_OPERATORS[type(sign)](_value(left, state), _value(right, state)))
            if abs(result) < 1 << 63:
                return result
        case ast.BoolOp(sign, operands):
            return int(_OPERATORS[type(sign)](_value(term, state) for term in operands))
    raise ValueError
