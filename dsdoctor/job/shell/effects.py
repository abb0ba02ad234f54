"""What a command before the launch may do to the job: install packages, make or remove files, end processes."""

from __future__ import annotations

import os
import re
from itertools import takewhile

from dsdoctor._util.unknowns import OPEN, is_known
from dsdoctor.facts.job import ANY_PACKAGE, NoteKind
from dsdoctor.job.shell.state import State

_INSTALLS = re.compile(
    r"((python\S* -m |uv )?pip\S*|conda|mamba|micromamba|apt\S*|yum|dnf|uv|poetry|pixi) (-\S+ )*"
    r"(install|uninstall|sync|add|update)(?= |$)"
)
_HARMLESS_OPTION = re.compile(r"-[qvy]+|--(quiet|verbose|yes|user|no-cache-dir|no-deps|no-build-isolation)")
_TAKES_AN_ADDRESS = ("-i", "--index-url", "--extra-index-url", "--trusted-host", "-c", "--channel")
_ONLY_REPORTS = re.compile(
    r"(python\S* -m )?(pip\S* (list|show|freeze|check)|conda (info|list|env list)|torch.utils.collect_env)\b"
    r"|git (status|log|diff|rev-parse|branch|describe)\b|\S+ (--version|-V|--help|-h)$|(fuser|killall|lsof) "
)
_PRINTS = re.compile(r"(\s*(import [\w., ]+|print\(((?!write|open|save|dump|download)[^;\n])*\))\s*(;|\n|$))+")


def as_upgrade(requirement: str) -> str:
    """Marks a package that may be replaced although it is installed.

    The checks assume that a bare name leaves an installed package as it is, and that a version constraint may not.
    """
    return f"{requirement}>0"


def note_installation(words: list[str], state: State) -> bool:
    """Returns False if the command installs nothing. The first word is the program name, with no folder."""
    found = _INSTALLS.match(" ".join(words[:6]))
    if not found:
        return False
    names: list[str] = []
    given, replaces = iter(words[found[0].count(" ") + 1 :]), found[4] != "install"
    for word in given:
        if word in _TAKES_AN_ADDRESS:
            next(given, None)
        elif word in ("-U", "--upgrade", "--force-reinstall"):
            replaces = True
        elif not _HARMLESS_OPTION.fullmatch(word):
            names.append(word if re.match(r"\w[\w.+-]*($|[=<>~!\[])", word) and is_known(word) else ANY_PACKAGE)
    about = tuple(as_upgrade(name) if replaces and name != ANY_PACKAGE else name for name in names)
    state.note_command(NoteKind.INSTALLS, words, about or (ANY_PACKAGE,))
    return True


def may_make_files(words: list[str]) -> bool:
    name = os.path.basename(words[0])
    if name.startswith("python") and words[1:2] == ["-c"]:
        return not _PRINTS.fullmatch("".join(words[2:3])[:1000])
    return not _ONLY_REPORTS.match(" ".join([name, *words[1:5]]))


def note_cleanup(words: list[str], state: State) -> None:
    """Notes a command that may remove a lock, free a port or GPU, or raise a limit. `words[0]` has no folder."""
    name, operands = words[0], [word for word in words[1:] if not word.startswith("-")]
    if name in ("kill", "pkill", "killall") or (name in ("fuser", "xargs") and {"-k", "kill"} & set(words)):
        state.note(NoteKind.KILLS, name)
    elif name == "ulimit" and operands:
        state.note(NoteKind.LIMITS, " ".join(words))
    elif name == "rm":
        is_recursive = any(re.match(r"-[a-z]*[rR]|--recursive", word) for word in words)
        for path in operands:
            if is_recursive or not os.path.isdir(state.path(path)):
                _note_removal(path, state)
    elif name == "find" and {"-delete", "rm"} & set(words):
        for path in list(takewhile(lambda word: not word.startswith("-"), words[1:])) or ["."]:
            _note_removal(path, state)


def _note_removal(name: str, state: State) -> None:
    """If only the start of the path is known, anything in the known folder may be removed."""
    known = name if is_known(name) else os.path.dirname(name.partition(OPEN)[0]) or "/"
    if name and os.path.lexists(state.path(known)):
        state.note(NoteKind.REMOVES, state.path(known).rstrip("/"))
