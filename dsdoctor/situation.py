"""What a recipe may know. It is not `Facts`, because a log can describe another machine with few of its values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dsdoctor.facts import Alternatives, Facts
from dsdoctor.facts.details import Details
from dsdoctor.facts.hardware import Place
from dsdoctor.facts.software import EnvironmentKind, LockTool
from dsdoctor.knowledge.cuda import architecture
from dsdoctor.knowledge.vendors import AMD, NVIDIA, Vendor, vendor_of_the_gpus


@dataclass(frozen=True)
class Situation:
    details: Details = field(default_factory=Details)  # From the finding.
    values: Mapping[str, str] = field(default_factory=dict)  # From the finding of a symptom or a plugin.
    ops: tuple[str, ...] = ()  # From the finding.
    is_from_log: bool = False  # Then an empty value is not known, rather than absent.
    job_options: tuple[str, ...] = ()  # That give the same job to another dsdoctor command.
    python: str = "python"
    python_kind: EnvironmentKind = EnvironmentKind.VENV
    prefix: str = ""
    site_packages: str = ""
    externally_managed: bool = False
    locked_by: LockTool | None = None  # The tool whose lock file decides the packages.
    lock_file: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # Of "python" and each installed package.
    torch_cuda: str = ""
    torch_hip: str = ""
    accelerator: str = ""
    nvcc: str = ""  # Its version, if a needed op uses it.
    driver_cuda: str = ""
    gpus: tuple[int, ...] = ()  # NVIDIA compute capabilities, times ten.
    gpu_vendor: Vendor | None = None  # None if no GPU was found.
    build_variables: Mapping[str, str] = field(default_factory=dict)  # Op: its DS_BUILD_ variable.
    prebuilt_ops: tuple[str, ...] = ()
    alternatives: Alternatives = field(default_factory=Alternatives)
    variables: Mapping[str, str] = field(default_factory=dict)
    arch: str = "x86_64"
    glibc: str = ""
    places: tuple[Place, ...] = ()
    is_root: bool = False
    package_manager: str = ""
    conda: str = ""
    uv: str = ""
    data_dir: str = ".dsdoctor"

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, "")

    @property
    def vendor(self) -> Vendor:
        """The one that advice is written for, also where no GPU was found."""
        return AMD if self.torch_hip else self.gpu_vendor or NVIDIA

    def named(self, package: str) -> str:
        return f"{package} {self.version(package)}" if self.version(package) else f"the installed {package}"

    def version(self, package: str) -> str:
        return self.versions.get(package, "")


def situation_of(facts: Facts, data_dir: str) -> Situation:
    ops = facts.ops or ()
    toolkit = facts.toolchain.toolkit if facts.toolchain else None
    situation = Situation(
        job_options=facts.job.options,
        python=facts.target.python,
        versions=_versions(facts),
        torch_cuda=facts.torch.cuda if facts.torch else "",
        torch_hip=facts.torch.hip if facts.torch else "",
        accelerator=facts.deepspeed.accelerator if facts.deepspeed else "",
        nvcc=toolkit.nvcc.version if toolkit else "",
        driver_cuda=facts.nvidia.cuda if facts.nvidia else "",
        gpus=_architectures(facts),
        gpu_vendor=vendor_of_the_gpus(facts),
        build_variables={op.name: op.build_variable for op in ops if op.build_variable},
        prebuilt_ops=tuple(op.name for op in ops if op.prebuilt),
        alternatives=facts.alternatives or Alternatives(),
        variables=facts.variables,
        data_dir=data_dir,
    )
    if python := facts.python:
        situation = replace(
            situation,
            python=python.executable,
            python_kind=python.kind,
            prefix=python.prefix,
            site_packages=python.site_packages,
            externally_managed=python.externally_managed,
            locked_by=python.locked_by,
            lock_file=python.lock_file,
        )
    if machine := facts.machine:
        situation = replace(
            situation,
            arch=machine.arch,
            glibc=machine.glibc,
            places=machine.places,
            is_root=machine.is_root,
            package_manager=machine.package_manager,
            conda=machine.conda,
            uv=machine.uv,
        )
    return situation


def _versions(facts: Facts) -> dict[str, str]:
    versions = {name: found.version for name, found in facts.packages.installed.items()} if facts.packages else {}
    for name, found in (("python", facts.python), ("torch", facts.torch), ("deepspeed", facts.deepspeed)):
        if found:
            versions[name] = found.version
    return versions


def _architectures(facts: Facts) -> tuple[int, ...]:
    """Of the GPUs that torch sees, or else of all that the driver lists."""
    capabilities = [gpu.capability for gpu in facts.nvidia.gpus] if facts.nvidia else []
    if facts.devices and facts.devices.visible and not (facts.torch and facts.torch.hip):
        capabilities = [device.capability for device in facts.devices.visible]
    return tuple(sorted({architecture(capability) for capability in capabilities if capability}))
