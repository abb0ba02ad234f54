"""The traits that are compared between the nodes of a job, and between two saved reports."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dsdoctor._util.phrases import size
from dsdoctor.facts import Facts

CPU_FEATURES = "CPU features"


def traits_of(facts: Facts) -> dict[str, str]:
    """A trait that was not observed is left out."""
    toolchain, nvidia, machine, devices = facts.toolchain, facts.nvidia, facts.machine, facts.devices
    gpus = collections.Counter(_gpu_names(facts))
    found = {
        "Python": facts.python and facts.python.version,
        "torch": facts.torch and facts.torch.version,
        "torch's CUDA": facts.torch and (facts.torch.cuda or "none"),
        "NCCL": devices and devices.nccl,
        "DeepSpeed": facts.deepspeed and facts.deepspeed.version,
        "accelerator": facts.deepspeed and facts.deepspeed.accelerator,
        "driver": machine and ((nvidia and nvidia.driver) or "none"),
        "GPUs": machine and (", ".join(f"{count} x {name}" for name, count in gpus.items()) or "none"),
        "nvcc": toolchain and toolchain.toolkit and (toolchain.toolkit.nvcc.version or "none"),
        "compiler": toolchain and toolchain.compiler.label,
        CPU_FEATURES: machine and (" ".join(machine.cpu_features) or "none"),
        "/dev/shm": machine and machine.shm and size(machine.shm.size),
    }
    return {name: value for name, value in found.items() if isinstance(value, str) and value}


def _gpu_names(facts: Facts) -> list[str]:
    if facts.nvidia:
        return [gpu.name for gpu in facts.nvidia.gpus]
    return [device.name for device in facts.devices.visible] if facts.devices else []


class Difference(NamedTuple):
    trait: str
    usual: str
    value: str
    holders: tuple[str, ...]

    @property
    def shown(self) -> tuple[str, str]:
        """The usual value and this one. For CPU features, each side shows only what the other lacks."""
        if self.trait != CPU_FEATURES:
            return self.usual, self.value
        usual, own = set(self.usual.split()), set(self.value.split())
        return " ".join(sorted(usual - own)) or "-", " ".join(sorted(own - usual)) or "-"


def differences(traits: Mapping[str, Mapping[str, str]]) -> Iterator[Difference]:
    """The values that differ from the majority's. In a tie, the first machine's value counts as the usual one."""
    holders: dict[str, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for name, own in traits.items():
        for trait, value in own.items():
            holders[trait][value].append(name)
    for trait, values in holders.items():
        usual = max(values, key=lambda value: len(values[value]))
        yield from (Difference(trait, usual, value, tuple(names)) for value, names in values.items() if value != usual)
