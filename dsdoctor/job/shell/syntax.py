"""A script's statements, as tree-sitter finds them."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

# People comment out a block with a here-document that has no command, which tree-sitter rejects.
_BARE_DOCUMENT = re.compile(r"""(?<!\\\n)^(?=[ \t]*<<-? *["']?\w+["']?[ \t]*$)""", re.M)
_ESCAPED_BLANK = re.compile(rb"(\\\\)|\\[ \t]")  # tree-sitter reads an escaped blank as a separator.
# tree-sitter has its own grammar for the inside of `[ ]`, and it rejects some tests that bash accepts.
_INSIDE_A_TEST = re.compile(rb"""(?<=\[ )(?:"[^"\n]*"|'[^'\n]*'|\\.|[^\n"'\\;&|()`]){1,200}?(?= \](?:[\s;]|$))""")


@functools.cache
def _parser() -> Parser:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


class Script:
    def __init__(self, text: str, file: str = "") -> None:
        """`file` is empty if the text does not come from a file."""
        self.file = file
        text = text.replace("\0", "").rstrip().removesuffix("\\")  # A last backslash continues nothing.
        self._source = _BARE_DOCUMENT.sub(": ", text).encode(errors="surrogateescape") + b"\n"
        # A stand-in of the same length is parsed, and a statement's words are then taken from the source.
        stand_in = _ESCAPED_BLANK.sub(lambda found: found[1] or b"__", self._source)
        self.root = _parser().parse(stand_in).root_node
        if self.root.has_error:
            self.root = _parser().parse(_INSIDE_A_TEST.sub(lambda found: b"_" * len(found[0]), stand_in)).root_node

    def text(self, node: Node | None) -> str:
        return self._slice(node.start_byte, node.end_byte) if node else ""

    def between(self, first: Node, last: Node) -> str:
        return self._slice(first.end_byte, last.start_byte)

    def after(self, child: Node, parent: Node) -> str:
        return self._slice(child.end_byte, parent.end_byte)

    def _slice(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="surrogateescape")


def children(node: Node, *kinds: str) -> list[Node]:
    return [part for part in node.children if part.type in kinds]


def child(node: Node, *kinds: str) -> Node:
    """Returns the first child of one of these kinds. If a faulty script has none, returns the last child."""
    return next((part for part in node.children if part.type in kinds), node.children[-1])
