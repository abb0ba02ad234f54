"""Gives a finding its recipe's fixes, and turns a plugin that breaks into a finding."""

from __future__ import annotations

import traceback
from dataclasses import replace

from dsdoctor._util.phrases import first_line
from dsdoctor._util.redact import Redactor
from dsdoctor.actions import Action, Command
from dsdoctor.facts.details import Details
from dsdoctor.findings import Finding, Fix, Proposal, Safety, Status, problem
from dsdoctor.plugins import Recipe, Registry, is_builtin, printing_to_stderr
from dsdoctor.situation import Situation

BROKEN_PLUGIN = "dsdoctor.plugin-broken"


def with_fixes(finding: Finding, registry: Registry, situation: Situation, redactor: Redactor) -> list[Finding]:
    """The finding, and after a recipe that breaks, a warning of that."""
    needs_none = finding.status is Status.PASS or (finding.status is Status.SKIP and finding.area != "job")
    if needs_none or not (recipe := registry.recipes.get(finding.id)):
        return [finding]
    try:
        values = {**situation.values, **finding.values}
        situation = replace(
            situation,
            values=values,
            details=finding.details or Details.from_text(values),
            ops=finding.ops or situation.ops,
            is_from_log=finding.is_from_log,
        )
        return [replace(finding, fixes=fixes_of(recipe, situation))]
    except (Exception, SystemExit) as error:
        warning = broken(f"The recipe for {recipe.id}", recipe.function.__module__, error, redactor, needed=False)
        return [warning, finding]


def fixes_of(recipe: Recipe, situation: Situation) -> tuple[Fix, ...]:
    from dsdoctor.engine.shell import rendered

    with printing_to_stderr(recipe.function.__module__):
        given = list(filter(None, recipe.function(situation)))
    return tuple(checked_fix(rendered(each, situation) if isinstance(each, Proposal) else each) for each in given)


def checked_fix(fix: Fix) -> Fix:
    """Here, where a plugin can still be blamed, and not while the report is written."""
    if not isinstance(fix, Fix) or isinstance(fix.commands, str):
        raise TypeError(f"it gave {fix!r}, not a Fix with a tuple of commands")
    commands = tuple(fix.commands)
    if not all(isinstance(text, str) for text in (fix.title, *commands)):
        raise TypeError(f"the title and the commands of {fix!r} are not all text")
    actions = [action for command in commands if isinstance(command, Command) for action in command.actions]
    if not all(isinstance(action, Action) for action in actions):
        raise TypeError(f"{actions!r} are not all from dsdoctor.actions")
    return replace(fix, commands=commands, safety=Safety(fix.safety))


def broken_plugins(registry: Registry, redactor: Redactor) -> list[Finding]:
    return [broken(name, name, error, redactor) for name, error in registry.broken.items()]


def broken(what: str, module: str, error: BaseException, redactor: Redactor, needed: bool = True) -> Finding:
    """A stranger's broken plugin must not close the gate. A broken check of ours leaves the answer unknown."""
    status = Status.UNKNOWN if needed and is_builtin(module) else Status.WARN
    summary = redactor.text(f"{what} is broken: {type(error).__name__}: {error}")
    trace = redactor.text("".join(traceback.format_exception(error)))
    finding = problem(status, BROKEN_PLUGIN, first_line(summary) + ".", [trace], details=Details(module=module))
    return replace(finding, area="plugins", check=BROKEN_PLUGIN)
