"""The kinds of processor that ops can be built for, and the instructions that each kind's code may use."""

from __future__ import annotations

import os
import re

from . import procfs

_AVX2 = ("sse4_2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Kind: its -march, and the flags of /proc/cpuinfo that it needs. These names work on every gcc that torch accepts.
KINDS: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    "x86_64": {"baseline": ("x86-64", ()), "avx2": ("haswell", _AVX2), "avx512": ("skylake-avx512", _AVX512)},
    "aarch64": {"baseline": ("armv8-a", ())},
}
# With -march=native, a compiler may also use these instructions.
_EXTRAS = (
    "avx512_bf16", "avx512_bitalg", "avx512_fp16", "avx512_vbmi2", "avx512_vnni", "avx512_vpopcntdq", "avx512vbmi",
    "avx_vnni", "gfni", "sse4a", "atomics", "lrcpc", "sve", "sve2",
)  # fmt: skip


def kinds_here() -> dict[str, tuple[str, tuple[str, ...]]]:
    return KINDS.get(os.uname().machine, {})


def features_here() -> set[str]:
    line = re.search(r"^(?:flags|Features)\s*:(.*)$", procfs.read("/proc/cpuinfo"), re.M)
    return set(line[1].split()) if line else set()


def features_of(kind: str) -> list[str]:
    if kind == "native":
        return sorted(features_here().intersection([*_AVX512, *_EXTRAS]))
    return sorted(kinds_here()[kind][1])


def lacking_here(features: list[str]) -> list[str]:
    return sorted(set(features) - features_here())
