"""The script's argparse parser: which flags it takes, and what it makes of the command line."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from dsdoctor.facts.job import Location, ParserKind
from dsdoctor.job.options import ScriptOptions, normalized
from dsdoctor.job.python.mirror import Declared, copy_of, refusal_of
from dsdoctor.job.python.module import Call, Module
from dsdoctor.job.python.values import UNKNOWN, Imported, Resolver, is_plain
from dsdoctor.knowledge.deepspeed import ADDED_BY_DEEPSPEED

GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
METHODS = ("add_argument", "parse_args", "error", "exit", "print_help", "print_usage", "set_defaults", *GROUPS)
OTHER_KINDS = {"hydra.main": ParserKind.HYDRA, "click.command": ParserKind.CLICK}
PLAIN_KEYWORDS = {
    "prog", "usage", "description", "epilog", "formatter_class", "add_help", "allow_abbrev", "conflict_handler",
}  # fmt: skip


@dataclass
class Parser:
    kind: ParserKind | None = None
    location: Location | None = None
    accepts: list[str] = field(default_factory=list)
    abbreviates: bool = True
    parsed: dict[str, Any] = field(default_factory=dict)  # The parsed values, by `dest`.
    declared: list[Declared] | None = field(default_factory=list)  # None if a declaration cannot be copied.
    refusal: str = ""

    def declare(self, copied: Declared | None) -> None:
        if copied is None:
            self.declared = None
        elif self.declared is not None:
            self.declared.append(copied)


def read_parser(module: Module, options: ScriptOptions) -> Parser:
    resolver, parser = Resolver(module, {}), Parser(accepts=["-h", "--help"])
    is_closed = not module.mentions("argv")
    for call in module.calls_like("add_argument|add_config_arguments|main|command"):
        if call.name == "add_argument":
            is_closed &= _add(parser, call, resolver, options)
        elif call.name == "add_config_arguments":
            _add_deepspeeds(parser, options)
        elif is_closed and (kind := OTHER_KINDS.get(resolver.callee(call))):
            is_lenient = module.mentions("local[_-]rank|ignore_unknown")
            parser.kind, parser.location = None if is_lenient else kind, module.location(call.node)
    for call in module.calls_like("set_defaults"):
        for keyword in call.node.keywords:
            if keyword.arg:
                parser.parsed[keyword.arg] = UNKNOWN
            else:
                parser.parsed.update(dict.fromkeys(parser.parsed, UNKNOWN))
    made, parses = module.calls_like(".*Parser"), module.calls_like("parse_args|parse_known_args")
    reads_the_command = len(made) == len(parses) == 1 and not (parses[0].node.args or parses[0].node.keywords)
    if not reads_the_command or module.mentions(r"setattr\(|vars\(\w+\)[.\[]|__dict__|delattr\("):
        parser.parsed.clear()
    if reads_the_command and is_closed and module.surely_runs(parses[0]) and _is_plain_argparse(made[0], resolver):
        parser.kind, parser.location = ParserKind.ARGPARSE, module.location(parses[0].node)
        parser.abbreviates = resolver.argument(made[0], "allow_abbrev") is not False
        if parser.declared is not None and options.is_complete and not module.mentions("set_defaults"):
            parser.refusal = refusal_of(parser.declared, options.words, parser.abbreviates)
    return parser


def _is_plain_argparse(made: Call, resolver: Resolver) -> bool:
    holders = [made, *resolver.module.calls_like("|".join([*GROUPS, "add_config_arguments"]))]
    return (
        resolver.callee(made) == "argparse.ArgumentParser"
        and {keyword.arg for keyword in made.node.keywords} <= PLAIN_KEYWORDS
        and all(_stays_here(call, resolver.module) for call in holders)
    )


def _add_deepspeeds(parser: Parser, options: ScriptOptions) -> None:
    parser.accepts += ADDED_BY_DEEPSPEED
    absent = None if options.is_complete else UNKNOWN
    parser.parsed["deepspeed_config"] = options.text("deepspeed_config") or absent
    parser.parsed["deepspeed"] = "deepspeed" in options.values or absent
    for flag in ADDED_BY_DEEPSPEED:
        parser.declare(([flag], {} if flag.endswith("config") else {"action": "store_true"}))


def _add(parser: Parser, call: Call, resolver: Resolver, options: ScriptOptions) -> bool:
    """Records an `add_argument` call. Returns False if the parser may accept more than the call names."""
    flags = [resolver.value(argument, call.scope) for argument in call.node.args]
    given = {keyword.arg: resolver.value(keyword.value, call.scope) for keyword in call.node.keywords}
    if (
        call.spreads
        or not flags
        or not all(is_plain(flag) and isinstance(flag, str) and flag.strip("-") for flag in flags)
    ):
        return False
    action = given.get("action", "store")
    parser.accepts += flags
    parser.declare(None if call.is_conditional else copy_of(flags, given))
    if isinstance(action, Imported):  # Such as BooleanOptionalAction.
        parser.accepts += [f"--no-{flag[2:]}" for flag in flags]
    if not flags[0].startswith("-"):
        return given.get("nargs", "?") in ("?", "*", "+", 1)
    name = given.get("dest") or normalized(next((flag for flag in flags if flag.startswith("--")), flags[0]))
    parser.parsed[str(name)] = (
        _value(list(map(normalized, flags)), given, options) if str(name) not in parser.parsed else UNKNOWN
    )
    return True


def _value(names: list[str], given: dict[str | None, Any], options: ScriptOptions) -> Any:
    action, kind = given.get("action", "store"), given.get("type", Imported("str"))
    is_present = any(name in options.values for name in names)
    may_be_abbreviated = any(options.abbreviations_of(name) - {"deepspeed"} for name in names)
    may_be_attached = not options.attached.isdisjoint(names)
    if not is_present and (may_be_abbreviated or may_be_attached or not options.is_complete):
        return UNKNOWN
    if action in ("store_true", "store_false"):
        return action == "store_true" if is_present else given.get("default", action == "store_false")
    value = options.text(*names) if is_present else given.get("default")
    convert = {"str": str, "int": int, "float": float}.get(getattr(kind, "name", ""))
    if action != "store" or "nargs" in given or convert is None or not is_plain(value):
        return UNKNOWN
    try:
        return convert(value) if isinstance(value, str) else value
    except ValueError:
        return UNKNOWN


def _stays_here(call: Call, module: Module) -> bool:
    """Whether the parser or group that the call returns is never passed to code that could add arguments."""
    match module.parents[call.node]:
        case ast.Expr() | ast.Attribute(attr="add_argument" | "parse_args"):
            return True
        case ast.Assign([ast.Name(name)]):
            return all(_is_plain_use(module.parents[use]) for use in module.loads[name])
    return False


def _is_plain_use(parent: ast.AST) -> bool:
    if isinstance(parent, ast.Call):
        return getattr(parent.func, "attr", getattr(parent.func, "id", "")) == "add_config_arguments"
    return isinstance(parent, ast.Attribute) and parent.attr in METHODS
