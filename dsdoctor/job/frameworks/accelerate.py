"""The script makes an Accelerator, which calls deepspeed.initialize."""

from __future__ import annotations

from dsdoctor.facts.job import ConfigReader, Framework
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.uses import FoundCall, Signs, Uses
from dsdoctor.job.python.values import UNKNOWN, Resolver

FRAMEWORK = Framework(
    "accelerate",
    "accelerate",
    packages=("accelerate",),
    config_reader=ConfigReader.STRICT_JSON,
    uses_accelerate=True,
    cannot_fill=("optimizer.params.betas", "optimizer.params.eps", "amp.enabled", "amp.opt_level"),
    wraps_the_scripts_optimizer=True,
    has_own_precision=True,
)
BUILT_ON: tuple[Framework, ...] = ()


def find(resolvers: list[Resolver]) -> Signs:
    names = "Accelerator|DeepSpeedPlugin"
    return Signs([(resolver, call) for resolver in resolvers for call in resolver.module.calls_like(names)])


def read(uses: Uses, calls: list[FoundCall], options: ScriptOptions) -> None:
    for resolver, call in calls:
        if call.name == "DeepSpeedPlugin":
            uses.take_config(resolver, call, call.argument("hf_ds_config"), otherwise=UNKNOWN)
