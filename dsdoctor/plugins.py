"""How checks, recipes and probes are declared, and how they and symptoms are found through the entry points."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from types import ModuleType

from dsdoctor.facts import Facts
from dsdoctor.findings import Finding, Fix, Proposal
from dsdoctor.situation import Situation
from dsdoctor.symptoms import Condition, Context, Symptom, Values, expression

GROUP = "dsdoctor.plugins"
# A fault in one area tends to cause faults in those after it. A plugin's own areas come last.
JOB_AREAS = ("job", "launch", "config", "model")
AREAS = ("cluster", "python", "packages", "accelerator", "toolchain", "ops", *JOB_AREAS, "system", "smoke")

CheckFunction = Callable[..., Iterable[Finding]]
RecipeFunction = Callable[[Situation], Iterable[Proposal | Fix | None]]
Fixes = Iterator[Proposal | None]  # What a recipe yields.
SoftenFunction = Callable[[Finding, Facts], Finding]


class Tag(Enum):
    """Where a check is used, apart from `dsdoctor check`, which runs them all."""

    BUILD_OPS = auto()  # It bears on `build-ops`.
    REMOVE_OPS = auto()  # It bears on `build-ops --remove`.
    AFTER_SMOKE = auto()  # It judges something that the tiny job of `smoke` does not try.
    DEBUG_CONFIGURATION = auto()  # `vscode --check` runs it.
    BATCH_ARITHMETIC = auto()  # `vscode` runs it after it changes the number of ranks.
    REACHES_NODES = auto()  # Its failures come before all others, because they leave a node unexamined.


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    problems: tuple[str, ...]
    function: CheckFunction
    needs: tuple[str, ...]
    takes: tuple[str, ...]
    on_node: bool = False
    tags: frozenset[Tag] = frozenset()

    @property
    def area(self) -> str:
        return self.name.partition(".")[0]

    def can_judge(self, facts: Facts) -> bool:
        return all(getattr(facts, name, facts) is not None for name in self.needs)


@dataclass(frozen=True)
class Recipe:
    id: str
    explanation: str
    function: RecipeFunction


@dataclass(frozen=True)
class Probe:
    name: str
    path: str
    source: str


@dataclass(frozen=True)
class Softener:
    function: SoftenFunction


def check(
    name: str, *problems: str, on_node: bool = False, tags: Iterable[Tag] = ()
) -> Callable[[CheckFunction], Check]:
    """Declare a check named `area.what`, which may report `problems`.

    Its parameters are fields of `Facts`, or `facts` for the whole. If one without a default was not observed, the
    check is skipped, naming the fault that is to blame. With `on_node`, it is about the machine that the job runs on,
    and is skipped when that is another.
    """
    _require_text("a check's name and problem ids", name, *problems)

    def declare(function: CheckFunction) -> Check:
        parameters = inspect.signature(function).parameters
        if unknown := set(parameters) - {"facts", *(each.name for each in fields(Facts))}:
            raise TypeError(f"check {name} asks for {', '.join(sorted(unknown))}, which Facts does not have")
        needs = tuple(key for key, parameter in parameters.items() if parameter.default is parameter.empty)
        return Check(name, _summary(function), problems, function, needs, tuple(parameters), on_node, frozenset(tags))

    return declare


def recipe(id: str) -> Callable[[RecipeFunction], Recipe]:
    """Declare the fixes for a problem, best first; None is left out. The docstring explains the problem."""
    _require_text("a recipe's problem id", id)
    return lambda function: Recipe(id, _summary(function), function)


def probe(name: str, path: str | os.PathLike[str]) -> Probe:
    """Declare a Python file to run in the job's interpreter. What its `run()` returns becomes `facts.probes[name]`."""
    _require_text("a probe's name", name)
    with open(path, encoding="utf-8-sig") as stream:
        return Probe(name, os.fspath(path), stream.read())


def softener(function: SoftenFunction) -> Softener:
    """Declare a function that sees every problem that a check reports, and may return a milder one in its place."""
    return Softener(function)


def _require_text(what: str, *values: object) -> None:
    if not all(isinstance(value, str) for value in values):
        raise TypeError(f"{what} must be text, not {values!r}")


