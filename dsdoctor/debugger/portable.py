"""A job's words as launch.json may hold them: no secrets, nothing unknown, and the project's paths by its variable."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dsdoctor.errors import UsageError
from dsdoctor.reading.launch_json import VARIABLE
from dsdoctor.reading.options import is_flag
from dsdoctor.redact import holds_credentials, is_secret
from dsdoctor.unknowns import CLOSE, OPEN

_UNKNOWN = re.compile(f"{OPEN}([^{CLOSE}]*){CLOSE}")


@dataclass
class Portable:
    workspace: str
    variables: Mapping[str, str]  # Every one of the job's and its script's, in which a secret may have a name.
    secrets: dict[str, str] = field(default_factory=dict)  # With `unknowns`, what the editor's environment must have.
    unknowns: dict[str, str] = field(default_factory=dict)

    def path(self, text: str) -> str:
        if found := VARIABLE.search(text):
            raise UsageError(f"the job holds the text {found[0]}, which VS Code would replace and has no way to quote")
        if self.workspace != "/":
            text = re.sub(rf"(?:^|(?<=[=:,])){re.escape(self.workspace)}(?=[/:,]|$)", "${workspaceFolder}", text)
        return _UNKNOWN.sub(lambda found: self._reference(found[1], found[0], self.unknowns), text)

    def value(self, name: str, text: str, is_variable: bool = False) -> str:
        if not _UNKNOWN.fullmatch(text) and is_secret(name, text):
            holder = "" if is_variable else next((each for each, value in self.variables.items() if value == text), "")
            return self._reference(holder or name, text, self.secrets)
        named = {value: each for each, value in self.variables.items() if len(value) > 5 and is_secret(each, value)}
        pieces = (
            re.split(f"({'|'.join(map(re.escape, sorted(named, key=len, reverse=True)))})", text) if named else [text]
        )
        if holds_credentials(" ".join(pieces[::2])):
            return self._reference(name or "SECRET", text, self.secrets)
        return "".join(
            self._reference(named[piece], piece, self.secrets) if odd % 2 else self.path(piece)
            for odd, piece in enumerate(pieces)
        )

    def arguments(self, words: Sequence[str]) -> list[str]:
        result, flag = [], ""
        for word in words:
            name, equals, value = word.partition("=")
            if equals and re.fullmatch(r"[\w.+-]+", name) and not (flag and is_secret(flag, word)):
                result.append(name + equals + self.value(name, value))
            else:
                result.append(
                    self.path(word) if is_flag(word) and (word[1] == "-" or len(word) < 6) else self.value(flag, word)
                )
            # yacs takes `NAME VALUE` with no dashes.
            flag = (
                word
                if not equals and (is_flag(word) or re.fullmatch(r"(?i)[\w.]*(api_key|password|secret|_token)", word))
                else ""
            )
        return result

    @staticmethod
    def _reference(name: str, value: str, among: dict[str, str]) -> str:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "VALUE"
        name = name.upper() if name.islower() and not name.endswith("_proxy") else name
        while among.setdefault(name, value) != value:
            name += "_2"
        return f"${{env:{name}}}"
