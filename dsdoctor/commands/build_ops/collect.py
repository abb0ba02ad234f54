"""Runs the build in the target, installs its libraries, and records the outcome as facts."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsdoctor._util import locations
from dsdoctor._util.redact import Redactor
from dsdoctor.changes.distribution import Distribution, OpInstallError
from dsdoctor.changes.log_file import LogFile
from dsdoctor.commands.build_ops.options import Options, default_jobs
from dsdoctor.errors import UsageError
from dsdoctor.facts.building import BuildReason, InstallAction, InstallObstacle
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.deepspeed import accelerator_env
from dsdoctor.probing.collect import Collection, Settings

if TYPE_CHECKING:
    from dsdoctor.commands.build_ops.install import BuiltOps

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
    def _recording(self, action: InstallAction) -> Iterator[dict[str, Any]]:
        """Yields the `OpInstallResult` fact, and records any error in it."""
        op_install = self._facts.setdefault("op_install", {"action": action})
        try:
            yield op_install
        except OpInstallError as obstacle:
            op_install.update(obstacle=obstacle.kind, detail=obstacle.detail)
        except UsageError:
            raise
        except (OSError, ValueError, SyntaxError) as error:
            is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
            op_install.update(
                obstacle=InstallObstacle.DISK_FULL if is_full else InstallObstacle.FAILED, detail=str(error)
            )


class Removal(_PackageWork):
    """This imports nothing in the target, so it works even if torch or the ops are broken."""

    def _work(self) -> None:
        from dsdoctor.changes.receipt import FOLDER_NAME
        from dsdoctor.commands.build_ops.install import remove

        with self._recording(InstallAction.REMOVE) as op_install:
            package = self._facts.get("packages", {}).get("modules", {}).get("deepspeed", {}).get("path")
            if package and os.path.exists(os.path.join(package, FOLDER_NAME)):
                deepspeed = self._find_deepspeed()
                deepspeed.refuse_unless_changeable()
                op_install["ops"] = remove(deepspeed, () if self._job.all_ops else self._job.ops)


class Building(_PackageWork):
    def __init__(self, plan: Plan, settings: Settings, options: Options) -> None:
        super().__init__(plan, settings)
        self._options = options

    def _work(self) -> None:
        action = InstallAction.WHEEL if self._options.wheel else InstallAction.INSTALL
        with self._recording(action) as op_install:
            if not (self._is_genuine("torch") and self._is_genuine("deepspeed")):
                return
            deepspeed = self._find_deepspeed()
            if not self._options.wheel:
                deepspeed.refuse_unless_changeable()
            built_ops = self._build(op_install)
            if built_ops and built_ops.libraries:
                self._install_or_pack(deepspeed, built_ops, op_install)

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
        built = self._facts.pop("built_ops", None)
        if built is None:
            return None
        if any(op["build"].get("failed_for_real") or op["build"].get("fell_back_at") for op in self._facts["ops"]):
            op_install["log"] = _keep_log(built["log"], self._redactor)
        return BuiltOps(
            {**built["record"], "torch": self._facts["torch"]["version"]}, built["libraries"], built["notes"]
        )

    def _jobs_for_this_machine(self) -> int:
        from dsdoctor._util.records import from_json
        from dsdoctor.facts import Memory

        self._finish_first()
        machine = self._facts.get("machine", {})
        memory = machine.get("memory")
        usable = from_json(Memory, memory).usable if memory else None
        return default_jobs(machine.get("cores", 1), usable, self._env)

    def _install_or_pack(self, deepspeed: Distribution, built_ops: BuiltOps, op_install: dict[str, Any]) -> None:
        from dsdoctor.commands.build_ops.install import install

        if not self._options.wheel:
            op_install.update(dropped=install(deepspeed, built_ops), ops=list(built_ops.libraries))
        # No wheel is made if a requested op failed, because people would ship it without noticing.
        elif not any(op["failures"] for op in self._facts["ops"] if op["build"]["reason"] == BuildReason.ASKED):
            from dsdoctor.commands.build_ops.wheel import write_wheel

            wheel = write_wheel(
                deepspeed, built_ops, self._facts["destination"]["wheel_tag"], Path(self._options.wheel)
            )
            op_install.update(wheel=str(wheel), ops=list(built_ops.libraries))


def _keep_log(text: str, redactor: Redactor) -> str:
    with contextlib.closing(LogFile("build-ops-", redactor)) as log:
        log.write(text)
    return log.path