def printing_to_stderr(module_name: str) -> contextlib.AbstractContextManager[object]:
    """Use it around a third party's code, whose print() would otherwise corrupt the report on stdout."""
    if is_builtin(module_name):
        return contextlib.nullcontext()
    return contextlib.redirect_stdout(sys.stderr)


def _summary(function: object) -> str:
    return " ".join((function.__doc__ or "").split())


def area_rank(area: str) -> int:
    return AREAS.index(area) if area in AREAS else len(AREAS)


@dataclass
class Registry:
    checks: list[Check] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    softeners: list[Softener] = field(default_factory=list)
    _recipes: dict[str, Recipe] = field(default_factory=dict)
    _symptoms: list[Symptom] = field(default_factory=list)
    broken: dict[str, BaseException] = field(default_factory=dict)  # By module name.
    _waiting: dict[str, list[str]] = field(default_factory=dict)  # Module names, by what they hold.

    @property
    def recipes(self) -> dict[str, Recipe]:
        self._add_waiting("recipes")
        return self._recipes

    @property
    def symptoms(self) -> list[Symptom]:
        self._add_waiting("recipes")
        self._add_waiting("symptoms")
        return self._symptoms

    def with_checks(self, wanted: Callable[[Check], bool]) -> Registry:
        return replace(self, checks=list(filter(wanted, self.checks)))

    def add(self, module_name: str) -> None:
        """Take all that a module declares, or that a package's modules do.

        A package that sets `HOLDS` to "recipes" or "symptoms" has its modules imported only when those are needed.
        """
        try:
            with printing_to_stderr(module_name):
                module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            self.broken[module_name] = error
            return
        for declared in vars(module).values():
            if isinstance(declared, Check) and declared not in self.checks:
                self.checks.append(declared)
            elif isinstance(declared, Probe) and declared not in self.probes:
                self.probes.append(declared)
            elif isinstance(declared, Softener) and declared not in self.softeners:
                self.softeners.append(declared)
            elif isinstance(declared, Recipe) and (is_builtin(module_name) or declared.id not in self._recipes):
                self._recipes[declared.id] = declared
            else:
                is_several = isinstance(declared, list | tuple) and not isinstance(declared, Symptom)
                for each in declared if is_several else [declared]:
                    if isinstance(each, Symptom):
                        self._add_symptom(each, module_name)
        if (held := getattr(module, "HOLDS", None)) in ("recipes", "symptoms"):
            self._waiting.setdefault(held, []).extend(_submodules(module))
        else:
            for name in _submodules(module):
                self.add(name)
        self.checks.sort(key=lambda each: area_rank(each.area))

    def _add_symptom(self, symptom: Symptom, module_name: str) -> None:
        """Ours are compiled when a log needs them. A stranger's are tried now, and can break only themselves."""
        if is_builtin(module_name):
            self._symptoms.append(symptom)
            return

        def guarded(condition: Condition) -> Condition:
            def safely(context: Context) -> Values | None:
                try:
                    with printing_to_stderr(module_name):
                        values = condition(context)
                    return None if values is None else {name: str(value) for name, value in values.items()}
                except (Exception, SystemExit) as error:
                    self.broken[module_name] = error
                    return None

            return safely

        try:
            for template in symptom.templates:
                expression(template)
            symptom.summary(dict.fromkeys(re.findall(r"\w+", symptom.says), "value"))
        except (re.error, ValueError, LookupError, TypeError, AttributeError) as error:
            self.broken[module_name] = error
        else:
            self._symptoms.append(symptom._replace(when=tuple(map(guarded, symptom.when))))

    def _add_waiting(self, held: str) -> None:
        for name in self._waiting.pop(held, ()):
            self.add(name)


def _submodules(module: ModuleType) -> Iterator[str]:
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not found.name.startswith("_"):
            yield f"{module.__name__}.{found.name}"


def is_builtin(module_name: str) -> bool:
    return module_name.startswith("dsdoctor.")


def load_plugins() -> Registry:
    from importlib.metadata import entry_points

    registry = Registry()
    modules = {entry.value.partition(":")[0].strip() for entry in entry_points(group=GROUP)}
    for name in sorted(modules, key=lambda name: (not is_builtin(name), name)):
        registry.add(name)
    return registry
