"""From an excerpt to the lines as their programs printed them: no colours, prefixes or wrapping, and in English."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dsdoctor.logs.excerpts import Excerpt
from dsdoctor.redact import without_escapes


class Line(NamedTuple):
    number: int
    text: str
    host: str
    rank: str

    @property
    def stream(self) -> tuple[str, str]:
        return self.host, self.rank


_PREFIX = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)\s(?:std(?:out|err) [FP] )?"  # Kubernetes, CI
    r"|\[pod/(?P<pod>[^/\]]+)/[^\]]*\] "
    r"|(?P<service>[a-z][\w.-]*[-_]\d+) +\| "  # docker compose
    r"|\([\w.]+ pid=\d+(?:, ip=(?P<ip>[\d.]+))?\) "  # Ray
    r"|\[\d+,(?:mpirank:)?(?P<mpi>\d{1,7}\b)[^\]]*\]<std(?:out|err)>: ?"
    r"| *\[(?:rank|default) ?(?P<rank>\d{1,7})\]: ?"
    r"| {0,3}(?P<task>\d{1,4}):(?: |$)"  # srun --label
    r"|\d{4}-\d\d-\d\d [\d:,.]+ \| \w+ +\| std(?:out|err) \| "  # A logger that took over the streams.
    r"|> "
)
_HOST = re.compile(r"([\w.-]+):(?: |$)")
# `node1: ` looks like `ninja: ` or `KeyError: `, so a host is a name that is seen where only a host can be.
_HOST_SIGNS = re.compile(
    r"^(?:pdsh@\S+ )?([\w.-]+): +(?:\[(?:20\d\d-|rank\d|WARNING\]|[WE]\d* )|Traceback \(|File \"|ssh[: ]|bash: |\1:\d+:)"
    r"|^(\d+(?:\.\d+){3}): |following workers: (\S+)",
    re.M,
)
_DOCKER_JSON = re.compile(r'^\{"log":"(.*?)(?:\\n)?","stream":.*$', re.M)
_JSON_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-f]{4}|[\"\\trn]))+")
# What gcc, ld and the shell print in the locales that reports most often come in.
_IN_ENGLISH = {
    "'": "‘|’|`|« ?| ?»",
    '"': "“|”",
    ": ": "：",
    " ": "\xa0",
    "": "\ufeff|^\ufffd\ufffd",
    "fatal error": "致命错误|致命的エラー|schwerwiegender Fehler|erreur fatale|error fatal|фатальная ошибка",
    "No such file or directory": "没有那个文件或目录|沒有此一檔案或目錄|そのようなファイルやディレクトリはありません"
    "|그런 파일이나 디렉터리가 없습니다|Datei oder Verzeichnis nicht gefunden|Aucun fichier ou dossier de ce (?:type|nom)"
    "|No existe el (?:archivo|fichero) o el directorio|Нет такого файла или каталога",
    "cannot find -l": "(?:找不到|ne peut (?:pas )?trouver|no se puede encontrar|невозможно найти) -l",
    "command not found": "未找到命令|Befehl nicht gefunden|Kommando nicht gefunden|commande introuvable",
    "Bus error": "总线错误",
    "Killed": "已杀死",
    "Illegal instruction": "非法指令",
    "Segmentation fault": "段错误",
    "No space left on device": "设备上没有空间",
    "error: ": "错误[：:]",
}
_CUT_FRAME = re.compile(r'(?:^|: ) *File(?: "[^" ]*(?:",(?: line(?: \d+,(?: in)?)?)?)?)? *$')
_BAR = re.compile(r"[^|]{0,80}\d%\|[^|]*\| *[\w./]+(?: \[[^\]]*\])?")
_NOT_A_WRAP = re.compile(r"[│╮╯=*!─-]$")


def lines_of(parts: Iterable[Excerpt]) -> list[Line]:
    texts = [(part.first_line, _plain(part.data.decode(errors="replace"))) for part in parts]
    named = (name for _, text in texts for found in _HOST_SIGNS.findall(text) for name in ",".join(found).split(","))
    hosts = {name for name in named if name and not re.search(r"Error|Exception|^\d+$|^(ba)?sh$", name)}
    numbered = [pair for first, text in texts for pair in enumerate(text.split("\n"), first) if pair[1]]
    return [line for number, text in _with_whole_frames(_unwrapped(numbered)) for line in _pieces(number, text, hosts)]


def _plain(text: str) -> str:
    if '{"log":"' in text:
        text = _DOCKER_JSON.sub(lambda found: _unescaped(found[1]), text)
    if "call last):\\n" in text:  # A traceback in a JSON string.
        text = "\n".join(_unescaped(line) if "call last):\\n" in line else line for line in text.split("\n"))
    # A paste loses the escape character, or shows it as a sign, and keeps the rest of the colour code.
    text = re.sub(r"(?:[\x1b␛←\ufffd]|\^\[|#033)?\[(?:\d{1,2}(?:;\d{1,3})*m|(?<=\x1b\[)[mK])", "", text)
    text = "\r".join(map(without_escapes, text.replace("\r\n", "\n").replace("\r:", "^M:").split("\r"))).replace(
        "`", "'"
    )
    for english, others in _IN_ENGLISH.items() if not text.isascii() else ():
        text = re.sub(others, english, text)
    return text


def _unescaped(text: str) -> str:
    """It stays one line of the log."""
    plain = _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return plain.encode(errors="replace").decode().replace("\n", "\r")


def _unwrapped(lines: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """A terminal cuts long lines at its width, so unlike lines of a paste then share the greatest length."""
    width = max((len(text) for _, text in lines), default=0)
    full = {re.sub(r"\d", "", text) for _, text in lines if len(text) == width and not _NOT_A_WRAP.search(text)}
    if not 40 <= width <= 400 or len(full) < 3:
        yield from lines
        return
    first, pieces = 0, list[str]()
    for number, text in lines:
        if pieces and (len(pieces[-1]) < width or _NOT_A_WRAP.search(pieces[-1]) or _PREFIX.match(text)):
            yield first, "".join(pieces)
            pieces = []
        first = first if pieces else number
        pieces.append(text)
    yield first, "".join(pieces)


def _with_whole_frames(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    first, start = 0, ""
    for number, text in lines:
        if start:
            number, text = first, start + " " * (start.count('"') != 1) + text.lstrip()
        is_cut = "File" in text and len(text) < 1000 and _CUT_FRAME.search(text)
        first, start = number, text.rstrip() if is_cut else ""
        if not start:
            yield number, text
    if start:
        yield first, start


def _pieces(number: int, whole: str, hosts: set[str]) -> Iterator[Line]:
    """A progress bar redraws one line, and a message may be printed into it."""
    host = rank = ""
    for text in whole.split("\r"):
        start = 0
        while True:
            if found := _PREFIX.match(text, start):
                host = found["pod"] or found["service"] or found["ip"] or host
                rank = found["rank"] or found["mpi"] or found["task"] or rank
            elif "%|" in text and (found := _BAR.match(text, start)) and "loss" not in found[0]:
                pass
            elif (found := _HOST.match(text, start)) and found[1] in hosts and not host:
                host = found[1]
            else:
                break
            start = found.end()
        if text := text[start:].rstrip():
            yield Line(number, text, host, rank)
