"""What `install` needs to know of this machine and of an interpreter, without importing torch."""

from __future__ import annotations

import platform
import re
import shutil
from collections.abc import Mapping

from dsdoctor._util.redact import Redactor
from dsdoctor._util.versions import major_minor
from dsdoctor.commands.install.choice import Host, InstallRequest
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts, Packages
from dsdoctor.facts.hardware import GpuVendor
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.cuda import architecture
from dsdoctor.probing.collect import Collection, Settings
from dsdoctor.probing.observe import observe


class _Survey(Collection):
    def _work(self) -> None:
        pass


def survey(target: Target, env: Mapping[str, str], ops: tuple[str, ...], timeout: float) -> Facts:
    return observe(_Survey(Plan(Job(ops), target, dict(env), Redactor(env)), Settings(timeout)))[0]


def gpus_in(arch_list: str) -> list[int]:
    return [int(first) * 10 + int(second) for first, second in re.findall(r"(\d+)\.(\d)", arch_list)]


def has_gpus(facts: Facts) -> bool:
    """NVIDIA's, or AMD's beside a torch for ROCm."""
    has_amd = facts.machine and any(sign.vendor is GpuVendor.AMD for sign in facts.machine.gpu_signs)
    return bool((facts.nvidia and facts.nvidia.gpus) or (has_amd and facts.packages and facts.packages.torch_hip))


def host_of(facts: Facts, request: InstallRequest, arch: str, is_fresh: bool) -> Host:
    """A `is_fresh` environment has none of the surveyed interpreter's packages."""
    if facts.python is None:
        said = next((each.output or each.detail for each in facts.interruptions), "").strip()[-200:]
        raise UsageError(f"{facts.target.python} does not start: {said}")
    if request.accelerator == "cpu" and (request.cuda or arch):
        raise UsageError("--accelerator cpu cannot have --cuda or --arch")
    installed = (
        {name: each.version for name, each in facts.packages.installed.items()}
        if facts.packages and not is_fresh
        else {}
    )
    module = facts.packages.modules.get("torch") if facts.packages and "torch" in installed else None
    packages = facts.packages if facts.packages and module else Packages()
    is_rocm = bool(packages.torch_hip)
    vendors = {sign.vendor for sign in facts.machine.gpu_signs} if facts.machine else set()
    if GpuVendor.AMD in vendors and not (is_rocm or request.accelerator or request.cuda or arch):
        raise UsageError("this machine has an AMD GPU: install torch for your ROCm first, or add --accelerator cpu")
    is_elsewhere = bool(request.cuda or arch)
    here = facts.nvidia if not is_elsewhere else None
    return Host(
        facts.python.version,
        platform.libc_ver()[1],
        uses_gpus=request.accelerator == "cuda"
        or (request.accelerator is None and (is_elsewhere or has_gpus(facts) or GpuVendor.NVIDIA in vendors)),
        driver_cuda=request.cuda or (here.cuda if here else ""),
        gpus=gpus_in(arch)
        or sorted({architecture(gpu.capability) for gpu in (here.gpus if here else ()) if gpu.capability}),
        installed=installed if module else {name: each for name, each in installed.items() if name != "torch"},
        torch_build="rocm" if is_rocm else packages.torch_cuda or "cpu",
    )


def find_python(versions: list[str], env: Mapping[str, str], workdir: str, timeout: float) -> Facts | None:
    """The first of them that is on PATH and starts. A shim may do neither."""
    for version in versions:
        if path := shutil.which(f"python{version}", path=env.get("PATH")):
            facts = survey(Target(path, "on PATH", workdir), env, (), timeout)
            if facts.python and major_minor(facts.python.version) == version:
                return facts
    return None
