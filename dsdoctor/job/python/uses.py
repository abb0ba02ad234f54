"""What the script does with DeepSpeed: who initializes it, with which config and which optimizer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dsdoctor.facts.job import Entry, Location, Optimizer
from dsdoctor.job.files import Files
from dsdoctor.job.options import Options
from dsdoctor.job.python import trainer
from dsdoctor.job.python.module import Call, Module
from dsdoctor.job.python.parser import read_parser
from dsdoctor.job.python.project import Projects, Unread
from dsdoctor.job.python.values import UNKNOWN, Made, Resolver, is_plain

OPTIMIZER = re.compile(r"deepspeed\..*\.(DeepSpeedCPU|Fused)(Adam|Adagrad|Lion|Lamb)|torch\.optim\.[A-Z]\w+")
SPAWNS = r"spawn\(|start_processes|notebook_launcher|subprocess|\bray\b|lightning|os\.(system|exec)|Process\("
SETS_A_VARIABLE = re.compile(r"""environ(?:\[["'](\w+)["']\]\s*\+?=(?!=)|\.(?:pop|setdefault)\(["'](\w+)["'])""")
CHOOSES_A_CACHE = (
    r"""cache_dir\s*=\s*(?![\w.]*args\.cache_dir)|["'](HF_|TRANSFORMERS_)\w+["']|modelscope|cache_dir.*default=["']"""
)
STARTS_RANKS = (
    rf"{SPAWNS}|init_process_group|putenv"
    r"|environ\.(update|setdefault)|environ\[[^\]\n]*(RANK|WORLD_SIZE|MASTER_|\w\])\S*\s*=(?!=)"
)
REACHES_THE_CONFIG = r"chdir\(|deepspeed_plugin\.|hf_deepspeed_config|hf_ds_config\."
SPLITS_MODEL = r"PipelineModule|\bmpu\b|mesh_param|sequence_parallel|tp_model_init"
TRAINS_PART = r"\bpeft\b|(?i:(\b|_)lora)|Lora|requires_grad|(?i:freeze)"
QUANTIZES = r"load_in_[48]bit|BitsAndBytesConfig|quantization_config"


@dataclass
class Uses:
    entry: Entry
    framework: str = ""
    # A path, a `Literal` or `Loaded`. None where the script names none, so that the command's is the one.
    config: Any = None
    config_at: Location | None = None
    config_changes: set[str] = field(default_factory=set)
    takes_config_argument: bool | None = None  # It gives deepspeed.initialize its parsed arguments.
    parsed_config: Any = UNKNOWN  # The value of args.deepspeed_config.
    doubt: str = ""  # Why DeepSpeed may get another config than the one that was read, or none.
    trainer_arguments: dict[str, Any] | None = None
    loader_workers: int = 0
    model: str = ""
    splits_model: bool = False
    trains_part: bool = False
    quantizes: bool = False


def read_entry(path: str, roots: Sequence[str], options: Options, files: Files, projects: Projects) -> Uses:
    uses = Uses(Entry(files.location(path).file))
    try:
        for distance, modules in enumerate(projects.of(path, roots, files)):
            parsers = [read_parser(module, options) for module in modules]
            if not distance:
                kind, location, accepts = parsers[0].kind, parsers[0].location, tuple(parsers[0].accepts)
                uses.entry = replace(uses.entry, parser_kind=kind, parser=location, accepts=accepts * bool(kind))
                uses.entry = replace(uses.entry, abbreviates=parsers[0].abbreviates, refusal=parsers[0].refusal)
            resolvers = [Resolver(module, parser.parsed) for module, parser in zip(modules, parsers, strict=True)]
            for resolver in resolvers:
                _note_signs(uses, resolver, is_entry=not distance)
            if _find_framework(uses, resolvers, options):
                break
    except Unread as reason:
        uses.entry = replace(uses.entry, unread=str(reason))
    return uses


def _note_signs(uses: Uses, resolver: Resolver, is_entry: bool) -> None:
    module = resolver.module
    uses.splits_model |= module.mentions(SPLITS_MODEL)
    uses.trains_part |= module.mentions(TRAINS_PART)
    uses.quantizes |= module.mentions(QUANTIZES)
    if module.mentions(REACHES_THE_CONFIG):
        uses.doubt = f"{module.file} may change it, or the folder that it is read from"
    for call in filter(module.surely_runs, module.calls_like("DataLoader|from_pretrained") if is_entry else ()):
        if call.name == "DataLoader":
            workers = resolver.argument(call, "num_workers", 5)
            uses.loader_workers = max(uses.loader_workers, workers if isinstance(workers, int) else 0)
        elif re.search("Model|For[A-Z]", resolver.callee(call)):
            name = resolver.argument(call, "pretrained_model_name_or_path", 0)
            uses.model = uses.model or (name if is_plain(name) and isinstance(name, str) else "")
    optimizers = [
        _optimizer(resolver.callee(call), call, module, is_entry and module.surely_runs(call))
        for call in module.calls_like("(?i).*(adam|adagrad|lion|lamb|opt|sgd).*")
        if OPTIMIZER.fullmatch(resolver.callee(call))
    ]
    starts_ranks = uses.entry.starts_own_ranks or module.mentions(STARTS_RANKS)
    uses.entry = replace(uses.entry, optimizers=(*uses.entry.optimizers, *optimizers), starts_own_ranks=starts_ranks)
    variables = (*uses.entry.sets_variables, *map("".join, SETS_A_VARIABLE.findall(module.source)))
    chooses = uses.entry.chooses_a_cache or module.mentions(CHOOSES_A_CACHE)
    uses.entry = replace(
        uses.entry,
        chooses_a_cache=chooses,
        may_spawn=uses.entry.may_spawn or module.mentions(SPAWNS),
        sets_variables=variables,
    )


def _optimizer(name: str, call: Call, module: Module, is_certain: bool) -> Optimizer:
    keywords = tuple(each.arg for each in call.node.keywords if each.arg)
    return Optimizer(name, module.location(call.node), keywords, is_certain)


def _find_framework(uses: Uses, resolvers: list[Resolver], options: Options) -> bool:
    """Whether these modules hold any sign of one. Signs of several leave it unknown."""
    signs: dict[str, list[tuple[Resolver, Call]]] = {"script": [], "trainer": [], "accelerate": []}
    for resolver in resolvers:
        for call in resolver.module.calls_like("initialize|[A-Z].*"):
            if call.name == "initialize" and resolver.callee(call) == "deepspeed.initialize":
                signs["script"] += [(resolver, call)] * (_is_reached(resolver, call) is not False)
            elif call.name in trainer.PARSERS or (call.name[:1].isupper() and _is_of_trainer(resolver.callee(call))):
                signs["trainer"].append((resolver, call))
            elif call.name in ("Accelerator", "DeepSpeedPlugin"):
                signs["accelerate"].append((resolver, call))
    has_trainer = any(call.name not in trainer.PARSERS for _, call in signs["trainer"])
    if signs["script"] and not (has_trainer or signs["accelerate"]):
        _read_initialize(uses, signs["script"])
    elif not signs["script"] and (has_trainer or (signs["trainer"] and not signs["accelerate"])):
        _read_trainer(uses, signs["trainer"], options)
    elif signs["accelerate"] and not signs["script"]:
        uses.framework = "accelerate"
        for resolver, call in signs["accelerate"]:
            if call.name == "DeepSpeedPlugin":
                _take_config(uses, resolver, call, call.argument("hf_ds_config"), otherwise=UNKNOWN)
    return any(signs.values())


def _is_reached(resolver: Resolver, call: Call) -> bool | None:
    outcomes = [(resolver.value(test, call.scope), wanted) for test, wanted in resolver.module.conditions_of(call.node)]
    if any(is_plain(value) and bool(value) != wanted for value, wanted in outcomes):
        return False
    return all(is_plain(value) for value, _ in outcomes) or None


def _is_of_trainer(name: str) -> bool:
    is_trainer = name.endswith("Trainer") and name.startswith(("transformers.", "trl."))
    return is_trainer or trainer.makes_arguments(name)


def _take_config(uses: Uses, resolver: Resolver, call: Call, given: Any, otherwise: Any = None) -> None:
    resolver.changes = set()
    config = resolver.value(given, call.scope) if given else otherwise
    is_another = uses.config_at is not None and config != uses.config
    path = getattr(config, "path", config)
    is_its_own = isinstance(path, str) and path in resolver.files_written
    uses.config = UNKNOWN if is_another or is_its_own else config
    uses.config_at, uses.config_changes = resolver.module.location(call.node), set(resolver.changes)


def _read_initialize(uses: Uses, calls: list[tuple[Resolver, Call]]) -> None:
    uses.framework = "script"
    for resolver, call in calls:
        given = call.argument("config") or call.argument("config_params")
        _take_config(uses, resolver, call, given, otherwise=UNKNOWN if call.spreads else None)
    resolver, call = calls[0]
    if not any(_is_reached(*each) for each in calls):
        uses.entry = replace(uses.entry, may_do_without=True)
        uses.doubt = (
            "" if uses.config is None and resolver.parsed.get("deepspeed_config") else "the script may never pass it"
        )
    if len(calls) > 1 or call.spreads:
        return
    arguments, optimizer = resolver.argument(call, "args", 0), resolver.argument(call, "optimizer", 2)
    is_parsed = isinstance(arguments, Made) and arguments.call.name.startswith("parse_")
    if "deepspeed_config" not in resolver.module.assigned_attributes and (is_parsed or arguments is None):
        uses.takes_config_argument, uses.parsed_config = is_parsed, resolver.parsed.get("deepspeed_config", UNKNOWN)
    optimizers = tuple(replace(each, is_certain=False) for each in uses.entry.optimizers)
    if isinstance(optimizer, Made) and OPTIMIZER.fullmatch(optimizer.by):
        optimizers = (_optimizer(optimizer.by, optimizer.call, resolver.module, True),)
    passes = None if optimizer == UNKNOWN else optimizer is not None
    uses.entry = replace(uses.entry, optimizers=optimizers, passes_optimizer=passes)
    uses.entry = replace(uses.entry, passes_scheduler=resolver.argument(call, "lr_scheduler", 5) is not None)


def _read_trainer(uses: Uses, calls: list[tuple[Resolver, Call]], options: Options) -> None:
    uses.framework = "trainer"
    learnt = []
    for resolver, call in calls:
        if call.name in trainer.PARSERS:
            learnt.append(trainer.from_parser(call, resolver, options))
        elif trainer.makes_arguments(resolver.callee(call)):
            learnt.append(trainer.from_call(call, resolver))
            _take_config(uses, resolver, call, call.argument("deepspeed"))
    uses.trainer_arguments = learnt[0] if len(learnt) == 1 else None
    passes = any(resolver.module.mentions(r"optimizers\s*=|optimizer_cls") for resolver, _ in calls)
    uses.entry = replace(uses.entry, passes_optimizer=passes)
