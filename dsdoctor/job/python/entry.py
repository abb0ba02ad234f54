"""Reads the entry script, and the project's modules that it imports, until one shows the framework."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from dsdoctor.facts.job import Entry
from dsdoctor.job import frameworks
from dsdoctor.job.files import Files
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.parser import read_parser
from dsdoctor.job.python.project import Projects, UnreadableSource
from dsdoctor.job.python.uses import OPTIMIZER, Uses, optimizer_made_by
from dsdoctor.job.python.values import Resolver, is_plain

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


def read_entry(path: str, roots: Sequence[str], options: ScriptOptions, files: Files, projects: Projects) -> Uses:
    uses = Uses(Entry(files.location(path).file))
    try:
        for distance, modules in enumerate(projects.of(path, roots, files)):
            parsers = [read_parser(module, options) for module in modules]
            if not distance:
                kind, location, accepts = parsers[0].kind, parsers[0].location, tuple(parsers[0].accepts)
                uses.entry = replace(uses.entry, parser_kind=kind, parser=location, accepts=accepts if kind else ())
                uses.entry = replace(uses.entry, abbreviates=parsers[0].abbreviates, refusal=parsers[0].refusal)
            resolvers = [Resolver(module, parser.parsed) for module, parser in zip(modules, parsers, strict=True)]
            for resolver in resolvers:
                _note_signs(uses, resolver, is_entry=not distance)
            if frameworks.detect(uses, resolvers, options):
                break
    except UnreadableSource as reason:
        uses.entry = replace(uses.entry, unread=str(reason))
    return uses


def _note_signs(uses: Uses, resolver: Resolver, is_entry: bool) -> None:
    module = resolver.module
    uses.splits_model |= module.mentions(SPLITS_MODEL)
    uses.trains_part |= module.mentions(TRAINS_PART)
    uses.quantizes |= module.mentions(QUANTIZES)
    if module.mentions(REACHES_THE_CONFIG):
        uses.doubt = f"{module.file} may change the config, or the folder that the config is read from"
    for call in filter(module.surely_runs, module.calls_like("DataLoader|from_pretrained") if is_entry else ()):
        if call.name == "DataLoader":
            workers = resolver.argument(call, "num_workers", 5)
            uses.loader_workers = max(uses.loader_workers, workers if isinstance(workers, int) else 0)
        elif re.search("Model|For[A-Z]", resolver.callee(call)):
            name = resolver.argument(call, "pretrained_model_name_or_path", 0)
            uses.model = uses.model or (name if is_plain(name) and isinstance(name, str) else "")
    optimizers = [
        optimizer_made_by(resolver.callee(call), call, module, is_entry and module.surely_runs(call))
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
