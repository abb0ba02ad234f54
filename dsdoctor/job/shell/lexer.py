"""Splits one simple command into words, unexpanded.

tree-sitter gives a script its structure, but cuts words such as `$a/$b-$c.txt` in the wrong places.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

REDIRECTION = re.compile(r"(?:\d+|&)?(?:<<<|<<-?|>>|[<>]&|>\||<>|[<>])(?!\()")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[([^\]]*)\])?(\+?)=(.*)", re.S)
CLOSERS = {"(": ")", "{": "}", "[": "]"}
_BLANKS = re.compile(r"(?:[ \t]|\\\n|\\\Z)*(?:#.*)?")
_COMMENT = re.compile(r"#.*")
_PLAIN = re.compile(r"""[^\s\\'"`$(<>&]+""", re.ASCII)
_QUOTES = {"'": re.compile(r"'[^']*'?"), "`": re.compile(r"`(?:\\.|[^`\\])*`?", re.S)}
_ANSI_C = re.compile(r"\$'(?:\\.|[^'\\])*'?", re.S)


def split(text: str, redirections: bool = True) -> Iterator[str]:
    """Words, redirection operators, and "\\n" for each line end that is not escaped."""
    position = 0
    while (position := _BLANKS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        operator = REDIRECTION.match(text, position) if redirections else None
        if operator or text[position] == "\n":
            end = operator.end() if operator else position + 1
        else:
            end = _end_of_word(text, position, redirections)
        yield text[position:end]
        position = end


def _end_of_word(text: str, start: int, redirections: bool) -> int:
    position = start
    while position < len(text) and text[position] not in " \t\n":
        if plain := _PLAIN.match(text, position):
            position = plain.end()
        elif redirections and position > start and REDIRECTION.match(text, position):
            break
        elif text[position] == "(" and position > start and text[position - 1] in "=<>":
            position = _after_brackets(text, position)
        else:
            position = after(text, position)
    return position


def after(text: str, position: int, in_quotes: bool = False) -> int:
    """The end of the escape, quotation, expansion or single character that starts here."""
    first, second = text[position], text[position + 1 : position + 2]
    if first == "\\":
        return min(position + 2, len(text))
    if first == "$" and second and second in CLOSERS:
        return _after_brackets(text, position + 1)
    quotation = _ANSI_C if first + second == "$'" else _QUOTES.get(first)
    if quotation and (first == "`" or not in_quotes):
        return quotation.match(text, position).end()  # type: ignore[union-attr]
    if first == '"' and not in_quotes:
        position += 1
        while position < len(text) and text[position] != '"':
            position = after(text, position, in_quotes=True)
    return min(position + 1, len(text))


def _after_brackets(text: str, position: int) -> int:
    opener, depth = text[position], 0
    while position < len(text):
        if opener == "(" and text[position] == "#" and text[position - 1] in " \t\n":
            position = _COMMENT.match(text, position).end()  # type: ignore[union-attr]
            continue
        if text[position] == opener:
            depth += 1
        elif text[position] == CLOSERS[opener]:
            depth -= 1
        position = after(text, position)
        if depth == 0:
            break
    return position


def partition(text: str, separator: str) -> tuple[str, str | None]:
    """Splits at the first separator that is outside quotes and expansions."""
    position = 0
    while position < len(text):
        if text[position] == separator:
            return text[:position], text[position + 1 :]
        position = after(text, position)
    return text, None
