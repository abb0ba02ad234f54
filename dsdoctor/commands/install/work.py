"""One run of `install`: the packages, then the toolchain, the ops, and a test run."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from dsdoctor import actions
from dsdoctor._util import locations
from dsdoctor._util.redact import Redactor
from dsdoctor._util.versions import between, major_minor
from dsdoctor.changes import packages
from dsdoctor.changes.errors import Obstacle
from dsdoctor.changes.installed import Environment
from dsdoctor.changes.journal import Journal
from dsdoctor.changes.processes import Runner
from dsdoctor.commands.check import check_here
from dsdoctor.commands.fix.result import FixReport
from dsdoctor.commands.fix.session import Session, workplace_of
from dsdoctor.commands.fix.steps import Outcome, Prepared, Step, Workplace, build_ops, prepare
from dsdoctor.commands.install.choice import Accelerator, Choice
from dsdoctor.commands.install.survey import has_gpus
from dsdoctor.commands.smoke import smoke
from dsdoctor.commands.smoke.trial_config import SMALL_ZERO_2
from dsdoctor.engine.advice import with_fixes
from dsdoctor.engine.recognition import Recogniser
from dsdoctor.engine.selection import Selection
from dsdoctor.engine.verdict import with_causes_in_output
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Elsewhere
from dsdoctor.facts.kinds import OpSource
from dsdoctor.findings import Safety, fail, unexplained
from dsdoctor.job import env_file
from dsdoctor.job.plan import job_for, make_plans
from dsdoctor.knowledge import pytorch
from dsdoctor.knowledge.deepspeed import HAS_CPU_FALLBACK_FROM, HAS_SHM_COMM_FROM
from dsdoctor.plugins import load_plugins
from dsdoctor.probing.collect import Settings
from dsdoctor.report import Report, Verdict
from dsdoctor.situation import situation_of

PYTHON_DOWNLOAD = 40 << 20
IMPORTED_BY_A_FIRST_STEP = "torch._dynamo, torch._inductor.compile_fx, networkx"


def fetch_python(version: str, session: Session) -> str | None:
    prefix = os.path.join(locations.data_dir(), f"python-{version}")
    step = Step(f"Get Python {version} from conda-forge", "No Python on PATH can run this torch.", Safety.SAFE)
    prepared = prepare(
        step, [actions.CondaPrefix(prefix, (f"python={version}",), PYTHON_DOWNLOAD)], Workplace(None, session.runner)
    )
    return os.path.join(prefix, "bin/python") if session.ask([step]) and session.take(prepared) else None


def not_installed(facts: Facts, session: Session) -> FixReport:
    failed = next((step for step in reversed(session.steps) if step.reason), None)
    if failed:
        summary = f"Could not {failed.title[0].lower()}{failed.title[1:]}: {failed.reason}."
        finding = fail("install.not-done", summary, [failed.output])
    else:
        finding = fail("install.not-done", "Nothing was installed.")
    finding = replace(unexplained(finding), area="packages")
    registry, redactor = load_plugins(), Redactor(session.runner.env)
    situation = replace(situation_of(facts, locations.data_dir()), python=session.python)
    findings = list(with_causes_in_output([finding], Recogniser(registry)))
    if failed:
        findings = [advised for cause in findings for advised in with_fixes(cause, registry, situation, redactor)]
    return FixReport.of(Report(Verdict.BLOCKED, tuple(findings), (), facts).masked(redactor), session)


@dataclass
class Installation:
    session: Session
    facts: Facts  # They describe the target or, for a new venv, the Python that creates it.
    choice: Choice
    new_venv: str | None
    ops: tuple[str, ...]
    arch: str
    uses_gpus: bool
    timeout: float

    @property
    def _python(self) -> str:
        return self.session.python

    @property
    def _can_train_here(self) -> bool:
        if self.uses_gpus:
            return has_gpus(self.facts)
        return between(self.choice.deepspeed, HAS_CPU_FALLBACK_FROM)

    def run(self) -> FixReport:
        session = self.session
        title = f"Install torch {self.choice.torch} and DeepSpeed {self.choice.deepspeed}"
        why = "\n".join([*self.choice.reasons, "If this machine lacks that toolchain, it is downloaded, without root."])
        step = Step(title, why, Safety.CONFIRM)
        try:
            plan = [prepared for prepared in (self._packages(step), self._variables()) if prepared.work]
        except (Obstacle, OSError) as error:
            step.stop(Outcome.REFUSED, error, Redactor(session.runner.env))
            session.steps.append(step)
            session.say(f"{step.title}\n{step.why}\n")
            return not_installed(self.facts, session)
        building = self._building() if self.ops else None
        # If packages change, one question covers the ops too. Otherwise the ops may turn out to be built already.
        announced = building.step if building and step.changes else None
        shown = [prepared.step for prepared in plan]
        if announced:
            shown.append(announced)
        if shown and not (session.ask(shown) and all(map(session.take, plan))):
            return not_installed(self.facts, session)
        report = session.apply_fixes(self._check)
        if announced:
            session.steps.remove(announced)  # The build comes after the fixes, if it happens at all.
        if building and not report.cause and self._lacks_ops(report):
            if announced:
                session.steps.append(announced)
            is_agreed = announced is not None or session.ask([building.step])
            if not (is_agreed and session.take(building)):
                return not_installed(report.facts, session)
            report = self._check(session.env)
        return self._test_training(report)

    def _lacks_ops(self, report: Report) -> bool:
        return any(op.source is not OpSource.PREBUILT for op in report.facts.ops or () if op.name in self.ops)

    def _test_training(self, checked: Report) -> FixReport:
        if checked.cause:
            return FixReport.of(checked, self.session, checked.headline)
        if self._can_train_here:
            return FixReport.of(self.session.apply_fixes(partial(self._smoke, checked)), self.session)
        because = "this machine has no GPU"
        if not self.uses_gpus:
            because = f"DeepSpeed {self.choice.deepspeed} cannot train on the CPU"
        return FixReport.of(checked, self.session, f"{checked.headline} `smoke` did not run, because {because}.")

    def _environment(self, prefix: str) -> Environment:
        assert self.facts.python
        version = self.facts.python.version
        site_packages = os.path.join(prefix, f"lib/python{major_minor(version)}/site-packages")
        return Environment(os.path.join(prefix, "bin/python"), version, prefix, site_packages)

    def _make_venv(self, prefix: str, runner: Runner) -> Environment:
        runner.run([self.facts.target.python, "-m", "venv", "--without-pip", prefix], quiet=True)
        return self._environment(prefix)

    def _target(self) -> Environment:
        if self.new_venv:
            return self._environment(self.new_venv)
        return workplace_of(self.facts, self.session.runner).changeable()

    def _packages(self, step: Step) -> Prepared:
        choice, runner, prepared = self.choice, self.session.runner, Prepared(step)
        build = "" if choice.keeps_torch else pytorch.label(choice.cuda)
        requirements = [*choice.requirements, "pip"] if self.new_venv else choice.requirements
        wanted = actions.Packages(tuple(requirements), torch_build=build)
        self.session.say("Resolving the packages...")
        with tempfile.TemporaryDirectory() as scratch:
            empty = self._make_venv(scratch, runner) if self.new_venv else None
            change = replace(
                packages.resolve(wanted, empty or self._target(), runner, prefers_uv=True), environment=self._target()
            )
        if not change.resolution.versions:
            return prepared
        if self.new_venv:
            prepared.add(self._start_venv, f"make a venv at {self.new_venv}, from {self.facts.target.python}")
        if build == "cpu" and "+" not in str(change.resolution.versions.get("torch", "+")):
            step.why += "\nNo index has the CPU build of this torch, so PyPI's build is used. It runs on the CPU too."
        prepared.add(partial(self._make, change), *change.lines, download=change.download)
        return prepared

    def _start_venv(self, runner: Runner, journal: Journal) -> None:
        assert self.new_venv
        with journal.making_environment(self.new_venv):
            self._make_venv(self.new_venv, runner)

    def _make(self, change: packages.Change, runner: Runner, journal: Journal) -> None:
        with ThreadPoolExecutor(1) as pool:  # Building DeepSpeed takes one core.
            change.make(runner, journal, lambda: pool.submit(self._write_bytecode, runner, IMPORTED_BY_A_FIRST_STEP))
            self._write_bytecode(runner, "deepspeed, deepspeed.launcher.launch, torch.utils.cpp_extension")

    def _write_bytecode(self, runner: Runner, modules: str) -> None:
        """Neither uv nor the probes write bytecode, so without this every probe would compile its imports again."""
        with contextlib.suppress(Obstacle):  # The check that follows says why, if it matters.
            command = [self._python, "-c", f"import {modules}"]
            replace(runner, cwd="/").run(command, {"PYTHONDONTWRITEBYTECODE": ""}, quiet=True)

    def _variables(self) -> Prepared:
        env, wanted = self.session.env, list[actions.Action]()
        folder = os.path.dirname(self._python)
        if folder not in env.get("PATH", "").split(":"):
            wanted.append(actions.AddToPath("PATH", folder))
        settings = self.choice.accelerator_variable(self.uses_gpus)
        if self.uses_gpus:
            settings["TORCH_CUDA_ARCH_LIST"] = self.arch
        if self.uses_gpus != has_gpus(self.facts):  # DeepSpeed would pick the other accelerator.
            wanted += (
                actions.SetVariable(name, value) for name, value in settings.items() if value and env.get(name) != value
            )
        step = Step(
            f"Keep the job's variables in {env_file.NAME}",
            "The job must find this environment's programs and accelerator.",
            Safety.SAFE,
        )
        return prepare(step, wanted, Workplace(None, self.session.runner))

    def _building(self) -> Prepared:
        ops, accelerator = list(self.ops), ""
        if not self.uses_gpus and between(self.choice.deepspeed, HAS_SHM_COMM_FROM):
            ops.append("deepspeed_shm_comm")  # On the CPU, every job needs this op too.
        if not self.uses_gpus and self._can_train_here:
            accelerator = Accelerator.CPU.value
        action = actions.BuildOps(tuple(dict.fromkeys(ops)), self.arch, accelerator)
        prepared = Prepared(
            Step("Build the ops", "With the ops from --ops built now, no job has to compile them.", Safety.CONFIRM)
        )
        prepared.add(
            lambda runner, journal: build_ops(action, self._target(), runner, journal), f"build {', '.join(action.ops)}"
        )
        return prepared

    def _check(self, env: Mapping[str, str]) -> Report:
        self.session.say("Checking...")
        names = self.ops
        if not names and not self._can_train_here:
            names = ("fused_adam",) if self.uses_gpus else ("cpu_adam",)
        # Some releases compare nvcc with torch only for cpu_adam, unless the op is built ahead of time.
        job = job_for((*names, "cpu_adam") if names and self.uses_gpus else names)
        if self.uses_gpus and not self._can_train_here:
            job = replace(job, elsewhere=Elsewhere.GPU_MACHINE)
        (plan,) = make_plans(job, {}, self._python, dict(env), self.session.runner.cwd)
        return check_here(plan, Settings(self.timeout), Selection())

    def _smoke(self, checked: Report, env: Mapping[str, str]) -> Report:
        """Trains with an optimizer whose op is prebuilt, or else with torch's own, so that nothing is compiled."""
        self.session.say("Training a tiny model...")
        built = {op.name for op in checked.facts.ops or () if op.source is OpSource.PREBUILT}
        offload = {"offload_optimizer": {"device": "cpu", "pin_memory": False}} if "cpu_adam" in built else {}
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "optimizer": {
                "type": "AdamW",
                "params": {"lr": 0.001, "torch_adam": not built & {"cpu_adam", "fused_adam"}},
            },
            "zero_optimization": {**SMALL_ZERO_2, **offload},
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json", prefix="smoke-") as file:
            json.dump(config, file)
            file.flush()
            ranks = None if self.uses_gpus else 2
            proved = smoke(python=self._python, env=env, cwd=self.session.runner.cwd, config=file.name, ranks=ranks)
        if proved.cause:
            return proved
        findings = (*checked.findings, *(finding for finding in proved.findings if finding.area == "smoke"))
        return replace(
            proved, findings=findings, ops=checked.ops, facts=replace(checked.facts, smoke=proved.facts.smoke)
        )
