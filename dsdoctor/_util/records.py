"""Frozen dataclasses to and from decoded JSON. Their annotations must be real types, not postponed ones."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from enum import Enum, EnumMeta
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

T = TypeVar("T")


def from_json(kind: type[T], data: Mapping[str, Any]) -> T:
    return cast(T, _convert(kind, data))


def from_json_sharing(kind: type[T], data: Mapping[str, Any], seen: dict[str, Any]) -> T:
    """For many similar records. A field that equals the previous record's is not converted again."""
    types = _field_types(cast(type, kind))
    names = [name for name in data if name in types]
    for name in names:
        if name not in seen or seen[name][0] != data[name]:
            seen[name] = data[name], _convert(types[name], data[name])
    return kind(**{name: seen[name][1] for name in names})


def _convert(kind: Any, data: Any) -> Any:
    if data is None or kind is str:  # Most values are strings, so this shortcut matters with many nodes.
        return data
    if dataclasses.is_dataclass(kind):
        types = _field_types(kind)  # type: ignore[arg-type]
        return kind(**{name: _convert(types[name], value) for name, value in data.items() if name in types})  # type: ignore[operator]
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        is_absent = data == "" and isinstance(arguments[0], EnumMeta)  # Probes send "" for no value.
        return None if is_absent else _convert(arguments[0], data)
    if origin is tuple:
        return tuple(_convert(arguments[0], item) for item in data)
    if origin is Mapping:
        return {_convert(arguments[0], key): _convert(arguments[1], value) for key, value in data.items()}
    return kind(data) if isinstance(kind, EnumMeta) else data


@functools.cache
def _field_types(kind: type) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(kind)}


def to_json(record: Any, keeps_enums: bool = False) -> Any:
    """With `keeps_enums`, the redactor can tell dsdoctor's own words from the user's text."""
    if isinstance(record, Enum):
        return record if keeps_enums else record.value
    if dataclasses.is_dataclass(record):
        record = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, Mapping):
        return {to_json(key): to_json(value, keeps_enums) for key, value in record.items()}
    if isinstance(record, float) and not math.isfinite(record):
        return str(record)  # JSON has no such number.
    if isinstance(record, tuple | list):
        return [to_json(item, keeps_enums) for item in record]
    return record
