"""Makes a job's words fit for launch.json: no secrets, no unknown values, and paths under ${workspaceFolder}."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dsdoctor._util.redact import SHORTEST_SECRET, holds_credentials, is_secret
from dsdoctor._util.unknowns import MARK
from dsdoctor.commands.vscode.harmless import is_harmless
from dsdoctor.errors import UsageError
from dsdoctor.job.launch_json import VARIABLE
from dsdoctor.job.options import is_flag

# yacs takes `NAME VALUE` with no dashes.
_NAMES_A_SECRET = re.compile(r"(?i)[\w.]*(api_key|password|secret|_token)")
# Such a variable's value is also kept out of the arguments, whatever its name.
_MAY_BE_A_KEY = re.compile(r"(?=.{10})(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[A-Za-z\d+]+([-_][A-Za-z\d+]+)?={0,2}")


class References:
    """The names of the variables that the editor's environment must have, one for each value."""

    def __init__(self) -> None:
        self._names: defaultdict[str, dict[str, str]] = defaultdict(dict)  # By stem, and then by value.

    def name_for(self, wanted: str, value: str) -> str:
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "VALUE"
        stem = stem.upper() if stem.islower() and not stem.endswith("_proxy") else stem
        names = self._names[stem]
        return names.setdefault(value, f"{stem}_{len(names) + 1}" if names else stem)


class Portable:
    def __init__(self, workspace: str, cwd: str, variables: Mapping[str, str], references: References) -> None:
        """`variables` are all those of the job and its script. They are used to find the name of a secret."""
        self.secrets: list[str] = []  # This and `unknowns` list the variable names that were written.
        self.unknowns: list[str] = []
        self._workspace, self._cwd, self._references = workspace, cwd, references
        self._holders = {value: name for name, value in reversed([*variables.items()])}
        self._secret_names = {
            value: name
            for name, value in variables.items()
            if (len(value) >= SHORTEST_SECRET and is_secret(name, value))
            or (_MAY_BE_A_KEY.fullmatch(value) and not is_harmless(name, value, cwd))
        }
        longest_first = sorted(self._secret_names, key=len, reverse=True)
        self._any_secret = re.compile(f"({'|'.join(map(re.escape, longest_first))})") if longest_first else None

    def path(self, text: str) -> str:
        if found := VARIABLE.search(text):
            raise UsageError(f"the job contains {found[0]}, which VS Code would replace; launch.json cannot quote it")
        if self._workspace != "/":
            text = re.sub(rf"(?:^|(?<=[=:,])){re.escape(self._workspace)}(?=[/:,]|$)", "${workspaceFolder}", text)
        return MARK.sub(lambda found: self._reference(found["label"], found[0], self.unknowns), text)

    def value(self, name: str, text: str, is_variable: bool = False) -> str:
        if is_variable and not MARK.fullmatch(text) and not is_harmless(name, text, self._cwd):
            return self._reference(name, text, self.secrets)
        if not MARK.fullmatch(text) and is_secret(name, text):
            holder = "" if is_variable else self._holders.get(text)
            return self._reference(holder or name, text, self.secrets)
        pieces = self._any_secret.split(text) if self._any_secret else [text]
        if holds_credentials(" ".join(pieces[::2])):
            return self._reference(name or "SECRET", text, self.secrets)
        return "".join(
            self._reference(self._secret_names[piece], piece, self.secrets) if odd % 2 else self.path(piece)
            for odd, piece in enumerate(pieces)
        )

    def arguments(self, words: Sequence[str]) -> list[str]:
        result, flag = [], ""
        for word in words:
            name, equals, value = word.partition("=")
            if equals and re.fullmatch(r"[\w.+-]+", name) and not (flag and is_secret(flag, word)):
                result.append(name + equals + self.value(name, value))
            elif is_flag(word) and (word[1] == "-" or len(word) < SHORTEST_SECRET):
                result.append(self.path(word))
            else:
                result.append(self.value(flag, word))
            flag = word if not equals and (is_flag(word) or _NAMES_A_SECRET.fullmatch(word)) else ""
        return result

    def _reference(self, wanted: str, value: str, among: list[str]) -> str:
        among.append(self._references.name_for(wanted, value))
        return f"${{env:{among[-1]}}}"
