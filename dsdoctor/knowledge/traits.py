"""What machines are compared by, whether they are the nodes of a job or two saved reports."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dsdoctor._util.phrases import size
from dsdoctor.facts import Facts

CPU_FEATURES = "CPU features"


def traits_of(facts: Facts) -> dict[str, str]:
    """One that was not observed is left out."""
    toolchain, nvidia, machine, devices = facts.toolchain, facts.nvidia, facts.machine, facts.devices
    gpus = collections.Counter(gpu.name for gpu in (nvidia.gpus if nvidia else devices.visible if devices else ()))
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


class Difference(NamedTuple):
    trait: str
    usual: str
    value: str
    holders: tuple[str, ...]

    @property
    def shown(self) -> tuple[str, str]:
        """The usual value and this one. Of long lists, only what the other lacks."""
        if self.trait != CPU_FEATURES:
            return self.usual, self.value
        usual, own = set(self.usual.split()), set(self.value.split())
        return " ".join(sorted(usual - own)) or "-", " ".join(sorted(own - usual)) or "-"


def differences(traits: Mapping[str, Mapping[str, str]]) -> Iterator[Difference]:
    """From the majority; in a tie, from the first."""
    holders: dict[str, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for name, own in traits.items():
        for trait, value in own.items():
            holders[trait][value].append(name)
    for trait, values in holders.items():
        usual = max(values, key=lambda value: len(values[value]))
        yield from (Difference(trait, usual, value, tuple(names)) for value, names in values.items() if value != usual)
