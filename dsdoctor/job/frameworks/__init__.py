"""What calls deepspeed.initialize: one module for each framework.

To add one, write a module with `FRAMEWORK`, `BUILT_ON`, `find` and `read`, and list it in `MODULES`.
"""

from __future__ import annotations

from typing import Protocol

from dsdoctor.facts.job import Framework
from dsdoctor.job.frameworks import accelerate, script, trainer
from dsdoctor.job.options import ScriptOptions
from dsdoctor.job.python.uses import FoundCall, Signs, Uses
from dsdoctor.job.python.values import Resolver


class FrameworkModule(Protocol):
    FRAMEWORK: Framework
    BUILT_ON: tuple[Framework, ...]  # The frameworks that this one uses internally.

    def find(self, resolvers: list[Resolver]) -> Signs:
        """Returns the calls in these modules that show that the framework is used."""

    def read(self, uses: Uses, calls: list[FoundCall], options: ScriptOptions) -> None:
        """Fills in `uses` from those calls."""


MODULES: tuple[FrameworkModule, ...] = (script, trainer, accelerate)


def detect(uses: Uses, resolvers: list[Resolver], options: ScriptOptions) -> bool:
    """Whether these modules hold a sign of any framework. With signs of several, the framework stays unknown."""
    found = {module: signs for module in MODULES if (signs := module.find(resolvers)).calls}
    candidates = [module for module, signs in found.items() if signs.is_certain] or list(found)
    # For example, a script that uses both the Trainer and accelerate trains with the Trainer.
    underlying = {framework for module in candidates for framework in module.BUILT_ON}
    candidates = [module for module in candidates if module.FRAMEWORK not in underlying]
    if len(candidates) == 1:
        (module,) = candidates
        uses.framework = module.FRAMEWORK
        module.read(uses, found[module].calls, options)
    return bool(found)
