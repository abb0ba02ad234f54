"""A fix that was written for one machine, as it is taken for the nodes that a launcher logs in to."""

from __future__ import annotations

from dsdoctor.actions import AddToPath, Command, SetVariable, forwarding
from dsdoctor.findings import Fix, Safety


def for_other_nodes(fix: Fix, is_over_ssh: bool) -> Fix:
    """Over ssh, a variable reaches a rank only through .deepspeed_env. Anything else must be done on that node."""
    commands = tuple(_forwarded(command) or command for command in fix.commands) if is_over_ssh else fix.commands
    if is_over_ssh and all(map(_forwarded, fix.commands)):
        return Fix(fix.title, commands, Safety.MANUAL if fix.safety is Safety.MANUAL else Safety.CONFIRM)
    is_variables = all(map(_forwarded, fix.commands))
    return fix if is_variables else Fix(fix.title, commands, Safety.MANUAL)


def _forwarded(command: str) -> str | None:
    match command.actions if isinstance(command, Command) else ():
        case [SetVariable(name, str(value))]:
            return forwarding(name, value)
        case [AddToPath(name, folder, last)]:
            # Nearly every node has a PATH. Of the others, an empty entry would be the working folder.
            return forwarding(name, folder if name != "PATH" else f"$PATH:{folder}" if last else f"{folder}:$PATH")
    return None
