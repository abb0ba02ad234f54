"""Parses JSON with comments and trailing commas, as VS Code does, and keeps the position of every value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

DEEPEST = 64
_DECODER = json.JSONDecoder(strict=False)
_TOKEN = re.compile(
    r"(?P<gap>[\s\ufeff]+|//[^\r\n]*|/\*.*?\*/)|[{}\[\]:,]"
    r'|(?P<plain>"(?:[^"\\\r\n]|\\[^\r\n])*"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)',
    re.S,
)


class Malformed(ValueError):
    def __init__(self, problem: str, text: str, position: int) -> None:
        line = text.count("\n", 0, position) + 1
        super().__init__(f"line {line}: {problem}")


@dataclass
class Node:
    start: int
    end: int
    value: Any
    children: list[Node] = field(default_factory=list)
    key: str = ""  # Only a member of an object has `key` and `key_start`.
    key_start: int | None = None
    comma: int | None = None  # The position of the comma after the value.

    @property
    def first(self) -> int:
        return self.start if self.key_start is None else self.key_start

    @cached_property
    def members(self) -> dict[str, Node]:
        """If two members have the same key, the last one counts."""
        return {child.key: child for child in self.children if child.key_start is not None}


def parse(text: str) -> Node | None:
    """Returns None if the text has only comments. Raises `Malformed`."""
    parser = _Parser(text)
    root = parser.value(0) if parser.token else None
    if parser.token:
        raise parser.expected("the end of the file")
    return root


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise Malformed(_why_no_token(text, position), text, position)
        position = token.end()
        if not token["gap"]:
            yield token


def _why_no_token(text: str, position: int) -> str:
    if text.startswith('"', position):
        return "a string is not closed"
    if text.startswith("/*", position):
        return "a comment is not closed"
    return f"unexpected character {text[position]!r}"


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, _tokens(text)
        self.token = next(self._tokens, None)

    def expected(self, what: str) -> Malformed:
        return Malformed(f"expected {what}", self._text, self.token.start() if self.token else len(self._text.rstrip()))

    def _take(self, start: str = "") -> re.Match[str] | None:
        token = self.token
        if token is None or not token[0].startswith(start):
            return None
        self.token = next(self._tokens, None)
        return token

    def value(self, depth: int) -> Node:
        if opening := self._take("{") or self._take("["):
            if depth == DEEPEST:
                raise Malformed(f"the file is nested over {DEEPEST} levels deep", self._text, opening.start())
            return self._container(opening, depth)
        if not (self.token and self.token["plain"] and (token := self._take())):
            raise self.expected("a value")
        try:
            return Node(*token.span(), _DECODER.decode(token[0]))
        except ValueError as error:
            raise Malformed(getattr(error, "msg", "a number is too long"), self._text, token.start()) from None

    def _container(self, opening: re.Match[str], depth: int) -> Node:
        is_object, children = opening[0] == "{", list[Node]()
        closer = "}" if is_object else "]"
        while not (closing := self._take(closer)):
            if children and children[-1].comma is None:
                raise self.expected(f"a comma or {closer}")
            child = self._member(depth + 1) if is_object else self.value(depth + 1)
            child.comma = comma.start() if (comma := self._take(",")) else None
            children.append(child)
        value = {item.key: item.value for item in children} if is_object else [item.value for item in children]
        return Node(opening.start(), closing.end(), value, children)

    def _member(self, depth: int) -> Node:
        if not (self.token and self.token[0].startswith('"')):
            raise self.expected("a key in double quotes")
        key = self.value(depth)
        if not self._take(":"):
            raise self.expected("a colon")
        node = self.value(depth)
        node.key, node.key_start = key.value, key.start
        return node


def comments_in(text: str) -> list[str]:
    return [token[0] for token in _TOKEN.finditer(text) if token[0].startswith("/")]
