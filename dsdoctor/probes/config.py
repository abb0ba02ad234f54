"""Finds the keys of the job's config that the installed DeepSpeed rejects, deprecates or never reads."""

from __future__ import annotations

import importlib
import inspect
import re
import time
from typing import Any, Iterator

from . import channel
from .config_trial import Trial

MOST_FAULTS = 12
SEARCH_SECONDS = 5


def examine(request: dict[str, Any]) -> dict[str, Any]:
    trial, data = Trial(request["builds_optimizer"], request["builds_scheduler"]), request["data"]
    rejections: list[dict[str, Any]] = []
    give_up = time.monotonic() + SEARCH_SECONDS
    while True:
        asked: dict[str, set[str]] = {}
        error = trial.error_of(data, asked)
        if error is None or len(rejections) == MOST_FAULTS:
            break
        rejection = {"step": trial.step, **_describe(error)}
        path = _blame(trial, data, error, asked, give_up)
        is_local = rejection["kind"] != "other"
        # If we removed a key from a block, that may be the cause of the block's next failure.
        if is_local or not any(earlier["setting"].split(".")[:1] == path[:1] for earlier in rejections):
            rejections.append({**rejection, "setting": ".".join(path)})
        if not path:
            break
        data = _without(data, path if is_local else path[:1])
    return {
        "rejections": rejections,
        "deprecated": dict(
            re.findall(r"parameter (\w+) is deprecated(?: use (\S+) instead)?", "\n".join(trial.logged))
        ),
        "asked": {block: sorted(map(str, names)) for block, names in asked.items() if names} if error is None else {},
        "clipping": getattr(trial.parsed, "gradient_clipping", None) if error is None else None,
        "uses_fp16": error is None and bool(getattr(trial.parsed, "fp16_enabled", False)),
        "unexpected_keywords": [_unexpected_keywords(**optimizer) for optimizer in request["optimizers"]],
    }


def _is_pydantic(error: Exception) -> bool:
    return type(error).__name__ == "ValidationError" and hasattr(error, "errors")


def _first_complaint(error: Any) -> tuple[tuple[Any, ...], str]:
    if _is_pydantic(error):
        return tuple(error.errors()[0]["loc"]), error.errors()[0]["msg"]
    return (), f"{type(error).__name__}: {error}"


def _describe(error: Any) -> dict[str, Any]:
    place, message = _first_complaint(error)
    kind, known = "other", []
    if place and place != ("__root__",):
        kind = "extra" if "extra" in error.errors()[0]["type"] else "value"
        known = _fields_beside(error, place) if kind == "extra" else []
    elif re.search(r"been removed|no longer supported", message):
        kind = "removed"
    return {
        "kind": kind,
        "message": channel.clip(message),
        "known": known,
        "output": channel.describe("", error)["output"],
    }


def _fields_beside(error: Exception, place: tuple[Any, ...]) -> list[str]:
    """The keys that are valid at that place, according to the class that raised the error."""
    owners = [type(frame.frame.f_locals.get("self")) for frame in inspect.getinnerframes(error.__traceback__, 0)]  # type: ignore[arg-type]
    fields = next(filter(None, map(_fields, reversed(owners))), {})
    for name in place[:-1]:
        kind = getattr(fields.get(name), "type_", None) or getattr(fields.get(name), "annotation", None)
        fields = _fields(getattr(kind, "__args__", [kind])[0])
    return sorted({*fields, *(field.alias for field in fields.values() if field.alias)})


def _fields(model: Any) -> dict[str, Any]:
    return getattr(model, "model_fields", None) or getattr(model, "__fields__", {})


def _blame(
    trial: Trial, data: dict[str, Any], error: Exception, asked: dict[str, set[str]], give_up: float
) -> list[str]:
    """The deepest key whose removal ends the error. If there are several, it prefers one that the error names."""
    complaint = _first_complaint(error)
    named = set(re.findall(r"\w+", " ".join(map(str, [*complaint[0], complaint[1]]))))

    def culprits(path: list[str], block: dict[str, Any]) -> Iterator[str]:
        candidates = [name for name in reversed(block) if path or name in asked[""] or name in named]
        # Without offload the optimizer is another class, which rejects the same key in other words.
        unnamed = {name: named.isdisjoint(_names_in({name: block[name]})) for name in candidates}
        for name in sorted(
            candidates, key=lambda name: (name not in named, unnamed[name], name in ("type", "stage", "enabled"))
        ):
            if time.monotonic() < give_up and name != "train_micro_batch_size_per_gpu":
                other = trial.error_of(_without(data, [*path, name]))
                if other is None or _first_complaint(other) != complaint:
                    yield name

    path: list[str] = []
    block: Any = data
    while isinstance(block, dict):
        name = next(culprits(path, block), None)
        if name is None:
            break
        path, block = [*path, name], block[name]
    return path


def _names_in(block: Any) -> Iterator[str]:
    for name, value in block.items() if isinstance(block, dict) else ():
        yield name
        yield from _names_in(value)


def _without(data: dict[str, Any], path: list[str]) -> dict[str, Any]:
    if len(path) == 1:
        return {name: value for name, value in data.items() if name != path[0]}
    return {**data, path[0]: _without(data[path[0]], path[1:])}


def _unexpected_keywords(name: str, keywords: list[str]) -> list[str]:
    module, _, attribute = name.rpartition(".")
    try:
        parameters = inspect.signature(getattr(importlib.import_module(module), attribute)).parameters
    except (ImportError, AttributeError):
        return []
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [] if takes_any else [keyword for keyword in keywords if keyword not in parameters]
