"""What `install` needs to know of this machine and of an interpreter, without importing torch."""

from __future__ import annotations

import platform
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace

from dsdoctor._util.redact import Redactor
from dsdoctor._util.versions import major_minor
from dsdoctor.commands.install.choice import Accelerator, Host, InstallRequest
from dsdoctor.errors import UsageError
from dsdoctor.facts import Facts
from dsdoctor.facts.job import Job
from dsdoctor.facts.target import Target
from dsdoctor.job.plan import Plan
from dsdoctor.knowledge.cuda import architecture
from dsdoctor.knowledge.vendors import AMD, NVIDIA, VENDORS, Vendor, vendor_of_the_gpus
from dsdoctor.probing.collect import Collection, Settings
from dsdoctor.probing.observe import observe


class _Survey(Collection):
    """Collects only the basic facts, which need no import of torch."""

    def _work(self) -> None:
        pass


def survey(target: Target, env: Mapping[str, str], ops: tuple[str, ...], timeout: float) -> Facts:
    return observe(_Survey(Plan(Job(ops), target, dict(env), Redactor(env)), Settings(timeout)))[0]


def gpus_in(arch_list: str) -> list[int]:
    return [architecture((int(major), int(minor))) for major, minor in re.findall(r"(\d+)\.(\d)", arch_list)]


def _shows_gpu_of(facts: Facts, vendor: Vendor) -> bool:
    return facts.machine is not None and any(VENDORS[sign.vendor] is vendor for sign in facts.machine.gpu_signs)


def _torch_vendor(facts: Facts) -> Vendor:
    return AMD if facts.packages and facts.packages.torch_hip else NVIDIA


def has_gpus(facts: Facts) -> bool:
    """Whether a job can use GPUs here. Those of a vendor other than NVIDIA count only if torch is built for them."""
    if facts.nvidia and facts.nvidia.gpus:
        return True
    vendor = _torch_vendor(facts)
    return vendor is not NVIDIA and _shows_gpu_of(facts, vendor)


def _installed_versions(facts: Facts) -> dict[str, str]:
    if facts.packages is None:
        return {}
    versions = {name: package.version for name, package in facts.packages.installed.items()}
    if not facts.packages.modules.get("torch"):  # Only its metadata is left, so it must be installed again.
        versions.pop("torch", None)
    return versions


def host_of(facts: Facts, request: InstallRequest, arch: str, is_fresh: bool) -> Host:
    """With `is_fresh`, the stack is for a new environment, which has none of the surveyed interpreter's packages."""
    if facts.python is None:
        output = next((failure.output or failure.detail for failure in facts.interruptions), "")
        raise UsageError(f"{facts.target.python} does not start: {output.strip()[-200:]}")
    is_for_another_machine = bool(request.cuda or arch)
    if request.accelerator is Accelerator.CPU and is_for_another_machine:
        raise UsageError("--accelerator cpu cannot be combined with --cuda or --arch")

    host = Host(facts.python.version, platform.libc_ver()[1], installed={} if is_fresh else _installed_versions(facts))
    if facts.packages and "torch" in host.installed:
        host = replace(host, torch_cuda=facts.packages.torch_cuda, torch_vendor=_torch_vendor(facts))
    if is_for_another_machine:
        return replace(host, uses_gpus=True, driver_cuda=request.cuda or "", gpus=gpus_in(arch))
    if facts.nvidia:
        gpus = {architecture(gpu.capability) for gpu in facts.nvidia.gpus if gpu.capability}
        host = replace(host, driver_cuda=facts.nvidia.cuda, gpus=sorted(gpus))
    if request.accelerator:
        return replace(host, uses_gpus=request.accelerator is Accelerator.CUDA)

    vendor = vendor_of_the_gpus(facts)
    if vendor and vendor not in (NVIDIA, host.torch_vendor):
        raise UsageError(
            f"this machine has an {vendor.title} GPU: "
            f"install torch for your {vendor.platform} version first, or add --accelerator cpu"
        )
    return replace(host, uses_gpus=has_gpus(facts) or _shows_gpu_of(facts, NVIDIA))


def find_python(versions: list[str], env: Mapping[str, str], workdir: str, timeout: float) -> Facts | None:
    """The first of these Pythons that is on PATH and starts. A shim, such as pyenv's, may not start."""
    for version in versions:
        if path := shutil.which(f"python{version}", path=env.get("PATH")):
            facts = survey(Target(path, "on PATH", workdir), env, (), timeout)
            if facts.python and major_minor(facts.python.version) == version:
                return facts
    return None
