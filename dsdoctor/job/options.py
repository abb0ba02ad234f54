"""Command-line options, as argparse reads them."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dsdoctor._util.unknowns import is_known, whole_number

_NEGATIVE = re.compile(r"-[\d.]+(e-?\d+)?")
TRUTHS = dict.fromkeys(("yes", "true", "t", "y", "1"), True) | dict.fromkeys(("no", "false", "f", "n", "0"), False)


def is_flag(word: str) -> bool:
    return len(word) > 1 and word[0] == "-" and not _NEGATIVE.fullmatch(word) and " " not in word.partition("=")[0]


def normalized(flag: str) -> str:
    return flag.partition("=")[0].lstrip("-").replace("-", "_")


def completions(flag: str, known: Collection[str]) -> list[str]:
    """Returns the flag if it is known, and otherwise every known flag that starts with it."""
    return [flag] if flag in known else [name for name in known if flag.startswith("--") and name.startswith(flag)]


def as_number(value: Any) -> Any:
    """Converts text that holds a number, and returns any other value unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return float(value) if whole_number(value) is None else int(value)
    except ValueError:
        return value


@dataclass
class ScriptOptions:
    """The entry script's arguments. A bare flag has no values, and the last of a repeated flag wins."""

    values: dict[str, list[str]] = field(default_factory=dict)
    positionals: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    is_complete: bool = True  # False if an unknown word could hold more options.

    @classmethod
    def of(cls, words: Collection[str]) -> ScriptOptions:
        options = cls(words=list(words))
        current = options.positionals
        for word in words:
            if is_flag(word):
                current = options.values[normalized(word)] = word.split("=", 1)[1:]
            else:
                could_be_flags = not is_known(word[:1]) and (bool(current) or current is options.positionals)
                options.is_complete &= not could_be_flags
                current.append(word)
        return options

    @cached_property
    def attached(self) -> set[str]:
        """The letters of short flags that have their values in the same word."""
        return {word[1] for word in self.words if is_flag(word) and word[1] != "-" and len(word) > 2}

    def abbreviations_of(self, name: str) -> set[str]:
        """Returns the given flags that `name` starts with."""
        return self.values.keys() & {name[:length] for length in range(len(name))}

    def text(self, *names: str) -> str:
        """Returns the value of the first of these options that has one."""
        return next((self.values[name][0] for name in names if self.values.get(name)), "")

    def add_settings(self, settings: dict[Any, Any]) -> None:
        """Adds the settings of a YAML or JSON file. Flags and `key=value` words override them."""
        given = {str(name): [str(value)] for name, value in settings.items() if isinstance(value, str | int | float)}
        overrides = {name: [value] for name, _, value in (word.partition("=") for word in self.positionals) if value}
        self.values = given | overrides | self.values
