"""Removes secrets and terminal escapes from text, once, where it enters."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "***"
# A shorter value is a setting such as "1" or "true", and hiding it everywhere would garble paths and versions.
SHORTEST_SECRET = 6

_SECRET_WORDS = {"token", "key", "secret", "password", "passwd", "pass", "auth", "authorization", "credentials"}
_SECRET_ENDINGS = ("password", "secret", "token", "apikey", "accesskey", "secretkey", "wandbkey")
_SECRET_PHRASES = re.compile(r"_pwd$|api_?keys$|^sig$|(amz|goog)_signature|^signature$")
# These name a column or a special token as often as a secret.
_OFTEN_INNOCENT = re.compile(r"(?i)(?!.*(api|auth|access|secret|hf|hub|wandb|pass)).*(key|token)")
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^\s/]+|[^\s/:@]{1,200}:(?!\d+/)[^\s@]{1,500})(?=@)")
_TOKEN_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{20,}|pypi-AgE[\w-]{20,}|nvapi-[\w-]{20,}|xox[abprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|wandb_v1_\w{20,}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)|(?<=Bearer )[\w.~+/=-]{8,}|(?<=: Basic )[\w+/=]{8,}"
    r"|(?<=: Token )[\w+/=-]{8,}|(?:(?<=login )|(?<=login', '))[0-9a-f]{40}|(?<=curl -u )\S+"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+|(?<=/api/webhooks/)[\w/-]+"
)
# A name and what leads to its value: NAME=, --flag, '--flag', "name": and, for names that are never prose, name:
_NAMES = re.compile(
    r"""(?<![\w-])(?:([\w-]+)=|(--[\w.-]+)(?: +(?!-)|["'], *(?=["'][^-]))|([\w-]+)\\?["']: *(?:b|\\)?(?=["'])"""
    r"|(?i:((?:[\w-]*[_-])?(?:password|secret|(?:api|access|secret)[_-]?key)"
    r"|(?:[\w-]*(?:hf|hub|access|auth|api)[_-])?token)) *[:=] +)"
)
_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|[^\s&"']+""")
_PLAIN_WORD = re.compile(r"[a-z_]{1,24}")
_SETTING = re.compile(r"(?i)|true|false|none|yes|no|auto|[01]")
_INNOCENT_VALUE = re.compile(r"[A-Za-z_.]{1,24}|\d{1,6}|[<\[].*|.{1,3}", re.S)
_FLAG = re.compile(r"--[\w.-]+")


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    is_phrase = bool(_SECRET_PHRASES.search("_".join(words)))
    return is_phrase or any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def is_secret(name: str, value: str) -> bool:
    """For where a wrong yes would break the job: `--eos_token '</s>'` and `--use_auth_token True` are settings."""
    is_setting = _SETTING.fullmatch(value) or (_OFTEN_INNOCENT.fullmatch(name) and _INNOCENT_VALUE.fullmatch(value))
    is_bare = name.strip("-").lower() in ("key", "token") and value and not _SETTING.fullmatch(value)
    return is_secret_name(name) and bool(is_bare or not is_setting) and not _is_file(value)


def holds_credentials(text: str) -> bool:
    return bool(_TOKEN_SHAPES.search(text) or _URL_CREDENTIALS.search(text)) or any(
        is_secret(name[name.lastindex or 0], value[0].strip("\"'"))
        for name in _NAMES.finditer(text)
        if (value := _VALUE.match(text, name.end()))
    )


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


class Redactor:
    def __init__(self, env: Mapping[str, str], named: Iterable[tuple[str, str]] = ()) -> None:
        """`named` are a job's other variables, its flags and its config's keys, with their values."""
        # `--input_key messages` is masked where it stands, but that word is not hunted through paths and sentences.
        named = [
            (name, value)
            for name, value in named
            if not (_PLAIN_WORD.fullmatch(value) and _OFTEN_INNOCENT.fullmatch(name))
        ]
        # SSH_AUTH_SOCK or TLS_KEY may name a file: the secret is inside it.
        secrets = {value for name, value in (*env.items(), *named) if is_secret_name(name) and not _is_file(value)}
        self._values = sorted((value for value in secrets if len(value) >= SHORTEST_SECRET), key=len, reverse=True)

    def with_more(self, env: Mapping[str, str]) -> Redactor:
        """For another machine's variables."""
        wider = Redactor(env)
        wider._values = sorted({*self._values, *wider._values}, key=len, reverse=True)
        return wider

    def text(self, text: str) -> str:
        text = without_escapes(text)
        for value in self._values:
            text = text.replace(value, MASK)
        return _mask_named_values(_TOKEN_SHAPES.sub(MASK, _URL_CREDENTIALS.sub(MASK, text)))

    def tree(self, data: Any) -> Any:
        """The same for every string in decoded JSON."""
        if isinstance(data, str):
            return self.text(data)
        if isinstance(data, dict):
            return {self._key(key): self._value(key, value) for key, value in data.items()}
        if isinstance(data, list):
            flags = [item if isinstance(item, str) and _FLAG.fullmatch(item) else "" for item in data]
            return [
                self._value("" if own else flag, item)
                for flag, own, item in zip(["", *flags], flags, data, strict=False)
            ]
        return data

    def _key(self, key: str) -> str:
        """A password such as "python" must not rename our own fields."""
        return key if _PLAIN_WORD.fullmatch(key) else self.text(key)

    def _value(self, name: str, value: Any) -> Any:
        return MASK if isinstance(value, str) and is_secret_name(name) else self.tree(value)


def _is_file(value: str) -> bool:
    return "/" in value and os.path.exists(value)


def _mask_named_values(text: str) -> str:
    pieces, position = [], 0
    for name in _NAMES.finditer(text):
        if name.start() < position or not is_secret_name(name[name.lastindex or 0]):
            continue
        if value := _VALUE.match(text, name.end()):
            pieces += [text[position : name.end()], MASK]
            position = value.end()
    return "".join([*pieces, text[position:]])
