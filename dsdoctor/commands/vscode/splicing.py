"""Adds and updates configurations in the text of launch.json, and leaves every other byte as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dsdoctor.job import jsonc
from dsdoctor.job.jsonc import Node
from dsdoctor.job.options import is_flag

Configuration = Mapping[str, Any]
_INDENT = re.compile(r"[ \t]*")


class Style(NamedTuple):
    newline: str
    step: str

    @classmethod
    def of(cls, text: str) -> Style:
        newline, step = re.search(r"\r?\n", text), re.search(r'^([ \t]+)"', text, re.M)
        return cls(newline[0] if newline else "\n", step[1] if step else "    ")

    def written(self, value: Any, indent: str) -> str:
        inner = indent + self.step
        if isinstance(value, Mapping) and value:
            rows, ends = [f"{_plain(key)}: {self.written(item, inner)}" for key, item in value.items()], "{}"
        elif isinstance(value, list) and value:
            rows, ends = self._rows(value, inner), "[]"
        else:
            return _plain(value)
        between = self.newline + inner
        return ends[0] + between + ("," + between).join(rows) + self.newline + indent + ends[1]

    def _rows(self, items: Sequence[Any], indent: str) -> list[str]:
        """A flag shares its line with its value."""
        rows: list[str] = []
        awaits_value = False
        for item in items:
            starts_a_flag = isinstance(item, str) and is_flag(item)
            if awaits_value and not starts_a_flag:
                rows[-1] += ", " + self.written(item, indent)
            else:
                rows.append(self.written(item, indent))
            awaits_value = starts_a_flag and "=" not in item
        return rows


def _plain(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def merged(text: str, configurations: Sequence[Configuration], ours: Collection[str]) -> str:
    """In a configuration of the same name, only the keys that are `ours` change."""
    style, root = Style.of(text), jsonc.parse(text)
    if root is None:
        if text.strip("\ufeff") and not text.endswith("\n"):
            text += style.newline
        return text + style.written({"version": "0.2.0", "configurations": list(configurations)}, "") + style.newline
    listed = root.members.get("configurations")
    if listed is None:
        return _appended(text, root, [("configurations", list(configurations))], style)
    wanted = {configuration["name"]: configuration for configuration in configurations}
    updates = [
        (entry, wanted.pop(name))
        for entry in listed.children
        if isinstance(entry.value, dict) and isinstance(name := entry.value.get("name"), str) and name in wanted
    ]
    text = _appended(text, listed, [(None, configuration) for configuration in wanted.values()], style)
    return _replaced(text, [(entry, _updated(text, entry, new, ours, style)) for entry, new in updates])


def _replaced(text: str, changes: Sequence[tuple[Node, str]]) -> str:
    pieces, position = [], 0
    for node, new in sorted(changes, key=lambda change: change[0].start):
        pieces += [text[position : node.start], new]
        position = node.end
    return "".join([*pieces, text[position:]])


def _updated(whole: str, block: Node, wanted: Configuration, ours: Collection[str], style: Style) -> str:
    """Returns the new text of that block."""
    lead = _indent_at(whole, block.start)
    text = lead + whole[block.start : block.end]
    members = _parsed(text).members
    differing = (
        member for key, member in members.items() if key in ours and member.value != wanted.get(key, member.value)
    )
    text = _replaced(text, [(member, _new_value(text, member, wanted[member.key], style)) for member in differing])
    missing = [(key, value) for key, value in wanted.items() if key in ours and key not in members]
    text = _appended(text, _parsed(text), missing, style)
    for key in members:
        if key in ours and key not in wanted:
            text = _without(text, _parsed(text).members[key])
    return text[len(lead) :]


def _new_value(text: str, member: Node, value: Any, style: Style) -> str:
    if isinstance(member.value, dict) and isinstance(value, dict):
        return _updated(text, member, value, value, style)  # The user's own variables stay.
    indent = _indent_at(text, member.first)
    written, comments = style.written(value, indent), jsonc.comments_in(text[member.start : member.end])
    if not (isinstance(value, list) and comments):
        return written
    kept = "".join(style.newline + indent + style.step + comment for comment in comments)
    return f"[{kept}{'' if value else style.newline}{written[1:]}"


def _parsed(text: str) -> Node:
    node = jsonc.parse(text)
    assert node
    return node


def _without(text: str, member: Node) -> str:
    after = text[member.end :] if member.comma is None else text[member.end : member.comma] + text[member.comma + 1 :]
    before = text[: member.first]
    # A comment beside it keeps the line.
    return (re.sub(r"\r?\n[ \t]*\Z", "", before) if re.match(r"[ \t]*\r?\n", after) else before) + after


def _indent_at(text: str, position: int) -> str:
    return _INDENT.match(text, text.rfind("\n", 0, position) + 1, position)[0]  # type: ignore[index]


def _appended(text: str, container: Node, items: Sequence[tuple[str | None, Any]], style: Style) -> str:
    """Adds the items after any comments at the end of the container. A trailing comma stays trailing."""
    if not items:
        return text
    last, outer = container.children[-1] if container.children else None, _indent_at(text, container.first)
    is_on_own_line = last and "\n" in text[container.start : last.first]
    indent = _indent_at(text, last.first) if last and is_on_own_line else outer + style.step
    rows = [("" if key is None else f"{_plain(key)}: ") + style.written(value, indent) for key, value in items]
    addition = ",".join(style.newline + indent + row for row in rows)
    if last and last.comma:
        addition += ","
    closing = container.end - 1
    closing_line = re.search(r"\r?\n[ \t]*\Z", text[container.start : closing])
    place = container.start + closing_line.start() if closing_line else closing
    text = text[:place] + addition + ("" if closing_line else style.newline + outer) + text[place:]
    return text[: last.end] + "," + text[last.end :] if last and last.comma is None else text
