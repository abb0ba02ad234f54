"""All that dsdoctor knows of one problem."""

from __future__ import annotations

from dataclasses import dataclass

from dsdoctor.findings import Fix
from dsdoctor.logs.clues import situation_in
from dsdoctor.plugins import Registry
from dsdoctor.symptoms import readable


@dataclass(frozen=True)
class Page:
    id: str
    explanation: str
    symptoms: tuple[str, ...]
    checks: tuple[str, ...]
    fixes: tuple[Fix, ...]


def ids_with_a_page(registry: Registry) -> set[str]:
    return {*registry.recipes, *(each.id for each in registry.symptoms)}


def page_of(id: str, registry: Registry) -> Page:
    recipe, symptoms = registry.recipes.get(id), [each for each in registry.symptoms if each.id == id]
    fixes = recipe.function(situation_in({}, symptoms[0].values if symptoms else {})) if recipe else ()
    return Page(
        id,
        recipe.explanation if recipe else symptoms[0].summary({}) or "A failure whose cause dsdoctor does not know.",
        tuple(dict.fromkeys(readable(template) for each in symptoms for template in each.templates)),
        tuple(check.name for check in registry.checks if id in check.problems),
        tuple(filter(None, fixes)),
    )
