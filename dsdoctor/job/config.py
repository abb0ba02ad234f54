"""Reads a DeepSpeed config as the job would read it, and keeps the line of every key."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dsdoctor._util.phrases import size
from dsdoctor._util.unknowns import OPEN, is_known
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Config, ConfigFault, ConfigFaultKind, ConfigReader, Location
from dsdoctor.job.files import FORMATS, FileKind, Files, why_unreadable

DEEPEST = 32
_COMMENTS = re.compile(r'"(?:\\.|[^"\\\n])*"|((?:#|//)[^\n]*|/\*.*?(?:\*/|\Z))', re.S)
_KEYS = re.compile(r"""(?:"((?:\\.|[^"\\\n])*)"|'([^'\n]*)'|([^\s,:{}\[\]"']+))(\s*:)?""")
_BARE_MARKS = re.compile(r'"(?:\\.|[^"\\\n])*"|(?<![^\s,:{}\[\]"])([^\s,:{}\[\]"]*⟪[^\s,{}\[\]"]*)')


class _Pairs(list[tuple[str, Any]]):
    """An object with its keys in order, repeats included."""


@dataclass(frozen=True)
class ConfigDict:
    """A config that the caller gave as a dict. It is kept as JSON text, so the caller's dict cannot be changed."""

    text: str

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> ConfigDict:
        text = json.dumps(_json_value(config, "config", 0))
        most_bytes = FORMATS[FileKind.CONFIG].most_bytes
        if len(text) > most_bytes:
            raise UsageError(f"the config dict is over {size(most_bytes)}, the limit for a config")
        return cls(text)


