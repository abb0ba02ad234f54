"""Turns a log's bytes into plain English text without colours or JSON. The line numbers stay the same."""

from __future__ import annotations

import json
import re

from dsdoctor._util.redact import without_escapes

# A paste loses the escape character, or shows it as a sign, and keeps the rest of the colour code.
_COLOUR_CODE = re.compile(r"\[(?:\d{1,2}(?:;\d{1,3})*m|(?<=\x1b\[)[mK])")
_COLOUR = re.compile(r"(?:[\x1b␛←\ufffd]|\^\[|#033)?" + _COLOUR_CODE.pattern)
_DOCKER_JSON = re.compile(r'^\{"log":"(.*?)(?:\\n)?","stream":.*$', re.M)
_JSON_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-f]{4}|[\"\\trn]))+")
# What gcc, ld and the shell print in the locales that reports most often come in.
_IN_ENGLISH = {
    "'": "‘|’|« ?| ?»",
    '"': "“|”",
    ": ": "：",
    " ": "\xa0",
    "": "\ufeff|^\ufffd\ufffd",
    "fatal error": "致命错误|致命的エラー|schwerwiegender Fehler|erreur fatale|error fatal|фатальная ошибка",
    "No such file or directory": "没有那个文件或目录|沒有此一檔案或目錄|そのようなファイルやディレクトリはありません"
    "|그런 파일이나 디렉터리가 없습니다|Datei oder Verzeichnis nicht gefunden"
    "|Aucun fichier ou dossier de ce (?:type|nom)"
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


def plain_text(data: bytes) -> str:
    text = data.decode(errors="replace")
    if '{"log":"' in text:
        text = _DOCKER_JSON.sub(lambda found: _unescaped(found[1]), text)
    if "call last):\\n" in text:  # A traceback in a JSON string.
        text = "\n".join(_unescaped(line) if "call last):\\n" in line else line for line in text.split("\n"))
    if _COLOUR_CODE.search(text):  # Far faster to look for, as it starts with fixed text.
        text = _COLOUR.sub("", text)
    # The shell's complaint about a Windows line end holds that line end.
    text = text.replace("\r\n", "\n").replace("\r:", "^M:").replace("`", "'")
    text = "\r".join(map(without_escapes, text.split("\r")))
    if not text.isascii():
        for english, others in _IN_ENGLISH.items():
            text = re.sub(others, english, text)
    return text


def _unescaped(text: str) -> str:
    """The result is still one line of the log, so that line numbers do not change."""
    plain = _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    return plain.encode(errors="replace").decode().replace("\n", "\r")
