"""What the script does with DeepSpeed: who initializes it, with which config and which optimizer."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsdoctor.facts.job import Entry, Framework, Location, Optimizer
from dsdoctor.job.python.module import Call, Module
from dsdoctor.job.python.values import UNKNOWN, Resolver

OPTIMIZER = re.compile(r"deepspeed\..*\.(DeepSpeedCPU|Fused)(Adam|Adagrad|Lion|Lamb)|torch\.optim\.[A-Z]\w+")
FoundCall = tuple[Resolver, Call]


class Signs(NamedTuple):
    """The calls that show that a script uses a framework."""

    calls: list[FoundCall]
    is_certain: bool = True  # Otherwise they count only if no other framework shows.


@dataclass
class Uses:
    entry: Entry
    framework: Framework = field(default_factory=Framework)
    # A path, a `DictLiteral` or a `LoadedFile`. None if the script names no config, so the one in the command is used.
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

    def take_config(self, resolver: Resolver, call: Call, given: Any, otherwise: Any = None) -> None:
        resolver.changes = set()
        config = resolver.value(given, call.scope) if given else otherwise
        is_another = self.config_at is not None and config != self.config
        path = getattr(config, "path", config)
        is_its_own = isinstance(path, str) and path in resolver.files_written
        self.config = UNKNOWN if is_another or is_its_own else config
        self.config_at, self.config_changes = resolver.module.location(call.node), set(resolver.changes)


def optimizer_made_by(name: str, call: Call, module: Module, is_certain: bool) -> Optimizer:
    keywords = tuple(keyword.arg for keyword in call.node.keywords if keyword.arg)
    return Optimizer(name, module.location(call.node), keywords, is_certain)
