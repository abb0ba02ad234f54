"""Fixes of each grade of safety."""

from dsdoctor.findings import Fix, Safety


def safe(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.SAFE)


def confirm(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.CONFIRM)


def manual(title: str, *commands: str) -> Fix:
    return Fix(title, commands, Safety.MANUAL)


def by_choice(fix: Fix | None) -> Fix | None:
    """A cure that costs the user something, such as their torch, when that is not itself the fault."""
    return fix and manual(fix.title, *fix.commands)
