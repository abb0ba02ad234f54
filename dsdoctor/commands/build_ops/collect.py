"""Runs the build in the target and hands its libraries over, noting as facts how that went."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsdoctor._util import locations
from dsdoctor.changes.distribution import Distribution, OpInstallError
from dsdoctor.commands.build_ops.options import Options, default_jobs
from dsdoctor.errors import UsageError
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.deepspeed import accelerator_env
from dsdoctor.probing.collect import Collection, Settings

if TYPE_CHECKING:
    from dsdoctor.commands.build_ops.install import BuiltOps

MOST_LOGS = 20
WHICH_MACHINE = """\
which machine are the ops for? torch {torch} is built for CUDA, but finds no GPU here, and
DeepSpeed silently ignores ops that were built for another accelerator.
  For GPUs:     add --arch, such as --arch 8.0,9.0 for A100 and H100
  For the CPU:  set DS_ACCELERATOR=cpu"""


class _PackageWork(Collection):
    def _find_deepspeed(self) -> Distribution:
        package = Path(self._facts["packages"]["modules"]["deepspeed"]["path"])
        return Distribution.find(package, self._facts["python"]["path"])

    @contextlib.contextmanager
    def _handing_over(self, action: str) -> Iterator[dict[str, Any]]:
        """Yields the `Handover` fact, and notes in it what goes wrong."""
        op_install = self._facts.setdefault("op_install", {"action": action})
        try:
            yield op_install
        except OpInstallError as obstacle:
            op_install.update(obstacle=obstacle.kind, detail=obstacle.detail)
        except UsageError:
            raise
        except (OSError, ValueError, SyntaxError) as error:
            is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
            op_install.update(obstacle="full" if is_full else "failed", detail=str(error))


class Removal(_PackageWork):
    """Imports nothing in the target, so it works however broken torch or the ops are."""

    def _work(self) -> None:
        from dsdoctor.changes.receipt import FOLDER_NAME
        from dsdoctor.commands.build_ops.install import remove

        with self._handing_over("remove") as op_install:
            package = self._facts.get("packages", {}).get("modules", {}).get("deepspeed", {}).get("path")
            if package and os.path.exists(os.path.join(package, FOLDER_NAME)):
                deepspeed = self._find_deepspeed()
                deepspeed.refuse_unless_changeable()
                op_install["ops"] = remove(deepspeed)


class Building(_PackageWork):
    def __init__(self, plan: Plan, settings: Settings, options: Options) -> None:
        super().__init__(plan, settings)
        self._options = options

    def _work(self) -> None:
        with self._handing_over("wheel" if self._options.wheel else "install") as op_install:
            if not (self._is_genuine("torch") and self._is_genuine("deepspeed")):
                return
            deepspeed = self._find_deepspeed()
            if not self._options.wheel:
                deepspeed.refuse_unless_changeable()
            built_ops = self._build(op_install)
            if built_ops and built_ops.libraries:
                self._hand_over(deepspeed, built_ops, op_install)

    def _build(self, op_install: dict[str, Any]) -> BuiltOps | None:
        options = self._options
        if options.arch is not None:
            others = {name: value for name, value in self._env.items() if name != "DS_ACCELERATOR"}
            self._env = others | accelerator_env("cuda", self._deepspeed_version())
        request = {
            **self._stack_request(),
            "keeps_all": not (self._job.ops or self._job.all_ops),
            "jobs": options.jobs or self._jobs_for_this_machine(),
            "arch_given": options.arch is not None,
            "cpu": options.cpu,
            "wheel": bool(options.wheel),
            "stock": options.stock,
            "cache_dir": locations.cache_dir() if self._settings.use_cache else "",
        }
        probe = self._start_stack(request, "build_ops.main")
        from dsdoctor.commands.build_ops.install import BuiltOps

        self._finish(probe)
        self._retry_without_loader_variables()
        if self._facts.get("destination", {}).get("is_in_doubt"):
            raise UsageError(WHICH_MACHINE.format(torch=self._facts["torch"]["version"]))
        made = self._facts.pop("delivery", None)
        if made is None:
            return None
        if any(op["build"].get("failed_for_real") or op["build"].get("fell_back_at") for op in self._facts["ops"]):
            op_install["log"] = _keep_log(self._redactor.text(made["log"]))
        return BuiltOps({**made["record"], "torch": self._facts["torch"]["version"]}, made["libraries"], made["notes"])

    def _jobs_for_this_machine(self) -> int:
        from dsdoctor._util.records import from_json
        from dsdoctor.facts import Memory

        self._finish_first()
        machine = self._facts.get("machine", {})
        memory = machine.get("memory")
        usable = from_json(Memory, memory).usable if memory else None
        return default_jobs(machine.get("cores", 1), usable, self._env)

    def _hand_over(self, deepspeed: Distribution, built_ops: BuiltOps, op_install: dict[str, Any]) -> None:
        from dsdoctor.commands.build_ops.install import install

        if not self._options.wheel:
            op_install.update(dropped=install(deepspeed, built_ops), ops=list(built_ops.libraries))
        # A wheel that lacks an op that was asked for would be shipped all the same.
        elif not any(op["failures"] for op in self._facts["ops"] if op["build"]["reason"] == "asked"):
            from dsdoctor.commands.build_ops.wheel import write_wheel

            wheel = write_wheel(
                deepspeed, built_ops, self._facts["destination"]["wheel_tag"], Path(self._options.wheel)
            )
            op_install.update(wheel=str(wheel), ops=list(built_ops.libraries))


def _keep_log(text: str) -> str:
    logs = Path(locations.cache_dir(), "logs")
    for folder in (logs, None):
        with contextlib.suppress(OSError):
            if folder:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                for old in sorted(folder.iterdir(), key=os.path.getmtime)[: 1 - MOST_LOGS]:
                    old.unlink()
            with tempfile.NamedTemporaryFile(prefix="build-ops-", suffix=".log", dir=folder, delete=False) as log:
                log.write(os.fsencode(text))
            return log.name
    return ""
