"""What a recipe may know. It is not `Facts`, because a log can describe another machine with few of its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsdoctor.facts import Alternatives, Facts
from dsdoctor.knowledge.cuda import architecture


@dataclass(frozen=True)
class Situation:
    values: Mapping[str, str] = field(default_factory=dict)  # From the finding.
    ops: tuple[str, ...] = ()  # From the finding.
    is_from_log: bool = False  # Then an empty value is not known, rather than absent.
    python: str = "python"
    python_kind: str = "venv"
    prefix: str = ""
    site_packages: str = ""
    externally_managed: bool = False
    locked_by: str = ""  # "uv", "poetry" or "pixi", if its lock file decides the packages.
    lock_file: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # Of "python" and each installed package.
    torch_cuda: str = ""
    torch_hip: str = ""
    accelerator: str = ""
    nvcc: str = ""  # Its version, if a needed op uses it.
    driver_cuda: str = ""
    gpus: tuple[int, ...] = ()  # NVIDIA compute capabilities, times ten.
    gpu_vendor: str = ""
    build_variables: Mapping[str, str] = field(default_factory=dict)  # Op: its DS_BUILD_ variable.
    prebuilt_ops: tuple[str, ...] = ()
    alternatives: Alternatives = field(default_factory=Alternatives)
    variables: Mapping[str, str] = field(default_factory=dict)
    arch: str = "x86_64"
    places: tuple[str, ...] = ()
    is_root: bool = False
    package_manager: str = ""
    conda: str = ""
    uv: str = ""
    data_dir: str = ".dsdoctor"

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    def word(self, name: str) -> str:
        """For a command: the value or, where a log did not show it, a word for the user to replace."""
        return self[name] or name.upper()

    def named(self, package: str) -> str:
        return f"{package} {self.version(package)}" if self.version(package) else f"the installed {package}"

    def version(self, package: str) -> str:
        return self.versions.get(package, "")


def situation_of(facts: Facts, data_dir: str) -> Situation:
    known: dict[str, object] = {"python": facts.target.python, "variables": facts.variables, "data_dir": data_dir}
    versions = {name: found.version for name, found in facts.packages.installed.items()} if facts.packages else {}
    if python := facts.python:
        versions["python"] = python.version
        known.update(python=python.executable, python_kind=python.kind, prefix=python.prefix)
        known.update(site_packages=python.site_packages, externally_managed=python.externally_managed)
        known.update(locked_by=python.locked_by, lock_file=python.lock_file)
    if machine := facts.machine:
        known.update(arch=machine.arch, places=machine.places, is_root=machine.is_root, conda=machine.conda)
        known.update(uv=machine.uv, package_manager=machine.package_manager)
        known.update(gpu_vendor=next((sign.vendor for sign in machine.gpu_signs), ""))
    if torch := facts.torch:
        versions["torch"] = torch.version
        known.update(torch_cuda=torch.cuda, torch_hip=torch.hip)
    if facts.deepspeed:
        versions["deepspeed"] = facts.deepspeed.version
        known.update(accelerator=facts.deepspeed.accelerator)
    if nvidia := facts.nvidia:
        gpus = sorted({architecture(gpu.capability) for gpu in nvidia.gpus if gpu.capability})
        known.update(driver_cuda=nvidia.cuda, gpus=tuple(gpus), gpu_vendor="nvidia")
    if facts.devices and facts.devices.visible and not known.get("torch_hip"):
        known.update(gpus=tuple(sorted({architecture(device.capability) for device in facts.devices.visible})))
    if facts.toolchain and facts.toolchain.toolkit:
        known.update(nvcc=facts.toolchain.toolkit.nvcc.version)
    if facts.alternatives:
        known.update(alternatives=facts.alternatives)
    ops = facts.ops or ()
    known.update(build_variables={op.name: op.build_variable for op in ops if op.build_variable})
    known.update(prebuilt_ops=tuple(op.name for op in ops if op.prebuilt))
    return Situation(versions=versions, **known)  # type: ignore[arg-type]
