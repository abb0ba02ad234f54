"""How a problem shows in a log. Plugins declare symptoms, and `explain` looks for them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, Protocol

Values = Mapping[str, str]


class Weight(IntEnum):
    """How much a message says about why the job ended. The message with the lowest weight is the cause."""

    CAUSE = 0
    GENERAL = 1  # Names a cause, but another message may name it better.
    UNEXPLAINED = 2  # A real failure whose cause is not known. Any exception without a symptom is one.
    SIGN = 3  # Usually means this cause, as a kill by signal 9 does.
    LAST_RESORT = 4  # What the other ranks print after any failure, so a cause only when nothing else failed.
    ECHO = 5  # Shows that the job failed, and never why.
    HARMLESS = 6


class Context(Protocol):
    """What a condition may ask about the line on which a template matched."""

    @property
    def frames(self) -> tuple[str, ...]:
        """The frames of the line's traceback, outermost first, in the form `path in function: source`."""

    def find(self, template: str, before: int | None, after: int | None) -> Values | None:
        """Finds the nearest match within that many lines of the same rank. None searches all ranks and lines."""


Condition = Callable[[Context], Values | None]


class Symptom(NamedTuple):
    id: str
    says: str
    templates: tuple[str, ...]
    weight: Weight
    when: tuple[Condition, ...]
    explains: tuple[str, ...]
    values: Values
    one_per: str = ""

    def summary(self, values: Values) -> str:
        def part(text: str) -> str:
            names = re.findall(r"\{(\w+)\}", text)
            return text.format_map(values) if all(map(values.get, names)) else ""

        return "".join(map(part, re.split(r"[\[\]]", self.says)))


def symptom(
    id: str,
    says: str,
    *templates: str,
    weight: Weight = Weight.CAUSE,
    when: Iterable[Condition] = (),
    explains: Iterable[str] = (),
    one_per: str = "",
    **values: str,
) -> Symptom:
    """Declare the messages that show a problem.

    A template is the message as printed, with `...` for any text, `{name}` for a word to keep and `{name:REGEX}` for
    something narrower. `says` is the summary; a part in [brackets] is left out if the log lacks a value in it. The
    recipe gets those values, and `values`. If a problem in `explains` is seen too, this one is its cause whatever
    its weight, and even if it was printed as a warning. For an error that lists several faults, `one_per` names the
    value that tells them apart, and each gets a finding of its own.
    """
    for template in templates:
        if len(anchor(template)) < SHORTEST_ANCHOR:
            raise ValueError(f"the template {template!r} of {id} has too little fixed text to be searched for")
    return Symptom(id, says, templates, weight, tuple(when), tuple(explains), values, one_per)


def near(*templates: str, before: int | None = 12, after: int | None = 12) -> Condition:
    """One of the templates matches within that many lines of the same rank."""

    def condition(context: Context) -> Values | None:
        found = (context.find(template, before, after) for template in templates)
        return next((values for values in found if values is not None), None)

    return condition


def anywhere(*templates: str) -> Condition:
    return near(*templates, before=None, after=None)


def later(*templates: str) -> Condition:
    return near(*templates, before=0, after=None)


def beneath(expression: str, last: int | None = None) -> Condition:
    """One of the traceback's frames, or of its `last` ones, matches the regular expression."""

    def condition(context: Context) -> Values | None:
        frames = context.frames[-last:] if last else context.frames
        found = next(filter(None, (re.search(expression, frame) for frame in reversed(frames))), None)
        return None if found is None else found.groupdict("")

    return condition


in_users_code = beneath(r"^(?!\S*(-packages|/lib/python|/deepspeed|/op_builder)|<)", last=1)


def unless(condition: Condition) -> Condition:
    return lambda context: {} if condition(context) is None else None


def perhaps(condition: Condition) -> Condition:
    """This is always met. It adds the condition's values if that condition is met too."""
    return lambda context: condition(context) or {}


def either(*conditions: Condition) -> Condition:
    """The first of the conditions that is met gives the values."""

    def first_met(context: Context) -> Values | None:
        for condition in conditions:
            if (values := condition(context)) is not None:
                return values
        return None

    return first_met


SHORTEST_ANCHOR = 4
_GAPS = re.compile(r"(\.\.\.|\{\w*(?::[^{}]*)?\})")
_KINDS = {"": r"[^\s'\",]+", "number": r"\d+", "version": r"\d+(?:\.\d+)+(?:\+\w+)?", "quoted": r"[^']*"}


@functools.cache
def anchor(template: str) -> str:
    """The template's longest fixed text. It has no colon or quote, because colours and locales change those."""
    pieces = (piece.strip() for fixed in _GAPS.split(template)[::2] for piece in re.split(r"""['"]|: """, fixed))
    return max(pieces, key=len)


@functools.cache
def expression(template: str) -> re.Pattern[str]:
    """Spaces are optional, because a paste that wraps a line loses one."""
    parts = []
    for number, piece in enumerate(_GAPS.split(template)):
        if number % 2 == 0:
            parts.append(r"\s*".join(map(re.escape, piece.split(" "))))
        elif piece == "...":
            parts.append(".{0,300}?")
        else:
            name, _, kind = piece[1:-1].partition(":")
            parts.append(f"(?{f'P<{name}>' if name else ':'}{_KINDS.get(kind, kind)})")
    return re.compile("".join(parts))


def readable(template: str) -> str:
    """The template for a problem's page. It shows the first of several wordings, and a value as its NAME."""

    def shown(gap: re.Match[str]) -> str:
        name, _, kind = gap[0].strip("{}").partition(":")
        first = kind.partition("|")[0].replace("\\.", ".")
        if gap[0] == "...":
            return "..."
        is_text = kind and kind not in _KINDS and re.fullmatch(r"[\w .,/:=-]*", first)
        return first if is_text else name.upper()

    return " ".join(_GAPS.sub(shown, template).split())
