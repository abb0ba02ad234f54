"""What calls deepspeed.initialize: one module for each framework.

To add one, write a module with `FRAMEWORK`, `find` and `read`, and list it in `MODULES`.
"""

from __future__ import annotations

from typing import Protocol

from dsdoctor.facts.job import Framework
from dsdoctor.job.frameworks import accelerate, script, trainer
from dsdoctor.job.options import Options
from dsdoctor.job.python.uses import FoundCall, Signs, Uses
from dsdoctor.job.python.values import Resolver


class FrameworkModule(Protocol):
    FRAMEWORK: Framework

    def find(self, resolvers: list[Resolver]) -> Signs:
        """The calls in these modules that show the framework."""

    def read(self, uses: Uses, calls: list[FoundCall], options: Options) -> None:
        """Fills in `uses` from those calls."""


MODULES: tuple[FrameworkModule, ...] = (script, trainer, accelerate)


def detect(uses: Uses, resolvers: list[Resolver], options: Options) -> bool:
    """Whether these modules hold a sign of any framework. With signs of several, the framework stays unknown."""
    found = {module: signs for module in MODULES if (signs := module.find(resolvers)).calls}
    candidates = [module for module, signs in found.items() if signs.is_certain] or list(found)
    # The Trainer is built on accelerate, so a script that has both trains with the Trainer.
    built_on = {package for module in candidates for package in module.FRAMEWORK.packages[1:]}
    candidates = [module for module in candidates if module.FRAMEWORK.name not in built_on]
    if len(candidates) == 1:
        (module,) = candidates
        uses.framework = module.FRAMEWORK
        module.read(uses, found[module].calls, options)
    return bool(found)
