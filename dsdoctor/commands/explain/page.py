"""All that dsdoctor knows of one problem."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from dsdoctor.engine.advice import fixes_of
from dsdoctor.findings import Fix, Safety
from dsdoctor.logs.clues import situation_in
from dsdoctor.plugins import Recipe, Registry
from dsdoctor.symptoms import Symptom, readable


@dataclass(frozen=True)
class Page:
    id: str
    explanation: str
    symptoms: tuple[str, ...]
    checks: tuple[str, ...]
    fixes: tuple[Fix, ...]


def ids_with_a_page(registry: Registry) -> set[str]:
    return {*registry.recipes, *(symptom.id for symptom in registry.symptoms)}


def _fixes(recipe: Recipe, values: Mapping[str, str]) -> tuple[Fix, ...]:
    try:
        return fixes_of(recipe, situation_in({}, values))
    except (Exception, SystemExit) as error:
        title = f"The advice cannot be shown, because {recipe.function.__module__} raised {type(error).__name__}"
        return (Fix(title, (), Safety.MANUAL),)


def page_of(id: str, registry: Registry) -> Page:
    recipe, symptoms = registry.recipes.get(id), [symptom for symptom in registry.symptoms if symptom.id == id]
    fixes: dict[str, Fix] = {}
    for values in [symptom.values for symptom in symptoms] or [{}]:
        for fix in _fixes(recipe, values) if recipe else ():
            fixes.setdefault(fix.title, fix)
    return Page(
        id,
        recipe.explanation if recipe else symptoms[0].summary({}) or _with_blanks(symptoms[0]),
        tuple(dict.fromkeys(readable(template) for symptom in symptoms for template in symptom.templates)),
        tuple(check.name for check in registry.checks if id in check.problems),
        tuple(fixes.values()),
    )


def _with_blanks(symptom: Symptom) -> str:
    return symptom.summary({name: name.upper() for name in re.findall(r"\{(\w+)\}", symptom.says)})
