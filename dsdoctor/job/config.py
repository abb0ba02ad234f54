"""A DeepSpeed config, read as its real reader reads it, with the line of every key."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dsdoctor._util.unknowns import OPEN, is_known
from dsdoctor.errors import UsageError
from dsdoctor.facts.job import Config, ConfigFault, ConfigFaultKind, ConfigReader, Location
from dsdoctor.job.files import Files, why_unreadable

DEEPEST = 32
_COMMENTS = re.compile(r'"(?:\\.|[^"\\\n])*"|((?:#|//)[^\n]*|/\*.*?(?:\*/|\Z))', re.S)
_KEYS = re.compile(r"""(?:"((?:\\.|[^"\\\n])*)"|'([^'\n]*)'|([^\s,:{}\[\]"']+))(\s*:)?""")
_BARE_MARKS = re.compile(r'"(?:\\.|[^"\\\n])*"|(?<![^\s,:{}\[\]"])([^\s,:{}\[\]"]*⟪[^\s,{}\[\]"]*)')


class _Pairs(list[tuple[str, Any]]):
    """An object with its keys in order, repeats included."""


def read_config(name: str, reader: ConfigReader | None, files: Files, given_at: Location | None) -> Config | None:
    """`name` is a path or, as DeepSpeed and accelerate also allow, the config itself. None if it cannot be known."""
    if not files.exists(name) and (text := _inline(name, reader)):
        config = parse_config(text, reader, given_at or Location("the command"))
        return replace(config, lines={})
    if not is_known(name):
        return None
    location = files.location(name)
    try:
        text = files.read(name, "config")
    except (OSError, UnicodeError) as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return Config(location, reader, (ConfigFault(ConfigFaultKind.MISSING, why_unreadable(error), given_at),))
        return Config(location, reader, (ConfigFault(ConfigFaultKind.UNREADABLE, why_unreadable(error), location),))
    config = parse_config(text, reader, location)
    return None if config.written is None and not is_known(text) else config


def _inline(name: str, reader: ConfigReader | None) -> str:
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
    faults = []
    try:
        try:
            pairs = json.loads(text, object_pairs_hook=_Pairs)
        except json.JSONDecodeError as error:
            faults = [] if reader is ConfigReader.HJSON else [_not_json(text, error, location)]
            pairs = _parse_hjson(text)
        else:
            # The two differ: to hjson, 1e9 is an int.
            pairs = _parse_hjson(text) if reader is ConfigReader.HJSON else pairs
    except ValueError as error:
        line, said = getattr(error, "lineno", 0), getattr(error, "msg", str(error)).removesuffix(" starting at")
        # hjson takes almost anything for a string, so JSON's complaint is nearer to the slip.
        fault = (
            faults[0]
            if faults and reader is ConfigReader.STRICT_JSON
            else ConfigFault(ConfigFaultKind.SYNTAX, said, replace(location, line=line))
        )
        return Config(location, reader, (replace(fault, kind=ConfigFaultKind.SYNTAX),))
    except RecursionError:
        raise UsageError(f"{location} is nested over {DEEPEST} deep") from None
    if not isinstance(pairs, _Pairs):
        return Config(
            location,
            reader,
            (ConfigFault(ConfigFaultKind.SYNTAX, "it is not a JSON object", replace(location, line=1)),),
        )
    lines: dict[str, int] = {}
    keys = key_lines(text)

    def convert(value: Any, path: str, depth: int) -> Any:
        if depth > DEEPEST:
            raise UsageError(f"{location} is nested over {DEEPEST} deep")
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


def _parse_hjson(text: str) -> Any:
    import hjson

    try:
        return hjson.loads(text, object_pairs_hook=_Pairs)
    except (IndexError, OverflowError) as error:  # It runs off the end of some unfinished texts.
        raise ValueError("it ends too early" if isinstance(error, IndexError) else "a number is too large") from None


def _not_json(text: str, error: json.JSONDecodeError, location: Location) -> ConfigFault:
    rest, before = text[error.pos :], text[: error.pos].rstrip()
    line = error.lineno
    if text.startswith("\ufeff"):
        said = "it starts with a byte order mark"
    elif rest.startswith(("//", "/*", "#")):
        said = "it has a comment"
    elif "trailing comma" in error.msg or (rest[:1] in ("}", "]") and before.endswith(",")):
        said, line = "it has a comma before a closing bracket", before.count("\n") + 1
    else:
        complaint = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        said = f"it is not JSON: {complaint}, in column {error.colno}"
    return ConfigFault(ConfigFaultKind.NOT_JSON, said, replace(location, line=line), error.doc.startswith("\ufeff"))


def key_lines(text: str) -> Iterator[tuple[str, int]]:
    bare = _COMMENTS.sub(lambda found: "\n" * found[0].count("\n") if found[1] else found[0], text)
    line, position = 1, 0
    for found in _KEYS.finditer(bare.removeprefix("\ufeff")):
        if found[4]:
            line, position = line + found.string.count("\n", position, found.start()), found.start()
            yield found[1] or found[2] or found[3] or "", line
