"""The builtins that change or read the state of the shell, and run no other command."""

from __future__ import annotations

import getopt
import re
from collections.abc import Callable, Iterable

from dsdoctor._util.unknowns import is_known, unknown, whole_number
from dsdoctor.job.shell import conditions, utilities
from dsdoctor.job.shell.arithmetic import calculate
from dsdoctor.job.shell.conditions import Truth
from dsdoctor.job.shell.control import Jump, Leave
from dsdoctor.job.shell.state import State
from dsdoctor.job.shell.streams import Streams


def _cd(words: list[str], state: State, streams: Streams) -> Truth:
    name = next((word for word in words[1:] if word not in ("--", "-P", "-L")), state.value("HOME"))
    stack = state.variables.get("DIRSTACK", [])
    if words[0] == "popd":
        name, state.variables["DIRSTACK"] = "".join(stack[-1:]), stack[:-1]
    elif words[0] == "pushd":
        state.variables["DIRSTACK"] = [*stack, state.cwd]
    return state.change_folder(state.value("OLDPWD") if name == "-" else name)


def with_option(options: frozenset[str], flag: str, name: str) -> frozenset[str]:
    """`name` is the word after `-o`."""
    letters = {*flag.lstrip("-+"), {"errexit": "e", "nounset": "u"}.get(name, "")} & {"e", "u"}
    if not re.fullmatch("[a-zA-Z]+", flag[1:]):
        return options
    return options | letters if flag[0] == "-" else options - letters


def _set(words: list[str], state: State, streams: Streams) -> Truth:
    remaining = words[1:]
    while remaining and remaining[0].startswith(("-", "+")) and remaining[0] != "--":
        flag = remaining.pop(0)
        option = remaining.pop(0) if flag.endswith("o") and remaining else ""
        state.options = with_option(state.options, flag, option)
        if "a" in flag or option == "allexport":
            state.exports_all = flag[0] == "-"
    if remaining:
        arguments = remaining[1:] if remaining[0] == "--" else remaining
        state.arguments = [state.arguments[0], *arguments]
    return True


def _shift(words: list[str], state: State, streams: Streams) -> Truth:
    count, (name, *arguments) = whole_number("".join(words[1:]) or 1), state.arguments
    if count is None:
        state.arguments = [name, unknown("arguments")] if arguments else [name]
        return None
    if count > len(arguments):
        return False
    state.arguments = [name, *arguments[count:]]
    return True


def _unset(words: list[str], state: State, streams: Streams) -> Truth:
    for name, bracket, _ in (word.partition("[") for word in words[1:]):
        if words[1] == "-f":
            state.functions.pop(name, None)
        elif bracket:
            state.assign(name, unknown(name))
        else:
            state.unset(name)
    return True


def _forget(names: Iterable[str], state: State) -> Truth:
    for name in filter(str.isidentifier, names):
        state.assign(name, unknown(name))
    return None


def _read_lines(words: list[str], state: State, streams: Streams) -> Truth:
    return _forget(words[1:], state)


def _read(words: list[str], state: State, streams: Streams) -> Truth:
    try:
        pairs, names = getopt.getopt(words[1:], "ra:d:")
    except getopt.GetoptError:
        return _forget(words[1:], state)
    flags, separators = dict(pairs), (state.values("IFS") or [" \t\n"])[0]
    if streams.input is None or flags.get("-d"):
        return _forget(words[1:], state)
    line = streams.input.read() if "-d" in flags else streams.input.readline()
    if not is_known([line, separators]) or ("\\" in line and "-r" not in flags):
        return _forget(words[1:], state)
    text = line if "-d" in flags else line.removesuffix("\n")
    if "-a" in flags:
        state.assign(flags["-a"], *_fields(text, separators))
    elif names:
        fields = _fields(text, separators, len(names))
        for number, name in enumerate(names):
            state.assign(name, "".join(fields[number : number + 1]))
    else:
        state.assign("REPLY", text)
    return text != line  # It fails at the end of its input.


def _fields(text: str, separators: str, most: int = 0) -> list[str]:
    """Splits text as `read` does. If there are more than `most` fields, the last one takes the rest."""
    blanks = "".join(separator for separator in separators if separator in " \t\n")
    text = text.strip(blanks)
    if not separators or most == 1:
        return [text] if text else []
    others = "".join(set(separators) - set(blanks))
    around = f"[{blanks}]*" if blanks else ""
    between = []
    if others:
        between.append(f"{around}[{re.escape(others)}]{around}")
    if blanks:
        between.append(f"[{blanks}]+")
    fields = re.split("|".join(between), text, maxsplit=max(most - 1, 0))
    return fields if fields[-1] else fields[:-1]


def _getopts(words: list[str], state: State, streams: Streams) -> Truth:
    """Combined options, such as `-ab`, and invalid options are not followed."""
    position = whole_number(state.value("OPTIND") or 1)
    arguments = words[3:] or state.arguments[1:]
    if len(words) < 3 or not position or not is_known(arguments):
        return _forget([*words[2:3], "OPTARG", "OPTIND"], state)
    word, *following = arguments[position - 1 : position + 1] or [""]
    if word in ("-", "--") or not word.startswith("-"):
        state.assign("OPTIND", str(position + 1 if word == "--" else position))
        return False
    letters, letter, attached = words[1], word[1], word[2:]
    takes_value = f"{letter}:" in letters
    is_valid = bool(attached or following) if takes_value else not attached
    if letter not in letters or not is_valid:
        return _forget([words[2], "OPTARG", "OPTIND"], state)
    state.assign(words[2], letter)
    state.assign("OPTARG", (attached or following[0]) if takes_value else "")
    words_used = 2 if takes_value and not attached else 1
    state.assign("OPTIND", str(position + words_used))
    return True


def _printf(words: list[str], state: State, streams: Streams) -> Truth:
    if words[1:2] == ["-v"] and words[2:]:
        text = utilities.formatted(words[3:])
        state.assign(words[2], unknown(words[2]) if text is None else text)
    elif streams.printed is not None:
        text = utilities.formatted(words[1:])
        streams.print(state.output_of(words) if text is None else text)
    return True


def _test(words: list[str], state: State, streams: Streams) -> Truth:
    return conditions.holds(words[1:-1] if words[0] == "[" else words[1:], state)


def _let(words: list[str], state: State, streams: Streams) -> Truth:
    result = calculate(",".join(words[1:]), state)
    return None if result is None else result != 0


def _leave(words: list[str], state: State, streams: Streams) -> Truth:
    jump = Jump(words[0])
    if jump in (Jump.BREAK, Jump.CONTINUE):
        raise Leave(jump, levels=whole_number("".join(words[1:2])) or 1)
    if not words[1:]:
        raise Leave(jump, state.succeeded)
    raise Leave(jump, whole_number(words[1]) == 0 if is_known(words[1]) else None)


BUILTINS: dict[str, Callable[[list[str], State, Streams], Truth]] = {
    **dict.fromkeys(("cd", "pushd", "popd"), _cd),
    **dict.fromkeys(("readarray", "mapfile"), _read_lines),
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys(("exit", "return", "break", "continue"), _leave),
    "getopts": _getopts,
    "let": _let,
    "printf": _printf,
    "read": _read,
    "set": _set,
    "shift": _shift,
    "unset": _unset,
}
