"""The Hugging Face Trainer, with its arguments from the script or from the command line."""

from __future__ import annotations

import ast
import os
from dataclasses import replace
from typing import Any

from dsdoctor.facts.job import ConfigReader, Framework
from dsdoctor.job.frameworks import accelerate
from dsdoctor.job.options import TRUTHS, ScriptOptions, as_number
from dsdoctor.job.python.module import Call, Module
from dsdoctor.job.python.uses import FoundCall, Signs, Uses
from dsdoctor.job.python.values import Imported, Resolver, is_plain
from dsdoctor.knowledge.huggingface import DEFAULTS

PARSERS = ("HfArgumentParser", "TrlParser", "H4ArgumentParser")
FRAMEWORK = Framework(
    "trainer",
    "the Trainer",
    packages=("transformers", "accelerate"),
    config_reader=ConfigReader.STRICT_JSON,
    uses_accelerate=True,
    has_trainer_arguments=True,
)
BUILT_ON: tuple[Framework, ...] = (accelerate.FRAMEWORK,)


def find(resolvers: list[Resolver]) -> Signs:
    """The argument parser alone is not a certain sign, because scripts without the Trainer use it too."""
    calls = [
        (resolver, call)
        for resolver in resolvers
        for call in resolver.module.calls_like("[A-Z].*")
        if call.name in PARSERS or _belongs_to_the_trainer(resolver.callee(call))
    ]
    return Signs(calls, is_certain=any(call.name not in PARSERS for _, call in calls))


def read(uses: Uses, calls: list[FoundCall], options: ScriptOptions) -> None:
    found = []
    for resolver, call in calls:
        if call.name in PARSERS:
            found.append(from_parser(call, resolver, options))
        elif makes_arguments(resolver.callee(call)):
            found.append(from_call(call, resolver))
            uses.take_config(resolver, call, call.argument("deepspeed"))
    uses.trainer_arguments = found[0] if len(found) == 1 else None
    passes = any(resolver.module.mentions(r"optimizers\s*=|optimizer_cls") for resolver, _ in calls)
    uses.entry = replace(uses.entry, passes_optimizer=passes)


def _belongs_to_the_trainer(name: str) -> bool:
    is_trainer = name.endswith("Trainer") and name.startswith(("transformers.", "trl."))
    return is_trainer or makes_arguments(name)


def makes_arguments(name: str) -> bool:
    return name.endswith("TrainingArguments") or (name.startswith("trl.") and name.endswith("Config"))


def _is_stock(name: str) -> bool:
    return name.startswith("transformers.") and name.endswith("TrainingArguments")


def from_options(options: ScriptOptions) -> dict[str, Any]:
    """Returns the Trainer arguments on the command line. None means that the value cannot be determined."""
    known: dict[str, Any] = {}
    for name, default in DEFAULTS.items():
        if name in options.values:
            text = "".join(options.values[name][:1])
            value = TRUTHS.get(text.lower() or "true") if isinstance(default, bool) else as_number(text)
            known[name] = None if isinstance(value, str) else value
        elif options.abbreviations_of(name) - DEFAULTS.keys():
            known[name] = None  # It may be abbreviated.
    return known


def from_call(call: Call, resolver: Resolver) -> dict[str, Any]:
    defaults = {} if call.spreads or len(call.node.args) > 1 else _defaults(Imported(resolver.callee(call)), resolver)
    given = {
        keyword.arg: resolver.value(keyword.value, call.scope)
        for keyword in call.node.keywords
        if keyword.arg in DEFAULTS
    }
    return _unless_assigned(defaults | {str(name): value for name, value in given.items()}, resolver.module)


def from_parser(call: Call, resolver: Resolver, options: ScriptOptions) -> dict[str, Any]:
    classes = resolver.value(call.argument("dataclass_types", 0), call.scope)
    module = resolver.module
    # Scripts commonly read a file only when it is their one argument.
    parses = [
        parse for parse in module.calls_like("parse_.*") if not (parse.is_conditional and parse.name.endswith("_file"))
    ]
    reads_a_file = (
        any(word.endswith((".json", ".yaml", ".yml")) for word in [*options.positionals, options.text("config")])
        or any(
            parse.name != "parse_args_into_dataclasses" or parse.argument("args", 0) or parse.argument("args_filename")
            for parse in parses
        )
        or os.path.exists(os.path.splitext(module.path)[0] + ".args")
    )
    defaults: dict[str, Any] = {}
    if options.is_complete and not reads_a_file and not module.mentions("set_defaults"):
        if not isinstance(classes, list):
            classes = [classes]
        for argument_class in classes:
            defaults.update(_defaults(argument_class, resolver))
    return _unless_assigned(defaults | from_options(options), resolver.module)


def _defaults(kind: Any, resolver: Resolver) -> dict[str, Any]:
    """Returns the defaults of TrainingArguments. For a subclass in this file, those that it sets are left out."""
    name, module = getattr(kind, "name", ""), resolver.module
    definition = module.definition(name[1:]) if name.startswith(".") else None
    if not isinstance(definition, ast.ClassDef):
        return dict(DEFAULTS) if _is_stock(name) else {}
    if not all(_is_stock(getattr(resolver.value(base, module.scope), "name", "")) for base in definition.bases):
        return {}
    overridden = module.scopes[definition].bindings
    return {
        name: value
        for name, value in DEFAULTS.items()
        if name not in overridden and definition.bases and "__init__" not in overridden
    }


def _unless_assigned(known: dict[str, Any], module: Module) -> dict[str, Any]:
    replaced = {keyword.arg for call in module.calls_like("replace|__init__") for keyword in call.node.keywords}
    known = {} if module.mentions(r"setattr\(") else {name: known[name] for name in known.keys() - replaced}
    return {name: value for name, value in known.items() if is_plain(value) and name not in module.assigned_attributes}
