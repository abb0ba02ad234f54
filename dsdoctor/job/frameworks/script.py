"""The script calls deepspeed.initialize itself."""

from __future__ import annotations

from dataclasses import replace

from dsdoctor.facts.job import ConfigReader, Framework
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.module import Call
from dsdoctor.job.python.uses import OPTIMIZER, FoundCall, Signs, Uses, optimizer_made_by
from dsdoctor.job.python.values import UNKNOWN, CallResult, Resolver, is_plain

FRAMEWORK = Framework("script", "the script", config_reader=ConfigReader.HJSON, script_initializes=True)
BUILT_ON: tuple[Framework, ...] = ()


def find(resolvers: list[Resolver]) -> Signs:
    calls = [
        (resolver, call)
        for resolver in resolvers
        for call in resolver.module.calls_like("initialize")
        if resolver.callee(call) == "deepspeed.initialize" and _is_reached(resolver, call) is not False
    ]
    return Signs(calls)


def read(uses: Uses, calls: list[FoundCall], options: ScriptOptions) -> None:
    for resolver, call in calls:
        given = call.argument("config") or call.argument("config_params")
        uses.take_config(resolver, call, given, otherwise=UNKNOWN if call.spreads else None)
    resolver, call = calls[0]
    if not any(_is_reached(*found) for found in calls):
        uses.entry = replace(uses.entry, may_do_without=True)
        if uses.config is None and resolver.parsed.get("deepspeed_config"):
            uses.doubt = ""
        else:
            uses.doubt = "the script may never pass the config to DeepSpeed"
    if len(calls) > 1 or call.spreads:
        return
    arguments, optimizer = resolver.argument(call, "args", 0), resolver.argument(call, "optimizer", 2)
    is_parsed = isinstance(arguments, CallResult) and arguments.call.name.startswith("parse_")
    if "deepspeed_config" not in resolver.module.assigned_attributes and (is_parsed or arguments is None):
        uses.takes_config_argument, uses.parsed_config = is_parsed, resolver.parsed.get("deepspeed_config", UNKNOWN)
    optimizers = tuple(replace(candidate, is_certain=False) for candidate in uses.entry.optimizers)
    if isinstance(optimizer, CallResult) and OPTIMIZER.fullmatch(optimizer.by):
        optimizers = (optimizer_made_by(optimizer.by, optimizer.call, resolver.module, True),)
    passes = None if optimizer == UNKNOWN else optimizer is not None
    uses.entry = replace(uses.entry, optimizers=optimizers, passes_optimizer=passes)
    uses.entry = replace(uses.entry, passes_scheduler=resolver.argument(call, "lr_scheduler", 5) is not None)


def _is_reached(resolver: Resolver, call: Call) -> bool | None:
    """Returns None if a condition around the call cannot be determined."""
    outcomes = [(resolver.value(test, call.scope), wanted) for test, wanted in resolver.module.conditions_of(call.node)]
    if any(is_plain(value) and bool(value) != wanted for value, wanted in outcomes):
        return False
    return all(is_plain(value) for value, _ in outcomes) or None
