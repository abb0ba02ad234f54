"""Expands a word into arguments, as bash does."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from dsdoctor._util.unknowns import is_known, unknown
from dsdoctor.job.shell import lexer
from dsdoctor.job.shell.arithmetic import calculate
from dsdoctor.job.shell.state import SET_BY_OTHERS, State

MOST_MATCHES, MOST_WILD_FOLDERS = 10_000, 2
LONGEST_EDITED = 4096  # Trimming and replacing try every cut of a value.
_NAME = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])", re.ASCII)
_PARAMETER = re.compile(
    r"(#(?=[\w@*])|!(?=[\w@*#]))?(\w+|[@*#?$!-])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|\^\^?|,,?|:|$)(.*)", re.S
)
_LITERAL = re.compile(r"""[^\\'"`$]+""")
_RANGE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?(\d{1,9}))?")
_LETTERS = re.compile(r"([A-Za-z])\.\.([A-Za-z])(?:\.\.-?(\d{1,9}))?")
_INERT = re.compile(r"[\w./:,=+@%-]*")  # Most words, in which nothing expands.
_ESCAPES = dict(zip("abfvntre\\'\"", "\a\b\f\v\n\t\r\x1b\\'\"", strict=True))


class Piece(NamedTuple):
    text: str
    quoted: bool = False
    splits: bool = False  # An expansion outside quotes.


BREAK = Piece("\0")  # Between the items of "$@".


