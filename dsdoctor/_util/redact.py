"""Masks secrets in all that is shown or stored. What is judged and acted on keeps its real values."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

MASK = "***"
# A shorter value is a setting such as "1" or "true", and hiding it everywhere would garble paths and versions.
SHORTEST_SECRET = 6

_SECRET_WORDS = {
    "token", "key", "secret", "password", "passwd", "pass", "auth", "authorization", "credentials", "pat", "sk", "ak",
    "webhook", "cookie", "dsn", "passphrase",
}  # fmt: skip
_SECRET_ENDINGS = ("password", "secret", "token", "apikey", "accesskey", "secretkey", "wandbkey", "sshpass")
# A name with such an ending, like AUTH_MODE or max_token_len, holds a setting and not a secret.
_SETTING_WORDS = {"mode", "type", "method", "enabled", "heads", "size", "len", "length", "num", "count", "dim", "ids"}
# Every report has these words. If one is also a password, masking it everywhere would reveal the password.
_OUR_OWN_WORDS = {
    "accelerate", "config", "deepspeed", "docker", "dsdoctor", "jupyter", "nvidia", "password", "python", "pytorch",
    "script", "system", "torchrun", "trainer", "training", "transformers", "triton",
}  # fmt: skip
# These fields of the facts hold one of our own words, and never the user's text.
_KINDS = {"accelerator", "backend", "stage"}
_SECRET_PHRASES = re.compile(r"_pwd$|api_?keys$|^sig$|(amz|goog)_signature|^signature$")
# These name a column or a special token as often as a secret.
_OFTEN_INNOCENT = re.compile(r"(?i)(?!.*(api|auth|access|secret|hf|hub|wandb|pass)).*(key|token)")
_ESCAPES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)
_URL_CREDENTIALS = re.compile(
    r"(?<=://)(?:[^\s/]+|[^\s/:@]{1,200}:(?!\d+/)[^\s@]{1,500})(?=@)"
    r"|(?<![^\s='\"])[\w.%\\-]{1,200}:(?!//|[\d,]+@)[^\s@/]{1,500}(?=@[\w.-]+:\d)"  # A proxy with no scheme.
)
_URL = re.compile(r"\bhttps?://[^\s/'\"]+/[^\s'\"]+")
_HOOK = re.compile(r"(?i)hook|/robot/|/bot\d|/notify|/ping/|/push|[./]ftqq\.")
_URL_PART = re.compile(r"(?<=[/=:])[\w-]{16,}")
_RANDOM = re.compile(r"(?:local-)?[0-9a-f]{32,}|(?=\D*\d)(?=[^a-z]*[a-z])(?=[^A-Z]*[A-Z])[A-Za-z0-9+]{24,}={0,2}")
_NAMES_A_DIGEST = re.compile(
    r"(?i)revision|commit|sha|hash|digest|md5|checksum|version|(^|[_-])(id|ref|uuid|name|tag)$"
)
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
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or words[-1] in _SETTING_WORDS:
        return False
    is_phrase = bool(_SECRET_PHRASES.search("_".join(words)))
    return is_phrase or any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def is_secret(name: str, value: str) -> bool:
    """`--eos_token '</s>'` and `--use_auth_token True` are settings, and `--use_wandb` may be given a key."""
    if name and _RANDOM.fullmatch(value) and not _NAMES_A_DIGEST.search(name):
        return True
    is_setting = _SETTING.fullmatch(value) or (_OFTEN_INNOCENT.fullmatch(name) and _INNOCENT_VALUE.fullmatch(value))
    is_bare = name.strip("-").lower() in ("key", "token") and value and not _SETTING.fullmatch(value)
    return is_secret_name(name) and bool(is_bare or not is_setting) and not _is_file(value)


def holds_credentials(text: str) -> bool:
    return _masked_by_shape(text) != text


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text)


def tree_without_escapes(data: Any) -> Any:
    if isinstance(data, dict):
        return {without_escapes(key): tree_without_escapes(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(tree_without_escapes, data))
    return without_escapes(data) if isinstance(data, str) else data


class Redactor:
    def __init__(self, env: Mapping[str, str], named: Iterable[tuple[str, str]] = ()) -> None:
        """`named` are a job's other variables, its flags and its config's keys, with their values."""
        # A variable is judged by its name alone. Only flags often use "key" or "token" for a setting.
        secrets = {value for name, value in env.items() if is_secret_name(name) and not _is_file(value)}
        secrets.update(value for name, value in named if is_secret(name, value))
        maskable = {value for value in secrets - _OUR_OWN_WORDS if len(value) >= SHORTEST_SECRET}
        self._use({form for value in maskable for form in _quoted_forms(value)})

    def _use(self, values: Iterable[str]) -> None:
        self._values = sorted(values, key=len, reverse=True)
        self._masked = functools.lru_cache(4096)(self._mask)  # The nodes of a cluster repeat the same texts.

    def joined(self, others: Iterable[Redactor]) -> Redactor:
        """A redactor that also masks the secrets that the others know."""
        wider = Redactor({})
        wider._use({value for redactor in (self, *others) for value in redactor._values})
        return wider

    def text(self, text: str) -> str:
        return self._masked(text) if len(text) < 1000 else self._mask(text)

    def _mask(self, text: str) -> str:
        text = without_escapes(text)
        for value in self._values:
            if value in text:
                text = re.sub(re.escape(value), lambda found: found[0] if _is_in_a_path(found) else MASK, text)
        return _masked_by_shape(text)

    def tree(self, data: Any) -> Any:
        """Masks every string in decoded JSON."""
        if isinstance(data, Enum):
            return data
        if isinstance(data, str):
            return self.text(data)
        if isinstance(data, dict):
            return {self._key(key): self._value(key, value) for key, value in data.items()}
        if isinstance(data, list):
            return self._items(data)
        return data

    def _items(self, items: list[Any]) -> list[Any]:
        """The list may be a command, so an item that follows a flag is judged as that flag's value."""
        masked, flag = [], ""
        for item in items:
            is_flag = isinstance(item, str) and _FLAG.fullmatch(item)
            masked.append(self._value("" if is_flag else flag, item))
            flag = item if is_flag else ""
        return masked

    def _key(self, key: str) -> str:
        """A password such as "python" must not rename our own fields."""
        return key if _PLAIN_WORD.fullmatch(key) else self.text(key)

    def _value(self, name: str, value: Any) -> Any:
        if not isinstance(value, str) or isinstance(value, Enum):
            return self.tree(value)
        if name in _KINDS and _PLAIN_WORD.fullmatch(value):
            return value
        return MASK if is_secret(name, value) else self.text(value)