def _json_value(value: object, path: str, depth: int) -> Any:
    """Copies `value` as plain JSON data. An error names the key and not the value, which may be a secret."""
    if depth > DEEPEST:
        raise UsageError(f"the config dict is nested over {DEEPEST} levels deep, or contains itself")
    if isinstance(value, Mapping):
        block = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise UsageError(f"{path} has a key of type {type(key).__name__}, but JSON keys must be strings")
            block[key] = _json_value(item, f"{path}[{key!r}]", depth + 1)
        return block
    if isinstance(value, list | tuple):
        return [_json_value(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{path} is {value}, which JSON cannot hold; use a finite number")
    if not isinstance(value, str | int | float | None):
        raise UsageError(
            f"{path} has the type {type(value).__name__}, which JSON cannot hold; "
            "use a str, int, float, bool, None, list or dict"
        )
    return value


def read_given_config(given: str | ConfigDict, reader: ConfigReader | None, files: Files) -> Config | None:
    """Reads the config that was given to dsdoctor itself, as a path or as a dict."""
    if isinstance(given, ConfigDict):
        return replace(parse_config(given.text, reader, Location("the config dict")), lines={})
    return read_config(given, reader, files, None)


def read_config(name: str, reader: ConfigReader | None, files: Files, given_at: Location | None) -> Config | None:
    """Reads a path or, as DeepSpeed and accelerate also allow, the config text. Returns None if it is unknown."""
    if not files.exists(name) and (text := _inline(name, reader)):
        config = parse_config(text, reader, given_at or Location("the command"))
        return replace(config, lines={})
    if not is_known(name):
        return None
    location = files.location(name)
    try:
        text = files.read(name, FileKind.CONFIG)
    except (OSError, UnicodeError) as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return Config(location, reader, (ConfigFault(ConfigFaultKind.MISSING, why_unreadable(error), given_at),))
        return Config(location, reader, (ConfigFault(ConfigFaultKind.UNREADABLE, why_unreadable(error), location),))
    config = parse_config(text, reader, location)
    return None if config.written is None and not is_known(text) else config


def _inline(name: str, reader: ConfigReader | None) -> str:
    """Returns the config text if `name` is JSON or base64 and not a path, and otherwise an empty string."""
    if name.lstrip().startswith("{"):
        return "" if reader is ConfigReader.HJSON else name
    try:
        text = base64.urlsafe_b64decode(name).decode()
    except ValueError:
        return ""
    return text if text.lstrip().startswith("{") else ""


def parse_config(text: str, reader: ConfigReader | None, location: Location) -> Config:
    if OPEN in text:
        text = _BARE_MARKS.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    faults: list[ConfigFault] = []
    try:
        try:
            pairs = json.loads(text, object_pairs_hook=_Pairs)
        except json.JSONDecodeError as error:
            if reader is not ConfigReader.HJSON:
                faults.append(_not_json(text, error, location))
            pairs = _parse_hjson(text)
        else:
            if reader is ConfigReader.HJSON:  # The parsers differ: hjson reads 1e9 as an int.
                pairs = _parse_hjson(text)
    except ValueError as error:
        # hjson accepts almost anything as a string, so the error from JSON is closer to the real mistake.
        if faults and reader is ConfigReader.STRICT_JSON:
            return Config(location, reader, (replace(faults[0], kind=ConfigFaultKind.SYNTAX),))
        message = getattr(error, "msg", str(error)).removesuffix(" starting at")
        return _with_syntax_error(location, reader, message, getattr(error, "lineno", 0))
    except RecursionError:
        raise UsageError(f"{location} is nested over {DEEPEST} levels deep") from None
    if not isinstance(pairs, _Pairs):
        return _with_syntax_error(location, reader, "it is not a JSON object", 1)
    lines: dict[str, int] = {}
    keys = key_lines(text)

    def convert(value: Any, path: str, depth: int) -> Any:
        if depth > DEEPEST:
            raise UsageError(f"{location} is nested over {DEEPEST} levels deep")
        if not isinstance(value, _Pairs):
            return [convert(item, path, depth + 1) for item in value] if isinstance(value, list) else value
        block = {}
        for name, item in value:
            lines[path + name] = next((line for key, line in keys if key == name or "\\" in key), 0)
            if name in block:
                faults.append(
                    ConfigFault(ConfigFaultKind.DUPLICATE_KEY, path + name, replace(location, line=lines[path + name]))
                )
            block[name] = convert(item, f"{path}{name}.", depth + 1)
        return block

    written = convert(pairs, "", 0)
    return Config(location, reader, tuple(faults), written, lines=lines)


def _with_syntax_error(location: Location, reader: ConfigReader | None, message: str, line: int) -> Config:
    return Config(location, reader, (ConfigFault(ConfigFaultKind.SYNTAX, message, replace(location, line=line)),))


def _parse_hjson(text: str) -> Any:
    import hjson

    try:
        return hjson.loads(text, object_pairs_hook=_Pairs)
    except (IndexError, OverflowError) as error:  # hjson reads past the end of some unfinished texts.
        raise ValueError("it ends too early" if isinstance(error, IndexError) else "a number is too large") from None


def _not_json(text: str, error: json.JSONDecodeError, location: Location) -> ConfigFault:
    rest, before = text[error.pos :], text[: error.pos].rstrip()
    line = error.lineno
    if text.startswith("\ufeff"):
        message = "it starts with a byte order mark"
    elif rest.startswith(("//", "/*", "#")):
        message = "it has a comment"
    elif "trailing comma" in error.msg or (rest[:1] in ("}", "]") and before.endswith(",")):
        message, line = "it has a comma before a closing bracket", before.count("\n") + 1
    else:
        complaint = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        message = f"it is not JSON: {complaint}, in column {error.colno}"
    return ConfigFault(ConfigFaultKind.NOT_JSON, message, replace(location, line=line), error.doc.startswith("\ufeff"))


def key_lines(text: str) -> Iterator[tuple[str, int]]:
    bare = _COMMENTS.sub(lambda found: "\n" * found[0].count("\n") if found[1] else found[0], text)
    line, position = 1, 0
    for found in _KEYS.finditer(bare.removeprefix("\ufeff")):
        if found[4]:
            line, position = line + found.string.count("\n", position, found.start()), found.start()
            yield found[1] or found[2] or found[3] or "", line