def unescape(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        code = found[1]
        if len(code) == 1 and code not in "01234567":
            return _ESCAPES.get(code, found[0])
        number = int(code, 8) % 256 if code[0] in "01234567" else int(code[1:], 16)
        return chr(min(number, 0x10FFFF)) if code[0] in "uU" else os.fsdecode(bytes([number]))

    return re.sub(r"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[^89])", character, text)


def _between_braces(word: str, opening: int) -> tuple[list[str], int]:
    """The parts between its own commas, and where the word goes on. No parts if it is never closed."""
    parts, depth, start, position = [], 0, opening + 1, opening
    while position < len(word):
        depth += {"{": 1, "}": -1}.get(word[position], 0)
        if depth == 0 or (depth == 1 and word[position] == ","):
            parts.append(word[start:position])
            start = position + 1
        if depth == 0:
            return parts, start
        position = lexer.after(word, position)
    return [], position


class Expander:
    def __init__(self, state: State, output_of: Callable[[str], str], on_unset: Callable[[str], None]) -> None:
        self._state, self._output_of, self._on_unset = state, output_of, on_unset
        self._is_lenient = False

    @contextmanager
    def lenient(self) -> Iterator[None]:
        """An unset variable is not an error here, because bash may skip these words or expand them in a child."""
        outer, self._is_lenient = self._is_lenient, True
        try:
            yield
        finally:
            self._is_lenient = outer

    def _refuse_unset(self, name: str, why: str) -> None:
        if not (self._is_lenient or self._state.is_open or SET_BY_OTHERS.fullmatch(name)):
            self._on_unset(f"${name} is not set, {why}")

    def fields(self, word: str) -> list[str]:
        self._state.budget.spend()
        if word and _INERT.fullmatch(word):
            return [word]
        split = (field for variant in self._braces(word) for field in self._split(self._pieces(self._tilde(variant))))
        return [match for field in split for match in self._matches(field)]

    def text(self, word: str) -> str:
        """Expands a word as in an assignment: to one value, with no splitting."""
        return word if _INERT.fullmatch(word) else _joined(self._pieces(self._tilde(word)))

    def document(self, body: str) -> str:
        with self.lenient():
            return _joined(self._pieces(body, escapable="$`\\\n"))

    def pattern(self, word: str) -> str:
        return _pattern(list(self._pieces(word)))

    def number(self, formula: str) -> int | None:
        return calculate(self.text(formula), self._state)

    def _tilde(self, word: str) -> str:
        return re.sub(r"^([A-Za-z_]\w*=)?~(?=/|$)", r'\1"$HOME"', word)

    def _braces(self, word: str) -> Iterator[str]:
        position = 0 if "{" in word else len(word)
        while position < len(word):
            if word[position] == "{":
                parts, end = _between_braces(word, position)
                self._state.budget.spend((end - position) // 20)
                choices = self._range(parts[0]) if len(parts) == 1 else parts
                if choices:
                    for choice in choices:
                        self._state.budget.spend(1 + len(word) // 100)
                        yield from self._braces(f"{word[:position]}{choice}{word[end:]}")
                    return
            position = lexer.after(word, position)
        yield word

    def _range(self, inside: str) -> list[str]:
        if not (ends := _RANGE.fullmatch(inside) or _LETTERS.fullmatch(inside)):
            return []
        are_letters = ends.re is _LETTERS
        first, last = (ord(end) if are_letters else int(end) for end in ends.group(1, 2))
        sign = 1 if first <= last else -1
        width = len(ends[1]) if ends[1].startswith("0") else 0
        numbers = range(first, last + sign, sign * (int(ends[3] or 1) or 1))
        self._state.budget.spend(len(numbers))
        return [chr(number) if are_letters else str(number).zfill(width) for number in numbers]

    def _pieces(self, text: str, escapable: str = "") -> Iterator[Piece]:
        """`escapable` is given between double quotes and in a here-document."""
        position, quoted = 0, bool(escapable)
        while position < len(text):
            name = _NAME.match(text, position)
            match = name or _LITERAL.match(text, position)
            end = match.end() if match else lexer.after(text, position, quoted)
            part, position = text[position:end], end
            if name or (part[0] in "$`" and part[1:2] not in ("", "'")):
                yield from self._expansion(part, quoted)
            elif part[0] == "\\":
                kept = part if quoted and part[1:] not in escapable else part[1:]
                if kept not in ("\n", ""):
                    yield Piece(kept, True)
            elif quoted or match or part == "$":
                yield Piece(part, quoted)
            elif part[0] == '"':
                yield from [Piece("", True)] if part == '""' else self._pieces(part[1:-1], '$`"\\\n')
            else:
                yield Piece(unescape(part[2:-1]).partition("\0")[0] if part[0] == "$" else part[1:-1], True)

    def _expansion(self, part: str, quoted: bool) -> Iterator[Piece]:
        values: list[str] | Iterator[Piece]
        if part.startswith(("$((", "$[")):
            result = self.number(part[3:-2] if part[1] == "(" else part[2:-1])
            values = [self._state.unknown("sum", part) if result is None else str(result)]
        elif part.startswith(("$(", "`")):
            values = [self._output_of(part[2:-1] if part[0] == "$" else part[1:-1]).rstrip("\n")]
        else:
            values = self._parameter(part[2:-1] if part[1] == "{" else part[1:], quoted)
        if not isinstance(values, list):
            yield from values
            return
        self._state.budget.spend(1 + len(values) + sum(map(len, values)) // 1000)
        for number, value in enumerate(values):
            if number:
                yield BREAK
            yield Piece(value, quoted, not quoted)

    def _parameter(self, inside: str, quoted: bool) -> list[str] | Iterator[Piece]:
        state, match = self._state, _PARAMETER.fullmatch(inside)
        if not match:
            return [unknown(inside)]
        lead, name, index, sign, operand = match.groups()
        if lead == "!":
            if not is_known(state.values(name)) or index not in (None, "@"):
                return [state.unknown(name, inside)]
            if index:
                return [str(number) for number in range(len(state.values(name) or ()))]
            name = state.value(name)
        whole = next((part for part in (name, index) if part in ("@", "*")), "")
        values = state.values(name) if whole else self._item(name, index)
        if sign.lstrip(":") in ("-", "=", "+", "?"):
            if not is_known(values):
                return [unknown(name)]
            is_set = bool(values) and (sign[0] != ":" or values != [""])
            if sign[-1] == "=" and not is_set:
                state.assign(name, self.text(operand))
                return [state.value(name)]
            if is_set == (sign[-1] == "+") and sign[-1] != "?":
                return self._operand(operand, quoted)
            if not is_set and sign[-1] == "?":
                self._refuse_unset(name, "and the script requires it")
                return [unknown(name)]
            if not is_set:
                return [""]
        elif values is None and not whole:
            if (
                "u" in state.options
                and not (index or lead)
                and is_known(state.values("@" if name.isdecimal() else name))
            ):
                self._refuse_unset(name, "and `set -u` is on")
            values = [state.when_unset(name)]
        values = values or []
        if lead == "#":
            if not is_known(values):
                return [unknown(f"length-of-{name}")]
            return [str(len(values if whole else values[0]))]
        if sign == ":" and whole:
            values = self._slice(state.arguments if name == whole else values, operand)
        elif sign and sign[-1] not in "-=?":
            values = [self._edited(value, sign, operand) for value in values]
        return [(state.values("IFS") or [" "])[0][:1].join(values)] if whole == "*" and quoted else values

    def _item(self, name: str, index: str | None) -> list[str] | None:
        values = self._state.values(name) or []
        if not index:
            return values[:1] or None
        key = self.text(index)
        position = calculate(key, self._state)
        # An unknown value may be several items, or a whole associative array.
        if values and (position is None or (key != "0" and not is_known(values))):
            return [self._state.unknown(f"item-of-{name}", key)]
        return values[position:][:1] or None

    def _operand(self, operand: str, quoted: bool) -> Iterator[Piece]:
        yield Piece("", quoted)
        for piece in self._pieces(operand if quoted else self._tilde(operand)):
            protected = quoted or piece.quoted
            yield piece if piece is BREAK else Piece(piece.text, protected, not protected)

    def _slice(self, items: list[str], operand: str) -> list[str]:
        start, length = lexer.partition(operand, ":")
        first, count = self.number(start), len(items) if length is None else self.number(length)
        if first is None or count is None:
            return [self._state.unknown("slice", repr((items, operand)))]
        return items[first:][:count] if first >= -len(items) else []

    def _edited(self, value: str, sign: str, operand: str) -> str:
        written, replacement = lexer.partition(operand, "/") if sign[0] == "/" else (operand, "")
        pattern = self.pattern(written)
        if not is_known([value, pattern]) or len(value) > LONGEST_EDITED:
            return self._state.unknown("edited", repr((value, sign, operand)))
        if sign == ":":
            return "".join(self._slice(list(value), operand))
        if sign[0] in "^,":
            change = str.upper if sign[0] == "^" else str.lower
            count = len(value) if len(sign) == 2 else 1
            return change(value[:count]) + value[count:]
        if sign[0] == "/":
            return self._replaced(value, pattern, self.text(replacement or ""), every=sign == "//")
        cuts = range(len(value) + 1)
        if sign in ("##", "%"):
            cuts = cuts[::-1]
        for cut in cuts:
            gone, kept = (value[:cut], value[cut:]) if sign[0] == "#" else (value[cut:], value[:cut])
            if fnmatch.fnmatchcase(gone, pattern):
                return kept
        return value

    def _replaced(self, value: str, pattern: str, replacement: str, every: bool) -> str:
        if pattern[:1] in ("#", "%") or re.search(r"[*?[]", pattern) or "&" in replacement:
            return self._state.unknown("edited", repr((value, pattern, replacement)))
        if not pattern:
            return value
        return value.replace(pattern, replacement, -1 if every else 1)

    def _split(self, pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
        separators = (self._state.values("IFS") or [" \t\n"])[0]
        field: list[Piece] = []
        for piece in (*pieces, BREAK):
            if piece is BREAK:
                parts = ["", ""]
            elif piece.splits and separators:
                parts = re.split(f"[{re.escape(separators)}]", piece.text)
            else:
                parts = [piece.text]
            for number, part in enumerate(parts):
                if number and field:
                    yield field
                    field = []
                if part or piece.quoted:
                    field.append(Piece(part, piece.quoted))

    def _matches(self, field: list[Piece]) -> list[str]:
        text = _joined(iter(field))
        if is_known(text) and any(not piece.quoted and glob.has_magic(piece.text) for piece in field):
            self._state.budget.spend(100)
            if sum(map(glob.has_magic, text.split("/"))) > MOST_WILD_FOLDERS:
                return [self._state.unknown("files", text)]
            if os.path.isdir(self._state.cwd):
                return sorted(islice(glob.iglob(_pattern(field), root_dir=self._state.cwd), MOST_MATCHES)) or [text]
        return [text]


def _joined(pieces: Iterator[Piece]) -> str:
    return "".join(" " if piece is BREAK else piece.text for piece in pieces)


def _pattern(pieces: list[Piece]) -> str:
    return "".join(glob.escape(piece.text) if piece.quoted else piece.text for piece in pieces)