def _quoted_forms(value: str) -> set[str]:
    quoted = shlex.quote(value)
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quoted if quoted == value else quoted[1:-1]}


def _is_in_a_path(found: re.Match[str]) -> bool:
    """A password such as "ubuntu" is no secret in /home/ubuntu, and a fix needs its real paths."""
    before = re.split(r"[\s'\"=:]", found.string[max(0, found.start() - 1000) : found.start()])[-1]
    after = found.string[found.end() : found.end() + 1]
    if before.startswith("//") or not (before.endswith("/") or (not before and after == "/")):
        return False
    return bool(_PLAIN_WORD.fullmatch(found[0])) or os.path.lexists(before + found[0])


def _is_file(value: str) -> bool:
    return "/" in value and os.path.exists(value)


def _masked_by_shape(text: str) -> str:
    text = _URL.sub(_mask_webhook_key, _TOKEN_SHAPES.sub(MASK, _URL_CREDENTIALS.sub(MASK, text)))
    return _mask_named_values(text)


def _mask_webhook_key(url: re.Match[str]) -> str:
    return _URL_PART.sub(MASK, url[0]) if _HOOK.search(url[0]) else url[0]


def _mask_named_values(text: str) -> str:
    pieces, position = [], 0
    for name in _NAMES.finditer(text):
        value = _VALUE.match(text, name.end()) if name.start() >= position else None
        if value and is_secret(name[name.lastindex or 0], value[0].strip("\"'")):
            pieces += [text[position : name.end()], MASK]
            position = value.end()
    return "".join([*pieces, text[position:]])
