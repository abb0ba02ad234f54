"""Every template has an example, and `explain` gives each example the id of its symptom."""

import dataclasses
import importlib
import pkgutil
import re

import dsdoctor.recipes.symptoms
import pytest
from machines import builtin_registry

from dsdoctor._util.redact import Redactor
from dsdoctor.facts.details import Details
from dsdoctor.findings import Status
from dsdoctor.logs.clues import VALUES_FROM_SYMPTOMS
from dsdoctor.logs.diagnosis import Diagnosis
from dsdoctor.logs.sightings import Survey
from dsdoctor.symptoms import Weight, expression

MODULES = [module.name for module in pkgutil.iter_modules(dsdoctor.recipes.symptoms.__path__)]


@pytest.fixture
def matches(monkeypatch):
    """Each symptom and template that matched with its conditions met, and the values that it captured."""
    recorded, judge = [], Survey._judged

    def judge_and_record(survey, symptom, match):
        sighting = judge(survey, symptom, match)
        if sighting:
            recorded.append((symptom, match.template, sighting.values))
        return sighting

    monkeypatch.setattr(Survey, "_judged", judge_and_record)
    return recorded


def reported_id(text, symptoms):
    """The cause, or else the harmless message that the text is."""
    diagnosis = Diagnosis(symptoms, Redactor({}))
    diagnosis.read_text("example", text)
    findings = diagnosis.findings()
    if not findings:
        return None
    harmless = {symptom.id for symptom in symptoms if symptom.weight is Weight.HARMLESS and not symptom.explains}
    if findings[0].status is Status.PASS and findings[0].id not in harmless:
        return "no failure"
    return findings[0].id


def unused_names(symptom, names):
    fields = {field.name for field in dataclasses.fields(Details)}
    return set(names) - set(re.findall(r"{(\w+)}", symptom.says)) - fields - VALUES_FROM_SYMPTOMS


@pytest.mark.parametrize("module", MODULES)
def test_every_template_has_an_example_that_gets_its_id(module, examples, matches):
    declared = importlib.import_module(f"dsdoctor.recipes.symptoms.{module}").SYMPTOMS
    faults, shown = [], set()
    for example in examples.get(module, ()):
        matches.clear()
        if (reported := reported_id(example.text, builtin_registry().symptoms)) != example.id:
            faults.append(f"{example.place}: explain reports {reported}, not {example.id}.")
        for symptom, template, values in matches:
            if symptom.id == example.id:
                shown.add((id(symptom), template))
            if unused := unused_names(symptom, values):  # This includes what the conditions captured.
                faults.append(f"{example.place}: nothing uses {sorted(unused)}, which {symptom.id} captures.")
    for symptom in declared:
        for template in symptom.templates:
            if (id(symptom), template) not in shown:
                faults.append(
                    f"No example matches {template!r}. "
                    f"Add one to tests/data/symptoms/{module}.txt, under '## {symptom.id}'."
                )
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_every_captured_name_is_used():
    """A name that is not in the summary, in `Details` or in logs/clues.py is misspelt or not needed."""
    unused = []
    for symptom in builtin_registry().symptoms:
        captured = {name for template in symptom.templates for name in expression(template).groupindex}
        unused += [(symptom.id, name) for name in unused_names(symptom, {*captured, *symptom.values})]
    assert unused == []
