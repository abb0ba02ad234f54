"""Adapts a fix for one machine to the other nodes of a job."""

from __future__ import annotations

from dsdoctor.actions import AddToPath, Command, Forward, SetVariable
from dsdoctor.engine.shell import forwarding_line
from dsdoctor.findings import Fix, Safety


def for_other_nodes(fix: Fix, is_over_ssh: bool) -> Fix:
    """Over ssh, a variable reaches a rank only through .deepspeed_env. Anything else must be done on that node."""
    forwarded = list(map(_forwarded, fix.commands))
    if not is_over_ssh:
        return fix if all(forwarded) else Fix(fix.title, fix.commands, Safety.MANUAL)
    commands = tuple(line or command for line, command in zip(forwarded, fix.commands, strict=True))
    is_automatic = all(isinstance(line, Command) for line in forwarded) and fix.safety is not Safety.MANUAL
    return Fix(fix.title, commands, Safety.CONFIRM if is_automatic else Safety.MANUAL)


def _forwarded(command: str) -> str | None:
    match command.actions if isinstance(command, Command) else ():
        case [SetVariable(name, str(value))]:
            return _line(Forward(name, value))
        case [AddToPath(name, folder, last)]:
            # Nearly every node has a PATH. Another variable may be unset, and an empty entry means ".".
            if name != "PATH":
                return _line(Forward(name, folder))
            return _line(Forward(name, f"$PATH:{folder}" if last else f"{folder}:$PATH"))
    return None


def _line(action: Forward) -> str:
    text = forwarding_line(action)
    return Command(text, action) if action.stays_text else text
